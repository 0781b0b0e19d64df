//! Whether a query yields what the Stores hold, once and in order.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use rustc_hash::FxHashSet;
use waku_machine::proto::{ContentTopic, Timestamp};
use waku_machine::{Bookmark, Gap, Item, Query, QueryId, Received, Service};

use super::receipts::{describe, genuine};
use super::{STORES_ASKED, Verdict, View, ensure, excerpt};
use crate::fault::Fault;
use crate::ledger::Copy;
use crate::names::NodeId;

/// A query that has not ended.
#[derive(Debug)]
struct Open {
    query: Query,
    started_at: Duration,
    /// The messages that it has yielded, by their places in the ledger.
    found: FxHashSet<usize>,
    last: Option<Bookmark>,
    gaps: Vec<Gap>,
}

#[derive(Debug, Default)]
pub(crate) struct Queries {
    open: BTreeMap<QueryId, Open>,
}

impl Queries {
    pub(crate) fn started(&mut self, view: View, id: QueryId, query: Query) {
        let open = Open {
            query,
            started_at: view.now(),
            found: FxHashSet::default(),
            last: None,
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

    /// A query has yielded `item`, or has ended if there is none.
    pub(crate) fn yielded(&mut self, view: View, id: QueryId, item: Option<&Item>) -> Verdict {
        let Some(open) = self.open.get_mut(&id) else { return Ok(()) };
        match item {
            Some(Item::Message(received)) => open.check_message(view, received),
            Some(Item::Gap(gap)) => open.check_gap(view, gap),
            Some(_) => Ok(()),
            None => self.open.remove(&id).map_or(Ok(()), |open| open.check_complete(view)),
        }
    }

    /// To be called when the client has had the time to end every query.
    pub(crate) fn finish(&self) -> Verdict {
        ensure!(self.open.is_empty(), Recovery, "never ended a query");
        Ok(())
    }
}

impl Open {
    fn check_message(&mut self, view: View, received: &Received) -> Verdict {
        let name = || excerpt(received.payload());
        let is_new = self.found.insert(genuine(view, received)?);
        ensure!(is_new, NoDuplicate, "found {} twice in one query", name());

        let stamp = received.message().timestamp().unwrap_or_default();
        let is_asked_for = self.query.get_topics().contains(received.content_topic())
            && self.range().contains(&stamp);
        ensure!(is_asked_for, History, "found {}, which the query did not ask for", name());

        let place = Bookmark::of(received);
        let newest_first = self.query.get_newest_first();
        let is_next = self.last.is_none_or(|last| (place < last) == newest_first);
        ensure!(is_next, History, "found {} out of order", name());
        self.last = Some(place);
        Ok(())
    }

    /// Time in which the client did not run says nothing of the Stores, so it is no reason for a gap.
    fn check_gap(&mut self, view: View, gap: &Gap) -> Verdict {
        let mut reported = gap.clone();
        // The client can tell that the rest is missing only up to the time on its own clock.
        if view.wall <= gap.end {
            reported.end = Timestamp::MAX;
        }
        self.gaps.push(reported);
        let is_sound = |store: &NodeId| {
            view.out.weather.troubles((view.client, *store)).all(|spell| {
                let did_not_run = matches!(
                    spell.fault,
                    Some(Fault::Sleep(_) | Fault::Suspend(_) | Fault::Paused(_))
                );
                did_not_run && !view.config.get_fixed_identity()
                    || !spell.harms(Some(Service::Store))
                    || !view.is_felt(spell, view.now(), view.now())
            })
        };
        let store = view.offering(Service::Store, &gap.pubsub_topic).find(is_sound);
        ensure!(
            store.is_none() || !self.is_for_a_whole_range(),
            History,
            "ended a query with {gap:?} despite {store:?}"
        );
        Ok(())
    }

    fn check_complete(&self, view: View) -> Verdict {
        if !self.is_for_a_whole_range() {
            return Ok(());
        }
        let ledger = &view.out.ledger;
        for copy in ledger.copies.iter().filter(|copy| !self.found.contains(&copy.of)) {
            let topic = copy.message.content_topic();
            let is_asked_for =
                self.query.get_topics().contains(topic) && self.range().contains(&copy.stamp());
            ensure!(
                !is_asked_for || self.is_in_a_gap(topic, copy.stamp()) || !self.is_owed(view, copy),
                History,
                "left {} out of a query",
                describe(&ledger.messages[copy.of])
            );
        }
        Ok(())
    }

    /// Whether every Store that the client may have gone by held the copy when the query began.
    fn is_owed(&self, view: View, copy: &Copy) -> bool {
        let shard = &view.out.ledger.messages[copy.of].topic;
        if view.config.network().route(copy.message.content_topic()).as_ref() != Ok(shard) {
            return false;
        }
        let has_it =
            |store: &NodeId| copy.fate(*store).stored_at.is_some_and(|at| at < self.started_at);
        let stores: Vec<_> = view.offering(Service::Store, shard).collect();
        if !stores.is_empty() && stores.iter().all(has_it) {
            return true;
        }
        // Otherwise a sound Store that has it must be among any that the client can have chosen.
        let is_sound = |store: &&NodeId| {
            let mut troubles = view.out.weather.troubles((view.client, **store));
            !troubles.any(|spell| view.is_felt(spell, self.started_at, view.now()))
        };
        let holders = stores.iter().filter(is_sound).filter(|store| has_it(store)).count();
        holders > 0 && stores.len() - holders < STORES_ASKED && view.may_connect_to_all()
    }

    fn is_in_a_gap(&self, topic: &ContentTopic, stamp: Timestamp) -> bool {
        let mut gaps = self.gaps.iter().filter(|gap| gap.content_topic == *topic);
        gaps.any(|gap| (gap.start..=gap.end).contains(&stamp))
    }

    fn range(&self) -> RangeInclusive<Timestamp> {
        let (since, until) = (self.query.get_since(), self.query.get_until());
        since.unwrap_or(Timestamp::MIN)..=until.unwrap_or(Timestamp::MAX)
    }

    /// Whether it asks any Store for all messages from a given time, with no limit or bookmark.
    fn is_for_a_whole_range(&self) -> bool {
        let query = &self.query;
        let Some(since) = query.get_since() else { return false };
        let whole = Query::new(query.get_topics().iter().cloned())
            .since(since)
            .newest_first(query.get_newest_first());
        *query == query.get_until().into_iter().fold(whole, Query::until)
    }
}
