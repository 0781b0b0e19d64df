//! Fills the address book from DNS trees and peer exchange, and chooses which found peers to dial.
//!
//! Discovery starts no dial itself. It reads a [`ConnectionsView`], and names the peer that it
//! wants dialled.

mod dial_choice;
mod peer_exchange;
mod tree;
mod walk;

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::enrtree::TreeUrl;
use waku_proto::peer_exchange::{Request, Response};
use waku_proto::{Bootstrap, NodeRecord, PeerId, Protocol, Status, Wire};

use self::dial_choice::DialChooser;
use self::peer_exchange::PeerExchange;
use self::tree::{Leaf, NamedBy, Tree};
use self::walk::LookupIds;
use super::book::{AddressBook, Admission, Source};
use super::connection::ReadyConnections;
use super::locality::{Scope, Subnet};
use super::need::{Need, may_serve, record_claims};
use super::timing::Next;
use crate::boundary::ErrandId;
use crate::context::Context;
use crate::peer_info::{Origin, Service};
use crate::request::{Purpose, Reply};
use crate::saved::SavedPeer;
use crate::time::{Instant, earliest};

/// How many DNS trees are read. The settings may name eight, which leaves room for as many that a
/// preset names or that other trees link to.
const MAX_TREES: usize = 16;

/// What discovery can see of the connections.
#[derive(Debug)]
pub(super) struct ConnectionsView<'a> {
    pub(super) book: &'a AddressBook,
    pub(super) ready: &'a ReadyConnections,
    /// The peer of each connection and dial that we have made.
    pub(super) outbound_peers: Vec<PeerId>,
    /// How many of those are not ready yet.
    pub(super) pending_dials: usize,
    /// How many connections we want while no pool is short.
    pub(super) target: usize,
    /// Whether the hard limits leave room for another dial.
    pub(super) can_dial: bool,
}

/// How badly we want more peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Demand {
    /// We are offline, or a pool is short.
    Urgent,
    /// The pools are full, but there is room for a spare.
    Spare,
    /// We have all the connections that we want.
    Satisfied,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Discovery {
    peer_exchange: PeerExchange,
    trees: Vec<Tree>,
    lookup_ids: LookupIds,
    dial_chooser: DialChooser,
    /// What [`Self::expects_store`] said at the last search.
    may_find_store: bool,
}

/// Starting and restarting.
impl Discovery {
    /// Puts the bootstrap entries of the settings, and the `saved` peers, into the address book.
    pub(super) fn new(cx: &Context, book: &mut AddressBook, saved: Vec<SavedPeer>) -> Self {
        let mut discovery = Self {
            peer_exchange: PeerExchange::default(),
            trees: Vec::new(),
            lookup_ids: LookupIds::default(),
            dial_chooser: DialChooser::new(cx.config.max_connections),
            may_find_store: false,
        };
        let settings = &cx.config.discovery;
        for entry in &settings.entries {
            discovery.add_bootstrap_entry(cx, book, entry.clone(), NamedBy::User);
        }
        let of_preset = settings.preset.iter().flat_map(|preset| preset.bootstrap());
        let of_description = settings.fixed.iter().cloned().map(Bootstrap::Address);
        for entry in of_preset.chain(of_description) {
            discovery.add_bootstrap_entry(cx, book, entry, NamedBy::Others);
        }
        if settings.allows_discovered_peers() {
            book.restore(cx.now.mono, saved);
        }
        discovery
    }

    fn add_bootstrap_entry(
        &mut self,
        cx: &Context,
        book: &mut AddressBook,
        entry: Bootstrap,
        named_by: NamedBy,
    ) {
        let allows_found_peers = cx.config.discovery.allows_discovered_peers();
        match entry {
            Bootstrap::Record(record) => book.insert_own_record(cx.now.mono, &record),
            Bootstrap::Tree(url) if allows_found_peers => self.add_tree(url, named_by),
            Bootstrap::Address(address) if allows_found_peers => {
                book.insert_preset(cx.now.mono, address);
            }
            _ => {}
        }
    }

