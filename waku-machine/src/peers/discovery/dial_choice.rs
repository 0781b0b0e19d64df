//! Decides whether a found peer should be dialled, and limits the dials that are spent on spares.
//!
//! A peer that may meet an urgent need is always worth a dial. Most found peers may be dead,
//! though, so a client whose pools are full has only a small budget for finding spares among them.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::PeerId;

use super::ConnectionsView;
use crate::peers::locality::NetworkGroup;
use crate::peers::need::Need;
use crate::peers::timing::Next;
use crate::time::Instant;

/// No found peer is dialled while this many dials are pending. The other four that the hard limit
/// allows are left for the user's own peers.
const MAX_PENDING_DIALS: usize = 12;
/// How many dials may be spent on finding one spare, at the start and after a connection is lost.
const DIALS_PER_SPARE: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct DialChooser {
    /// How many more dials may be made to peers that would only be spares.
    budget: usize,
    full_budget: usize,
}

impl DialChooser {
    pub(super) fn new(max_connections: usize) -> Self {
        let full_budget = DIALS_PER_SPARE * max_connections;
        Self { budget: full_budget, full_budget }
    }

    pub(super) fn refill_budget(&mut self) {
        self.budget = self.full_budget;
    }

    pub(super) fn handle_lost_connections(&mut self, count: usize) {
        self.add_to_budget(DIALS_PER_SPARE * count);
    }

    /// Once the budget is used up, a healthy client tries one more peer each time that it has asked
    /// for records.
    pub(super) fn handle_peer_exchange_reply(&mut self) {
        self.add_to_budget(1);
    }

    fn add_to_budget(&mut self, dials: usize) {
        self.budget = (self.budget + dials).min(self.full_budget);
    }

    /// The found peer to dial now, or else when there may be one. If it would only be a spare, its
    /// dial is taken from the budget.
    pub(super) fn choose(
        &mut self,
        now: Instant,
        view: &ConnectionsView<'_>,
        need: &Need<'_>,
    ) -> Next<PeerId> {
        if !view.can_dial || view.pending_dials >= MAX_PENDING_DIALS {
            return Next::Nothing;
        }
        let groups_in_use: Vec<_> =
            view.outbound_peers.iter().filter_map(|peer| view.book.network_group(peer)).collect();
        let is_below_target = view.outbound_peers.len() < view.target;
        // A connection beyond the target is worth it if all that we have could be one party's.
        let has_room_for_spare = is_below_target || is_all_one_group(view, &groups_in_use);
        let wants_spare = self.budget > 0 && has_room_for_spare;
        if !wants_spare && !need.is_urgent() {
            return Next::Nothing;
        }

        let next = view.book.best_found_peer(now, |known, group| {
            let same_group = groups_in_use.iter().filter(|other| other.overlaps(group)).count();
            let is_worth_a_place = is_below_target || same_group == 0;
            let is_wanted_as_spare = wants_spare && is_worth_a_place && need.is_suitable(known);
            (is_wanted_as_spare || need.is_met_by(known)).then_some(same_group)
        });
        if let Next::Now(peer) = next {
            let is_needed = view.book.get(&peer).is_some_and(|known| need.is_met_by(known));
            if !is_needed {
                self.budget -= 1;
            }
        }
        next
    }
}

/// Whether all our connections are ready, and go to found peers in the network group of the first.
fn is_all_one_group(view: &ConnectionsView<'_>, groups_in_use: &[&NetworkGroup]) -> bool {
    let Some(first) = groups_in_use.first() else { return false };
    let are_all_found = groups_in_use.len() == view.outbound_peers.len();
    view.pending_dials == 0
        && are_all_found
        && groups_in_use.iter().all(|group| group.overlaps(first))
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use waku_proto::PeerAddress;

    use super::*;
    use crate::boundary::{ConnectionId, Identity};
    use crate::context::Context;
    use crate::peers::book::AddressBook;
    use crate::peers::connection::{Connection, NewConnection, ReadyConnections};
    use crate::peers::profile::Profile;
    use crate::peers::shard::ShardsInUse;
    use crate::properties::{at, both, peer, secs};
    use crate::upkeep::Upkeep;
    use crate::{Config, Network};

    /// A client that uses no shard, so that it has an urgent need only while it is offline.
    #[derive(Default)]
    struct Client {
        book: AddressBook,
        ready: ReadyConnections,
        target: usize,
    }

    impl Client {
        /// Adds a found peer. Peers with the same `subnet` are in one network group.
        fn find(&mut self, number: u16, subnet: u16) {
            let address = format!("/ip6/2001:db8:{subnet}::{number}/tcp/1").parse().unwrap();
            self.book.insert_preset(at(0), PeerAddress::new(address, peer(number)));
        }

        fn connect(&mut self, number: u16) {
            self.book.begin_dial(at(0), peer(number));
            let new = NewConnection {
                id: ConnectionId::outbound(number.into()),
                peer: peer(number),
                identity: Identity(0),
                profile: Profile::default(),
                round_trip: secs(1),
                accepts_second_connection: true,
            };
            self.ready.insert(new.id, Connection::new(at(0), Upkeep::Prompt, new));
        }

        /// Dials every peer that is chosen, and returns them. None of these dials succeeds.
        fn dials(&mut self, chooser: &mut DialChooser) -> Vec<PeerId> {
            let cx = Context::new(Config::new(Network::shard(1, 0)), 1, both(0), false);
            let shards = ShardsInUse::new();
            let need = Need::new(&cx, &shards, &self.ready);
            let mut dialled = Vec::new();
            loop {
                let view = ConnectionsView {
                    book: &self.book,
                    ready: &self.ready,
                    outbound_peers: self.ready.values().map(|conn| conn.peer).collect(),
                    pending_dials: 0,
                    target: self.target,
                    can_dial: true,
                };
                let Next::Now(peer) = chooser.choose(at(0), &view, &need) else { return dialled };
                self.book.begin_dial(at(0), peer);
                dialled.push(peer);
            }
        }
    }

    fn client_that_has_found(count: u16) -> Client {
        let mut client = Client { target: 2, ..Client::default() };
        for number in 0..count {
            client.find(number, number);
        }
        client
    }

    #[test]
    fn search_for_a_spare_ends_with_its_budget_and_goes_on_after_a_loss() {
        let mut client = client_that_has_found(15);
        client.connect(0);
        let mut chooser = DialChooser::new(2);

        assert_eq!(client.dials(&mut chooser).len(), 2 * DIALS_PER_SPARE);
        assert_eq!(client.dials(&mut chooser), []);

        chooser.handle_lost_connections(1);
        assert_eq!(client.dials(&mut chooser).len(), DIALS_PER_SPARE);
    }

    #[test]
    fn offline_client_tries_every_peer_whatever_its_budget() {
        let mut client = client_that_has_found(15);

        assert_eq!(client.dials(&mut DialChooser::new(2)).len(), 15);
    }

    #[test]
    fn client_with_all_connections_in_one_group_dials_only_outside_it() {
        let mut client = Client { target: 2, ..Client::default() };
        for number in [1, 2, 3] {
            client.find(number, 7);
        }
        client.find(4, 8);
        client.connect(1);
        client.connect(2);

        assert_eq!(client.dials(&mut DialChooser::new(2)), [peer(4)]);
    }
}
