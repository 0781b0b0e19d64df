//! Peer exchange's service side: which records a node has, and which it gives out.
//!
//! The node does not run discv5. Instead it puts its own record first in each response, which is
//! how its relay peers learn it. They offer it to others for as long as they stay connected.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use fastrand::Rng;
use waku_proto::peer_exchange::{MAX_RECORDS, Request, Response};
use waku_proto::{Bytes, NodeRecord, PeerId, Status, Wire};

use crate::boundary::ConnectionId;

#[derive(Debug)]
pub(super) struct Directory {
    pub(super) own: Option<NodeRecord>,
    configured: Vec<NodeRecord>,
    /// The records that our connected relay peers have returned for themselves.
    neighbours: BTreeMap<ConnectionId, NodeRecord>,
    rng: Rng,
}

impl Directory {
    pub(super) fn new(configured: Vec<NodeRecord>, seed: u64) -> Self {
        Self { own: None, configured, neighbours: BTreeMap::new(), rng: Rng::with_seed(seed) }
    }

    /// The request that we send to a relay peer. It asks for one record, since its own comes first.
    pub(super) fn request() -> Bytes {
        Request::new(1).to_frame()
    }

    /// Keeps the first record of a response if it is that of `peer` itself. Records of other nodes
    /// are ignored.
    pub(super) fn handle_response(&mut self, connection: ConnectionId, peer: PeerId, frame: Bytes) {
        let first = Response::decode(frame).ok().and_then(|it| it.records.into_iter().next());
        let record = first.and_then(|bytes| NodeRecord::from_bytes(&bytes).ok());
        if let Some(record) = record
            && record.peer() == peer
        {
            self.neighbours.insert(connection, record);
        }
    }

    pub(super) fn handle_closed(&mut self, connection: ConnectionId) {
        self.neighbours.remove(&connection);
    }

    pub(super) fn answer(&mut self, asker: PeerId, frame: Bytes) -> Response {
        let Ok(Request { count, .. }) = Request::decode(frame) else {
            return Response::refused(Status::BadRequest);
        };
        let others = self.configured.iter().chain(self.neighbours.values());
        let mut others: BTreeMap<_, _> = others.map(|record| (record.peer(), record)).collect();
        others.remove(&asker);
        let mut others: Vec<_> = others.into_values().collect();
        // Shuffle by random keys. fastrand's own shuffle draws a `usize`, and so would give
        // different orders on 32-bit and 64-bit targets.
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
        let [own, neighbour, third_party] = [1, 2, 3].map(|number| {
            let key = SigningKey::from_bytes([number; 32]).unwrap();
            NodeRecord::sign(&key, &Claims::default()).unwrap()
        });
        let says =
            |it: &NodeRecord| Response::new([it.as_bytes().clone()].into()).to_frame().slice(2..);
        let mut directory = Directory { own: Some(own.clone()), ..Directory::new(Vec::new(), 1) };
        directory.handle_response(ConnectionId::inbound(1), neighbour.peer(), says(&neighbour));
        directory.handle_response(ConnectionId::inbound(2), peer(9), says(&third_party));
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
