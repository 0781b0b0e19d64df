//! Fills the address book from DNS trees and peer exchange, and decides whom of it to dial.

mod exchange;
mod tree;

use alloc::string::String;
use alloc::vec::Vec;

use waku_proto::enrtree::TreeUrl;
use waku_proto::{Bootstrap, NodeRecord, Protocol, Status, Wire, peer_exchange};

use self::exchange::{Exchange, Urge};
use self::tree::{Finding, Tree};
use super::book::found::{Kinship, Offer, Source};
use super::book::{AddressBook, Entry};
use super::connections::Connections;
use super::locality::{Scope, Subnet};
use super::need::{self, Need};
use crate::boundary::{Command, ErrandId};
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::peer_info::{Origin, Service};
use crate::request::{Purpose, Reply};
use crate::saved::SavedPeer;
use crate::time::{Instant, earliest};

/// Those that the settings name, and those that they link to.
const MAX_TREES: usize = 16;
/// Dials to found peers at once. The rest of the limit is left for the user's own.
const MAX_SETUPS: usize = 12;
/// Dials that may be spent on finding one spare, at the start and after a loss. When they are used
/// up, a healthy client tries one more peer for each time that it asks for records.
const DIALS_PER_SPARE: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Discovery {
    exchange: Exchange,
    trees: Vec<Tree>,
    lookups: u64,
    spare_dials: usize,
    /// A Store that is not known to work may turn up soon.
    pub(super) may_find_store: bool,
}

impl Discovery {
    pub(super) fn new(cx: &mut Context, book: &mut AddressBook, saved: Vec<SavedPeer>) -> Self {
        let (now, settings) = (cx.now.mono, &cx.config.discovery);
        let mut discovery = Self { spare_dials: max_spare_dials(cx), ..Self::default() };
        let own = settings.entries.iter().map(|entry| (entry.clone(), true));
        let preset = settings.preset.iter().flat_map(|it| it.bootstrap()).map(|it| (it, false));
        let fixed = settings.fixed.iter().map(|it| (Bootstrap::Address(it.clone()), false));
        for (entry, is_own) in own.chain(preset).chain(fixed) {
            match entry {
                Bootstrap::Record(record) => book.insert_record(now, &record),
                Bootstrap::Tree(url) if settings.allows_discovered_peers() => {
                    discovery.add_tree(url, is_own)
                }
                Bootstrap::Address(address) if settings.allows_discovered_peers() => {
                    book.insert_preset(now, address)
                }
                _ => {}
            }
        }
        if settings.allows_discovered_peers() {
            book.restore(now, saved);
        }
        book.salt = cx.rng.get_seed();
        discovery
    }

    fn add_tree(&mut self, url: TreeUrl, is_own: bool) {
        if self.trees.len() < MAX_TREES && self.trees.iter().all(|tree| tree.url != url) {
            self.trees.push(Tree::new(url, is_own));
        }
    }