    fn add_tree(&mut self, url: TreeUrl, named_by: NamedBy) {
        let is_new = self.trees.iter().all(|tree| *tree.url() != url);
        if is_new && self.trees.len() < MAX_TREES {
            self.trees.push(Tree::new(url, named_by));
        }
    }

    /// The reason for past failures may be gone. So trees that have failed need not wait for their
    /// next walk, and dials may be spent on spares again.
    pub(super) fn retry_now(&mut self) {
        self.dial_chooser.refill_budget();
        for tree in &mut self.trees {
            tree.retry_now();
        }
    }

    /// Gives up the DNS lookups under way, and has every tree read afresh at the next search.
    pub(super) fn restart(&mut self, cx: &mut Context) {
        self.dial_chooser.refill_budget();
        for tree in &mut self.trees {
            tree.restart(cx);
        }
    }
}

/// Searching, and choosing whom to dial.
impl Discovery {
    /// Makes the DNS lookups and the peer exchange request that are due. Returns when the next is
    /// due.
    pub(super) fn search(
        &mut self,
        cx: &mut Context,
        view: &ConnectionsView<'_>,
        need: &Need<'_>,
    ) -> Option<Instant> {
        let demand = if need.is_urgent() {
            Demand::Urgent
        } else if view.ready.len() < view.target {
            Demand::Spare
        } else {
            Demand::Satisfied
        };
        let mut next_lookup = None;
        for tree in &mut self.trees {
            let due = tree.drive(cx, &mut self.lookup_ids, demand);
            next_lookup = earliest([next_lookup, Some(due)]);
        }
        let next_request = self.request_records(cx, view.ready, demand);
        self.may_find_store = self.expects_store(cx, view, need);
        earliest([next_lookup, next_request])
    }

    /// The found peer to dial now, or else when there may be one. The caller must dial that peer
    /// before it asks again.
    pub(super) fn choose_dial(
        &mut self,
        now: Instant,
        view: &ConnectionsView<'_>,
        need: &Need<'_>,
    ) -> Next<PeerId> {
        self.dial_chooser.choose(now, view, need)
    }

    /// This many ready connections have failed, so further dials may be spent on replacing them.
    pub(super) fn handle_lost_connections(&mut self, count: usize) {
        self.dial_chooser.handle_lost_connections(count);
    }

    /// How many trees are being walked, and one more if a peer exchange request is under way or
    /// about to be made.
    pub(super) fn searches(&self) -> usize {
        let walks = self.trees.iter().filter(|tree| tree.is_walking()).count();
        if self.peer_exchange.is_busy() { walks + 1 } else { walks }
    }

    /// Whether a Store that is not yet known to work may turn up soon.
    pub(super) fn may_find_store(&self) -> bool {
        self.may_find_store
    }

    fn expects_store(&self, cx: &Context, view: &ConnectionsView<'_>, need: &Need<'_>) -> bool {
        if cx.config.discovery.own_only.contains(&Service::Store) {
            return false;
        }
        let will_retry_trees = view.ready.is_empty() && !self.trees.is_empty();
        let may_be_store =
            |known| may_serve(known, None, Service::Store) && need.is_suitable(known);
        self.searches() > 0 || will_retry_trees || view.book.untried().any(may_be_store)
    }

    /// Makes a peer exchange request if one is due. If not, returns when to wake up for the next.
    fn request_records(
        &mut self,
        cx: &mut Context,
        ready: &ReadyConnections,
        demand: Demand,
    ) -> Option<Instant> {
        let is_enabled = cx.config.discovery.peer_exchange;
        let providers = ready
            .values()
            .filter(|conn| is_enabled && conn.profile.offers(Protocol::PeerExchange))
            .map(|conn| conn.id);
        match self.peer_exchange.poll(cx.now.mono, &mut cx.rng, demand, providers) {
            Next::Now(id) => {
                let frame = Request::new(peer_exchange::RECORDS_PER_REQUEST).to_frame();
                let timeout = peer_exchange::REQUEST_TIMEOUT;
                cx.stats.peer_exchanges += 1;
                cx.ask_within(
                    id,
                    ready.get(&id)?.peer,
                    Protocol::PeerExchange,
                    frame,
                    timeout,
                    Purpose::PeerExchange,
                );
                None
            }
            Next::At(due) if demand == Demand::Urgent || self.peer_exchange.is_busy() => Some(due),
            // A routine request is not worth a wake-up. It is made when pings next drive the peers.
            Next::At(_) | Next::Nothing => None,
        }
    }
}

