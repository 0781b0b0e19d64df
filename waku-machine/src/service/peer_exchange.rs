//! Peer exchange's service side: which records a node has, and which it gives out.
//!
//! There is no discv5 here. A node puts its own record first in each answer, and that is how its
//! relay peers get it. They pass it on for as long as they are connected to it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use fastrand::Rng;
use waku_proto::peer_exchange::{MAX_RECORDS, Request, Response};
use waku_proto::{Bytes, NodeRecord, PeerId, Status, Wire};

use crate::boundary::ConnectionId;

#[derive(Debug)]
pub(super) struct Directory {
    pub(super) own: Option<NodeRecord>,
    given: Vec<NodeRecord>,
    neighbours: BTreeMap<ConnectionId, NodeRecord>,
    rng: Rng,
}

impl Directory {
    pub(super) fn new(given: Vec<NodeRecord>, seed: u64) -> Self {
        Self { own: None, given, neighbours: BTreeMap::new(), rng: Rng::with_seed(seed) }
    }

    /// What we ask a relay peer.
    pub(super) fn request() -> Bytes {
        Request::new(1).to_frame()
    }

    /// Keeps the record of `peer` itself. What it says of others is hearsay.
    pub(super) fn handle_response(&mut self, connection: ConnectionId, peer: PeerId, frame: Bytes) {
        let first = Response::decode(frame).ok().and_then(|it| it.records.into_iter().next());
        let record = first.and_then(|bytes| NodeRecord::from_bytes(&bytes).ok());
        self.neighbours.extend(record.filter(|it| it.peer() == peer).map(|it| (connection, it)));
    }

    pub(super) fn handle_closed(&mut self, connection: ConnectionId) {
        self.neighbours.remove(&connection);
    }

    pub(super) fn answer(&mut self, asker: PeerId, frame: Bytes) -> Response {
        let Ok(Request { count, .. }) = Request::decode(frame) else {
            return Response::refused(Status::BadRequest);
        };
        let others = self.given.iter().chain(self.neighbours.values());
        let mut others: BTreeMap<_, _> = others.map(|record| (record.peer(), record)).collect();
        others.remove(&asker);
        let mut others: Vec<_> = others.into_values().collect();
        // fastrand's own shuffle draws a `usize`, and so differs between 32 and 64 bits.
        others.sort_by_cached_key(|_| self.rng.u64(..));
        let records = self.own.iter().chain(others).take(count.min(MAX_RECORDS as u64) as usize);
        Response::new(records.map(|record| record.as_bytes().clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::SigningKey;
    use waku_proto::enr::Claims;

    use super::*;
    use crate::properties::peer;

    /// The order follows from 64-bit draws alone, which are the same on every target.
    #[test]
    fn order_of_records_does_not_depend_on_the_width_of_a_pointer() {
        let mut records: Vec<_> = (1..=8)
            .map(|number| {
                NodeRecord::sign(&SigningKey::from_bytes([number; 32]).unwrap(), &Claims::default())
                    .unwrap()
            })
            .collect();
        records.sort_by_key(NodeRecord::peer);
        let mut directory = Directory::new(records.clone(), 5);
        let offered = directory.answer(peer(1), Request::new(8).to_frame().slice(1..)).records;

        let mut rng = fastrand::Rng::with_seed(5);
        let by_draw: BTreeMap<_, _> =
            records.iter().map(|it| (rng.u64(..), it.as_bytes())).collect();
        assert!(offered.iter().eq(by_draw.into_values()));
    }

    #[test]
    fn node_offers_itself_and_its_neighbours_while_they_are_connected() {
        let [own, neighbour, hearsay] = [1, 2, 3].map(|number| {
            let key = SigningKey::from_bytes([number; 32]).unwrap();
            NodeRecord::sign(&key, &Claims::default()).unwrap()
        });
        let says =
            |it: &NodeRecord| Response::new([it.as_bytes().clone()].into()).to_frame().slice(2..);
        let mut directory = Directory { own: Some(own.clone()), ..Directory::new(Vec::new(), 1) };
        directory.handle_response(ConnectionId::inbound(1), neighbour.peer(), says(&neighbour));
        directory.handle_response(ConnectionId::inbound(2), peer(9), says(&hearsay));
        let offered = |directory: &mut Directory, count| {
            directory.answer(peer(1), Request::new(count).to_frame().slice(1..)).records
        };
        assert_eq!(offered(&mut directory, u64::MAX), [own.as_bytes(), neighbour.as_bytes()]);
        assert_eq!(offered(&mut directory, 1), [own.as_bytes()]);
        directory.handle_closed(ConnectionId::inbound(1));
        assert_eq!(offered(&mut directory, 5), [own.as_bytes()]);
        assert_eq!(directory.answer(peer(1), "junk".into()).status, Status::BadRequest);
    }
}
