//! Checks that a history query yields what the Stores hold, once and in order.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;
use waku_machine::proto::{ContentTopic, Timestamp};
use waku_machine::{Bookmark, Gap, Item, Query, QueryId, Received, Service};

use super::{CheckResult, STORES_ASKED, View, check_genuine, ensure};
use crate::fault::Fault;
use crate::ledger::{MessageCopy, MessageIndex, excerpt};
use crate::names::NodeId;

/// A query that has not ended.
#[derive(Debug)]
struct OpenQuery {
    query: Query,
    started_at: Duration,
    /// The messages that it has yielded.
    found: FxHashSet<MessageIndex>,
    /// Where in the Stores' order the latest of those lies.
    last_position: Option<Bookmark>,
    /// The gaps that it has yielded.
    gaps: Vec<Gap>,
}

#[derive(Debug, Default)]
pub(crate) struct Queries {
    open: BTreeMap<QueryId, OpenQuery>,
}

impl Queries {
    pub(crate) fn started(&mut self, now: Duration, id: QueryId, query: Query) {
        let open = OpenQuery {
            query,
            started_at: now,
            found: FxHashSet::default(),
            last_position: None,
            gaps: Vec::new(),
        };
        self.open.insert(id, open);
    }

    pub(crate) fn cancelled(&mut self, id: QueryId) {
        self.open.remove(&id);
    }