/// Taking answers.
impl Discovery {
    /// Puts the records of a peer exchange response into the address book.
    pub(super) fn handle_peer_exchange_reply(
        &mut self,
        cx: &mut Context,
        book: &mut AddressBook,
        reply: &Reply,
    ) {
        self.peer_exchange.handle_reply();
        self.dial_chooser.handle_peer_exchange_reply();
        let Some(response) = successful_response(cx, reply) else { return };
        let Some(source) = peer_as_source(book, reply.peer) else { return };
        for bytes in response.records {
            let verified = book.find_record(&bytes).cloned();
            match verified.or_else(|| NodeRecord::from_bytes(&bytes).ok()) {
                Some(record) if claims_any_service(cx, &record) => {
                    admit(cx, book, &record, &source);
                }
                _ => cx.stats.records_refused += 1,
            }
        }
    }

    /// Hands the result of a DNS lookup to the tree that made it, and follows up what that has
    /// read.
    pub(super) fn handle_resolved(
        &mut self,
        cx: &mut Context,
        book: &mut AddressBook,
        lookup: ErrandId,
        texts: Result<Vec<String>, String>,
    ) {
        let Some(tree) = self.trees.iter_mut().find(|tree| tree.awaits(lookup)) else { return };
        match tree.handle_resolved(&mut cx.rng, lookup, texts) {
            Some(Leaf::Record(record)) => {
                let admission = admit(cx, book, &record, &tree.as_source());
                if admission != Admission::Refused {
                    tree.count_usable_record();
                }
            }
            Some(Leaf::Link(url)) => self.add_tree(url, NamedBy::Others),
            None => {}
        }
    }
}

/// Decodes a peer exchange response, and counts how it went.
fn successful_response(cx: &mut Context, reply: &Reply) -> Option<Response> {
    let Ok(response) = Response::decode(reply.frame()?) else {
        cx.stats.malformed_frames += 1;
        return None;
    };
    if response.status == Status::TooManyRequests {
        cx.stats.rate_limited += 1;
    }
    if !response.status.is_success() {
        return None;
    }
    cx.stats.peer_exchanges_answered += 1;
    Some(response)
}

/// Describes a peer that has given us records. It may name local addresses only if it has one
/// itself.
fn peer_as_source(book: &AddressBook, peer: PeerId) -> Option<Source> {
    let address = book.get(&peer)?.addresses.first()?.address();
    Some(Source {
        origin: Origin::Exchange(peer),
        subnet: Subnet::of(address),
        may_name_local_addresses: Scope::of(address) != Scope::Public,
    })
}

/// Whether `record` claims a service for which we use found peers.
fn claims_any_service(cx: &Context, record: &NodeRecord) -> bool {
    cx.config.discoverable_services().any(|service| record_claims(record, None, service))
}

/// Gives `record` to the address book, unless it names another cluster. A record that names no
/// cluster may be on ours.
fn admit(
    cx: &mut Context,
    book: &mut AddressBook,
    record: &NodeRecord,
    source: &Source,
) -> Admission {
    let our_cluster = cx.config.network.cluster_id();
    let admission = match &record.claims().shards {
        Some(shards) if shards.cluster() != our_cluster => Admission::Refused,
        _ => book.admit(cx.now.mono, record, source),
    };
    match admission {
        Admission::Accepted => cx.stats.records_taken += 1,
        Admission::Refused => cx.stats.records_refused += 1,
        Admission::AlreadyKnown => {}
    }
    admission
}
