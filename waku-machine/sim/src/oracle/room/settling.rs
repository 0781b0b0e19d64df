//! Checks that a member's tables stay within their caps, and that the room comes to rest with nothing
//! stuck or missed.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::Service;
use waku_machine::channel::{MessageId, Stats};

use super::wire::stores;
use super::{Message, RoomOracle, piece_count};
use crate::names::{NodeId, secs};
use crate::oracle::{CheckResult, View, ensure};
use crate::room::{BYTE_CAPACITY, room_topic};

/// For this long at the end of a run nothing is sent in the room.
pub(crate) const ROOM_IDLE_PERIOD: Duration = secs(400);
/// How many sync messages a member may send in that time: two of its own, and answers to two others.
/// Without a backoff, one that is alone sends 17.
const MAX_IDLE_SYNCS: usize = 6;
/// How often a member may ask for one message. A search ends after 120 s, and its waits soon grow to 4 s
/// or more.
const MAX_REQUESTS: usize = 33;
/// A repair is asked for and acknowledged within this time of its upload.
const REPAIR_TIME: Duration = secs(10);
/// The most messages that one history names in a random run. Each may be reported as lost at once.
const LONGEST_HISTORY: usize = 64;
/// The default capacity of the log, and twice the default of the longest content for each of the
/// large messages that are leaving and arriving.
const OTHER_BYTES: usize = (64 + 2 * 2 * 16) << 20;

impl RoomOracle {
    pub(crate) fn check_caps(&self, view: View, stats: &Stats) -> CheckResult {
        let membership = self.member(view).membership;
        let capacity = membership.capacity();
        // Exception: an arrival is taken while the inbox has any room. It may free the whole backlog,
        // or make the channel give up all that is missing.
        let max_unread = 3 * capacity + LONGEST_HISTORY;
        for (name, value, cap) in [
            ("waiting", stats.waiting, capacity),
            ("missing", stats.missing, capacity),
            ("unread", stats.unread, max_unread),
            ("logged", stats.logged, self.messages.len()),
            ("bytes", stats.bytes, 3 * BYTE_CAPACITY + OTHER_BYTES),
        ] {
            ensure!(value <= cap, Bounded, "has its channel's {name} at {value}, above {cap}");
        }
        Ok(())
    }

    /// To be called for each member after [`ROOM_IDLE_PERIOD`].
    pub(crate) fn finish(&self, view: View, stats: &Stats) -> CheckResult {
        let identities = &self.identities[&view.client];
        for message in self.messages.values().filter(|it| identities.contains(&it.author)) {
            ensure!(!message.state.is_pending, ChannelOutcome, "never ended {message}");
        }
        ensure!(stats.pending == 0, ChannelOutcome, "still counts {} sends", stats.pending);

        // Exception: nothing is given up, or even looked for, by a member that cannot listen.
        let start = view.now() - ROOM_IDLE_PERIOD;
        let Some(topic) = view.resolve(None, &room_topic()) else { return Ok(()) };
        let service = view.receiving_service();
        let mut nodes = view.nodes_offering(service, &topic.pubsub);
        if !nodes.any(|node| view.is_sound(node, service, start, view.now())) {
            return Ok(());
        }
        // Exception: a member that has spent its RLN quota can neither ask for a repair nor make one.
        if view.out.rln.renewed_by > start {
            return Ok(());
        }
        ensure!(stats.waiting == 0, ChannelComplete, "still holds {} messages back", stats.waiting);
        for (id, message) in &self.messages {
            self.check_not_missed(view, id, message)?;
        }

        if view.are_all_nodes_sound(start, view.now()) {
            self.check_syncs(view, start)
        } else {
            Ok(())
        }
    }

    /// A routine sync can show that a member lacks messages. The room is not idle while it asks for them
    /// and gets them, but each search must end.
    fn check_syncs(&self, view: View, start: Duration) -> CheckResult {
        let is_for_a_repair =
            |at: Duration| self.uploaded_at.iter().any(|upload| upload.abs_diff(at) <= REPAIR_TIME);
        let mut routine = 0;
        let mut requests = BTreeMap::<_, usize>::new();
        for sync in &self.member(view).syncs {
            if sync.at <= start || is_for_a_repair(sync.at) {
                continue;
            }
            routine += usize::from(sync.requests.is_empty());
            for id in &sync.requests {
                *requests.entry(id).or_default() += 1;
            }
        }
        ensure!(
            routine <= MAX_IDLE_SYNCS,
            ChannelBudget,
            "sent {routine} syncs in {ROOM_IDLE_PERIOD:?} of idling"
        );
        let most = requests.into_values().max().unwrap_or(0);
        ensure!(most <= MAX_REQUESTS, ChannelBudget, "asked {most} times for one missing message");
        Ok(())
    }

    fn check_not_missed(&self, view: View, id: &MessageId, message: &Message) -> CheckResult {
        let member = self.member(view);
        if message.author == *self.me(view) || member.delivered.contains(id) {
            return Ok(());
        }
        let is_acknowledged = member.acknowledged.contains(id);
        ensure!(
            !is_acknowledged,
            ChannelComplete,
            "acknowledged {message}, and never delivered it"
        );

        // Exception: what is dropped on purpose leaves no trace, until another message names it.
        let may_be_dropped = view.config.get_drop_rate() != 0.0 && !member.heard_of.contains(id);
        let is_owed = !may_be_dropped
            && member.keys.contains(&message.key)
            && message.times(view).all(|time| time >= member.since)
            && is_in_stores(view, id, message);
        let is_missed = is_owed && !member.has_reported(view, id, message);
        ensure!(!is_missed, ChannelComplete, "neither delivered nor reported {message}");
        Ok(())
    }
}

/// Whether a sound Store has each piece of the message.
///
/// Exception: a client compares two Stores, so it may miss what two of them lack. It may ask only one
/// if it is not allowed to connect to all its nodes.
fn is_in_stores(view: View, id: &MessageId, message: &Message) -> bool {
    let stores = stores(view);
    let start = view.now() - ROOM_IDLE_PERIOD;
    let may_lack = usize::from(view.may_connect_to_all());
    let is_in_stores = |payload| {
        let copies = view.ledger().copies().iter();
        copies.filter(|copy| copy.message.payload() == payload).any(|copy| {
            let has_it = |node: &&NodeId| {
                copy.stored_at(**node).is_some()
                    && view.is_sound(**node, Service::Store, start, view.now())
            };
            let holders = stores.iter().filter(has_it).count();
            holders > 0 && stores.len() - holders <= may_lack
        })
    };
    message.pieces.len() == piece_count(id) && message.pieces.values().all(is_in_stores)
}