    pub(super) fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(crate) fn yielded(&mut self, view: View, id: QueryId, item: &Item) -> CheckResult {
        let Some(open) = self.open.get_mut(&id) else { return Ok(()) };
        match item {
            Item::Message(received) => open.check_message(view, received),
            Item::Gap(gap) => {
                open.record_gap(view, gap);
                open.check_gap(view, gap)
            }
            Item::Stored(hash) => {
                let is_known = view.ledger().find_copy(*hash).is_some();
                ensure!(is_known, History, "said that a Store has {hash}, which nobody sent");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn ended(&mut self, view: View, id: QueryId) -> CheckResult {
        let Some(open) = self.open.remove(&id) else { return Ok(()) };
        open.check_complete(view)
    }

    /// To be called when the client has had the time to end every query.
    pub(crate) fn finish(&self) -> CheckResult {
        ensure!(self.open.is_empty(), Recovery, "never ended a query");
        Ok(())
    }
}

impl OpenQuery {
    /// A message must be genuine, new and asked for. In a range of time it must be next in order.
    fn check_message(&mut self, view: View, received: &Received) -> CheckResult {
        let name = || excerpt(received.payload());
        let message = check_genuine(view, received)?;
        let is_new = self.found.insert(message.index);
        ensure!(is_new, NoDuplicate, "found {} twice in one query", name());

        if let Some(hashes) = self.query.get_hashes() {
            let is_asked_for = hashes.contains(&received.message().hash(received.pubsub_topic()));
            ensure!(is_asked_for, History, "found {}, whose hash was not asked for", name());
            return Ok(());
        }

        let timestamp = received.message().timestamp().unwrap_or_default();
        let is_asked_for = self.asks_for(received.content_topic(), timestamp);
        ensure!(is_asked_for, History, "found {}, which the query did not ask for", name());

        let position = Bookmark::of(received);
        let is_in_order = match self.last_position {
            None => true,
            Some(last) if self.query.get_newest_first() => position < last,
            Some(last) => position >= last,
        };
        ensure!(is_in_order, History, "found {} out of order", name());
        self.last_position = Some(position);
        Ok(())
    }

    fn record_gap(&mut self, view: View, gap: &Gap) {
        let mut gap = gap.clone();
        // Exception: the client can report a gap only up to the time on its own clock. One that goes
        // that far stands for all the rest, whatever the timestamps are.
        if view.wall <= gap.end {
            gap.end = Timestamp::MAX;
        }
        self.gaps.push(gap);
    }

    /// A query must not report a gap while a Store would answer it.
    fn check_gap(&self, view: View, gap: &Gap) -> CheckResult {
        if !self.is_plain_range() {
            return Ok(());
        }
        let mut stores = view.nodes_offering(Service::Store, &gap.pubsub_topic);
        let store = stores.find(|store| would_answer_now(view, *store));
        ensure!(store.is_none(), History, "ended a query with {gap:?} despite {store:?}");
        Ok(())
    }

    /// When a query ends, each message that it must have found has been yielded or lies in a gap.
    fn check_complete(&self, view: View) -> CheckResult {
        if !self.is_plain_range() {
            return Ok(());
        }
        let ledger = view.ledger();
        for copy in ledger.copies() {
            let is_left_out = !self.found.contains(&copy.message_index)
                && self.asks_for(copy.message.content_topic(), copy.timestamp())
                && !self.is_in_a_gap(copy);
            if is_left_out {
                ensure!(
                    !self.must_find(view, copy),
                    History,
                    "left {} out of a query",
                    ledger.message_of(copy).describe()
                );
            }
        }
        Ok(())
    }

    /// Whether the client had to come across `copy`, whichever Stores it chose to ask.
    fn must_find(&self, view: View, copy: &MessageCopy) -> bool {
        let shard = &view.ledger().message_of(copy).pubsub_topic;
        // The query asks only on the shard to which its content topic is routed.
        if view.config.network().route(copy.message.content_topic()).as_ref() != Ok(shard) {
            return false;
        }
        // Exception: a message that was stored after the query began may be missed.
        let held_it = |store: NodeId| copy.stored_at(store).is_some_and(|at| at < self.started_at);
        let stores: Vec<_> = view.nodes_offering(Service::Store, shard).collect();
        if !stores.is_empty() && stores.iter().copied().all(held_it) {
            return true;
        }

        // Only some Stores held it. The client must find it if too few others are left for it to have
        // asked nothing but those.
        let has_answered_throughout = |store: NodeId| {
            let mut periods = view.noticeable_periods(store);
            !periods.any(|period| view.may_affect(period, self.started_at, view.now()))
        };
        let holders =
            stores.iter().filter(|it| has_answered_throughout(**it) && held_it(**it)).count();
        let others = stores.len() - holders;
        holders > 0 && others < STORES_ASKED && view.may_connect_to_all()
    }

    fn asks_for(&self, topic: &ContentTopic, timestamp: Timestamp) -> bool {
        let since = self.query.get_since().unwrap_or(Timestamp::MIN);
        let until = self.query.get_until().unwrap_or(Timestamp::MAX);
        self.query.get_topics().contains(topic) && (since..=until).contains(&timestamp)
    }

    fn is_in_a_gap(&self, copy: &MessageCopy) -> bool {
        self.gaps.iter().any(|gap| {
            gap.content_topic == *copy.message.content_topic()
                && (gap.start..=gap.end).contains(&copy.timestamp())
        })
    }

    /// Whether the query asks any Store for all messages on its topics from a given time on.
    ///
    /// Exception: other queries, such as those with a limit or a bookmark, are not checked for gaps or
    /// for completeness.
    fn is_plain_range(&self) -> bool {
        let query = &self.query;
        let Some(since) = query.get_since() else { return false };
        let mut plain = Query::new(query.get_topics().iter().cloned())
            .since(since)
            .newest_first(query.get_newest_first());
        if let Some(until) = query.get_until() {
            plain = plain.until(until);
        }
        *query == plain
    }
}

/// Whether the client can expect an answer from `store` now.
///
/// Time in which the client did not run says nothing about the Stores, so it is no reason for a gap.
/// Exception: it is one with a fixed identity, since the node may still hold the old connection.
fn would_answer_now(view: View, store: NodeId) -> bool {
    !view.noticeable_periods(store).any(|period| {
        let did_not_run =
            matches!(period.fault(), Some(Fault::Sleep(_) | Fault::Suspend(_) | Fault::Paused(_)));
        let counts = !did_not_run || view.config.get_fixed_identity();
        counts && period.harms(Service::Store) && view.may_affect(period, view.now(), view.now())
    })
}