    /// Asks and dials whoever is due, and returns when to come back.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        need: &Need,
    ) -> Option<Instant> {
        if !cx.config.discovery.allows_discovered_peers() {
            return None;
        }
        let losses = core::mem::take(&mut connections.losses);
        self.allow_dials(cx, DIALS_PER_SPARE * losses);

        let walks =
            self.trees.iter_mut().map(|it| it.drive(cx, &mut self.lookups, need.is_urgent()));
        let next_walk = earliest(walks.map(Some));
        self.take_findings(cx, &mut connections.book);
        let next_request = self.ask(cx, connections, need);
        let next_dial = self.dial(cx, connections, need);

        let has_store =
            |it: &Entry| need::promises(it, None, Service::Store) && need.has_use_for(it);
        self.may_find_store = !cx.config.discovery.own_only.contains(&Service::Store)
            && (self.searches() > 0
                || connections.links.is_empty() && !self.trees.is_empty()
                || connections.book.untried().any(has_store));
        earliest([next_walk, next_request, next_dial])
    }

    /// Walks under way, and requests for records that are made or about to be.
    pub(super) fn searches(&self) -> usize {
        self.trees.iter().filter(|tree| tree.is_walking()).count()
            + usize::from(self.exchange.is_busy())
    }

    fn allow_dials(&mut self, cx: &Context, dials: usize) {
        self.spare_dials = (self.spare_dials + dials).min(max_spare_dials(cx));
    }

    fn ask(&mut self, cx: &mut Context, connections: &Connections, need: &Need) -> Option<Instant> {
        let links = &connections.links;
        let urge = match links.len() < connections.wanted(cx) {
            _ if need.is_urgent() => Urge::Short,
            true => Urge::Curious,
            false => Urge::Content,
        };
        let informants = links.values().filter(|conn| conn.offers(Protocol::PeerExchange));
        let informants = informants.filter(|_| cx.config.discovery.peer_exchange);
        match self.exchange.poll(cx.now.mono, &mut cx.rng, urge, informants.map(|conn| conn.id)) {
            Ok(id) => {
                cx.stats.peer_exchanges += 1;
                let frame = peer_exchange::Request::new(exchange::RECORDS).to_frame();
                let (to, protocol) = ((id, links.get(&id)?.peer), Protocol::PeerExchange);
                cx.ask_within(to, protocol, frame, exchange::PATIENCE, Purpose::PeerExchange);
                None
            }
            // A routine request waits for the upkeep of the connections, and so wakes nobody.
            Err(next) => next.filter(|_| urge == Urge::Short || self.exchange.is_busy()),
        }
    }

    fn dial(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        need: &Need,
    ) -> Option<Instant> {
        while connections.book.found_count() > 0 && connections.can_dial(MAX_SETUPS) {
            let book = &connections.book;
            let held: Vec<_> =
                connections.peers().filter_map(|peer| book.kinship(&peer).cloned()).collect();
            let has_room = connections.len() < connections.wanted(cx);
            // One more connection is worth it if all that we have could be one party's.
            let is_monopoly = connections.dials() == 0
                && !held.is_empty()
                && held.len() == connections.len()
                && held.iter().all(|other| other.is_shared(&held[0]));
            let wants_spare = self.spare_dials > 0 && (has_room || is_monopoly);
            if !wants_spare && !need.is_urgent() {
                return None;
            }
            let crowding = |entry: &Entry, kinship: &Kinship| {
                let kin = held.iter().filter(|other| other.is_shared(kinship)).count();
                let is_spare = wants_spare && (has_room || kin == 0) && need.has_use_for(entry);
                (is_spare || need.is_met_by(entry)).then_some(kin)
            };
            let (address, identity) = match connections.book.take_found(cx.now.mono, crowding) {
                Ok(dial) => dial,
                Err(next) => return next,
            };
            if !connections.book.get(&address.peer()).is_some_and(|entry| need.is_met_by(entry)) {
                self.spare_dials -= 1;
            }
            connections.start(cx, address, identity, false);
        }
        None
    }

    pub(super) fn handle_records(
        &mut self,
        cx: &mut Context,
        book: &mut AddressBook,
        reply: &Reply,
    ) {
        self.exchange.handle_reply();
        self.allow_dials(cx, 1);
        let Some(frame) = reply.frame() else { return };
        let Ok(response) = peer_exchange::Response::decode(frame) else {
            cx.stats.malformed_frames += 1;
            return;
        };
        if !response.status.is_success() {
            cx.stats.rate_limited += u64::from(response.status == Status::TooManyRequests);
            return;
        }
        cx.stats.peer_exchanges_answered += 1;
        let Some(addresses) = book.get(&reply.peer).map(|entry| &entry.addresses) else { return };
        let Some(subnet) = addresses.first().map(|it| Subnet::of(it.address())) else { return };
        let is_local = addresses.first().is_some_and(|it| Scope::of(it.address()) != Scope::Public);
        let source = Source { origin: Origin::Exchange(reply.peer), subnet, is_local };
        for bytes in response.records {
            let record = book.recognise(&bytes).or_else(|| NodeRecord::from_bytes(&bytes).ok());
            let serves = |record: &NodeRecord| {
                cx.config.discoverable_services().any(|service| need::claims(record, service))
            };
            let record = record.filter(serves);
            offer(cx, book, record.as_ref(), &source);
        }
    }

    pub(super) fn handle_resolved(
        &mut self,
        cx: &mut Context,
        book: &mut AddressBook,
        errand: ErrandId,
        texts: Result<Vec<String>, String>,
    ) {
        if let Some(tree) = self.trees.iter_mut().find(|tree| tree.awaits(errand)) {
            tree.handle_answer(cx, errand, texts);
            self.take_findings(cx, book);
        }
    }

    fn take_findings(&mut self, cx: &mut Context, book: &mut AddressBook) {
        let mut links = Vec::new();
        for tree in &mut self.trees {
            while let Some(finding) = tree.poll_finding() {
                let domain = String::from(tree.url.domain());
                match finding {
                    Finding::Record(record) => {
                        let (subnet, is_local) = (Subnet::of_name(&domain), tree.is_own);
                        let source = Source { origin: Origin::Tree(domain), subnet, is_local };
                        tree.count(offer(cx, book, Some(&record), &source));
                    }
                    Finding::Link(url) => links.push(url),
                    Finding::Failure(reason) => {
                        cx.notify(Notification::Warning(Warning::BadTree { domain, reason }));
                    }
                }
            }
        }
        links.into_iter().for_each(|url| self.add_tree(url, false));
    }

    /// The reason for past failures may be gone.
    pub(super) fn hurry(&mut self, cx: &Context) {
        self.allow_dials(cx, max_spare_dials(cx));
        self.trees.iter_mut().for_each(Tree::hurry);
    }

    /// Gives up the walks under way, and has every tree read afresh at the next drive.
    pub(super) fn restart(&mut self, cx: &mut Context) {
        self.allow_dials(cx, max_spare_dials(cx));
        for errand in self.trees.iter_mut().flat_map(Tree::restart) {
            cx.streams.command(Command::Abandon { errand });
        }
    }
}

fn max_spare_dials(cx: &Context) -> usize {
    DIALS_PER_SPARE * cx.config.max_connections
}

/// Returns whether the book now knows the peer. A record that names no cluster may be on ours.
fn offer(
    cx: &mut Context,
    book: &mut AddressBook,
    record: Option<&NodeRecord>,
    source: &Source,
) -> bool {
    let cluster = cx.config.network.cluster_id();
    let record = record.filter(|it| it.claims().shards.iter().all(|it| it.cluster() == cluster));
    let offer = record.map_or(Offer::Refused, |record| book.offer(cx.now.mono, record, source));
    cx.stats.records_taken += u64::from(offer == Offer::Taken);
    cx.stats.records_refused += u64::from(offer == Offer::Refused);
    offer != Offer::Refused
}
