//! What a subscription was owed and did not get, or got late. That can be told only at the end.

use std::time::Duration;

use waku_machine::proto::{PubsubTopic, Timestamp};
use waku_machine::{GapCause, Service};

use super::{Listing, Receipts, TIME_TO_PUSH, Watch, describe};
use crate::fault::Fault;
use crate::ledger::{Copy, Message};
use crate::names::{NodeId, secs};
use crate::oracle::{STORES_ASKED, Verdict, View, ensure};
use crate::tap::Body;
use crate::weather::LONGEST_RECOVERY;

/// How long a subscription may take to go live, when nothing is wrong.
const TIME_TO_SUBSCRIBE: Duration = secs(30);
/// How long a client goes on waiting for a further Store.
const TIME_TO_ASK: Duration = secs(60);
/// How long it may take to notice dead connections, make new ones and fetch what was missed.
const TIME_TO_CATCH_UP: Duration = secs(40);
/// How long it may be until the next routine comparison with the Stores has begun.
const TIME_TO_COMPARE: Duration = secs(80);
/// How long a client that quits may still be connected.
const LEAVING: Duration = secs(5);
/// How many Stores a client asks when it has no reason to think that it has missed anything.
const ROUTINE_STORES: usize = 2;
/// The bytes of a message's hash in three listings, and of its place in a page.
const ENTRY_OVERHEAD: usize = 250;

impl Receipts {
    /// To be called when the client has had the time to fetch all that it can.
    pub(crate) fn finish(&self, view: View) -> Verdict {
        let ledger = &view.out.ledger;
        for watch in self.watches.iter().filter(|watch| watch.subscription.is_some()) {
            let messages = ledger.messages.iter().enumerate().filter(|(_, m)| watch.matches(m));
            for (index, message) in messages {
                if message.author == Some(view.client) && !view.config.get_own_messages() {
                    continue;
                }
                self.check_live(view, watch, index)?;
                watch.check_catching_up(view, index)?;
                self.check_download(view, watch, index)?;
                if !watch.delivered.contains_key(&index) && view.config.get_drop_rate() == 0.0 {
                    self.check_missing(view, watch, index)?;
                }
            }
        }
        Ok(())
    }

    fn check_live(&self, view: View, watch: &Watch, index: usize) -> Verdict {
        let message = &view.out.ledger.messages[index];
        let Some(from) = view.out.ledger.relayed_at(index) else { return Ok(()) };
        let to = from + TIME_TO_PUSH;
        if self.pushed_at.get(&index).is_some_and(|at| *at <= to) {
            return Ok(());
        }
        let service = view.or_relay(Service::Filter);
        let (sound, unsound): (Vec<_>, Vec<_>) = view
            .offering(service, &message.topic)
            .partition(|node| view.could_rely_on(*node, service, from, to));
        // Each topic is held by a whole pool of peers, of which it takes only one to work.
        let holders = if view.may_connect_to_all() { view.config.get_pool_size() } else { 1 };
        let is_owed = watch.called_at + TIME_TO_SUBSCRIBE <= from
            && !sound.is_empty()
            && unsound.len() < holders;
        ensure!(!is_owed, Recovery, "was not pushed {} despite {sound:?}", describe(message));
        Ok(())
    }

    /// On a link that is slow and otherwise sound, a stored message comes in about the time that
    /// all traffic needs on the wire. A backlog may use half of the link, and live messages, which
    /// each Filter peer pushes, a quarter.
    fn check_download(&self, view: View, watch: &Watch, index: usize) -> Verdict {
        let (ledger, message) = (&view.out.ledger, &view.out.ledger.messages[index]);
        let mut spells = view.out.weather.spells().iter().filter(|it| it.concerns(view.client));
        let (Some(spell), None) = (spells.next(), spells.next()) else { return Ok(()) };
        let (Some(Fault::Bandwidth(_, rate)), Some(&at)) =
            (spell.fault, watch.delivered.get(&index))
        else {
            return Ok(());
        };
        let Some(from) = ledger.relayed_at(index).map(|at| at.max(watch.called_at)) else {
            return Ok(());
        };
        let is_stored =
            |copy: &Copy| watch.is_owed(view, message, copy) && copy.stores().count() > 0;
        if at <= from + TIME_TO_COMPARE
            || !ledger.copies_of(index).any(is_stored)
            || view.config.get_relay()
            || self.watches.len() > 1
        {
            return Ok(());
        }
        let cost = |copy: &Copy| {
            let is_backlog = ledger.messages[copy.of].published_at < watch.called_at;
            (copy.data.len() + ENTRY_OVERHEAD) * if is_backlog { 2 } else { 4 }
        };
        let on_the_wire = secs(ledger.copies.iter().map(cost).sum::<usize>() as u64) / rate;
        ensure!(
            at <= from + TIME_TO_COMPARE + on_the_wire,
            Progress,
            "fetched {} only after {:?}, at {rate} bytes a second",
            describe(message),
            at - from
        );
        Ok(())
    }

    fn check_missing(&self, view: View, watch: &Watch, index: usize) -> Verdict {
        let (ledger, message) = (&view.out.ledger, &view.out.ledger.messages[index]);
        // With storage, a subscription goes on where an earlier one to its topic has ended.
        let mut earlier = self.ended.iter().filter(|it| it.topic == watch.topic);
        if watch.has_inherited_position && earlier.any(|it| it.delivered.contains_key(&index)) {
            return Ok(());
        }
        let is_reported = |causes: &dyn Fn(GapCause) -> bool| {
            watch.gaps.iter().filter(|gap| causes(gap.cause)).any(|gap| {
                ledger.copies_of(index).any(|copy| (gap.start..=gap.end).contains(&copy.stamp()))
            })
        };
        let was_on_offer = watch.listed.get(&index).is_some_and(|&(store, at)| {
            view.out.weather.troubles((view.client, store)).all(|spell| {
                spell.is_the_clients_own() || spell.to < at || at + TIME_TO_ASK < spell.from
            })
        });
        // Recovery has not ended while the client keeps away from every Store.
        let is_shunned = |node| {
            let mut troubles = view.out.weather.troubles((view.client, node));
            troubles.any(|spell| spell.excuses_until() > view.now())
        };
        let is_waiting = view.known.iter().copied().any(is_shunned)
            && view.offering(Service::Store, &message.topic).all(is_shunned);
        if (watch.pushed.contains(&index) || was_on_offer) && !is_waiting {
            ensure!(
                is_reported(&|_| true),
                NoLoss,
                "dropped {}, which had reached it",
                describe(message)
            );
        }
        // Only a full dedup table explains an overflow that Store cannot mend.
        let may_have_forgotten = ledger.messages.len() >= view.config.get_dedup_capacity() / 2;
        if is_reported(&|cause| cause != GapCause::Overflow || may_have_forgotten) {
            return Ok(());
        }
        for copy in ledger.copies_of(index).filter(|copy| watch.is_owed(view, message, copy)) {
            let holder = copy.stores().find(|node| {
                let removal = Some(Fault::Removed(view.client, *node));
                let mut spells = view.out.weather.spells().iter();
                view.known.contains(node)
                    && view.could_rely_on(*node, Service::Store, view.now(), view.now())
                    && !spells.any(|it| it.fault == removal && it.to >= message.published_at)
            });
            ensure!(
                holder.is_none() || self.has_looked_for(view, watch, message, copy),
                NoLoss,
                "never fetched {} from {holder:?}",
                describe(message)
            );
        }
        Ok(())
    }

    /// Whether the client has asked enough Stores, and one of them was never going to list it.
    fn has_looked_for(&self, view: View, watch: &Watch, message: &Message, copy: &Copy) -> bool {
        let mut asked = Vec::new();
        let mut at_hand =
            if watch.knew_it_was_away(view, copy) { STORES_ASKED } else { ROUTINE_STORES };
        let mut was_denied = false;
        for Listing { request, is_deceptive } in &self.listings {
            let (Body::Store(query), Some(node)) = (&request.body, NodeId::of(request.peer)) else {
                continue;
            };
            let range = query.time_start.unwrap_or(Timestamp::MIN)
                ..=query.time_end.unwrap_or(Timestamp::MAX);
            if range.contains(&copy.stamp())
                && query.pubsub_topic.as_ref() == Some(&message.topic)
                && (query.content_topics.is_empty()
                    || query.content_topics.contains(message.original.content_topic()))
            {
                was_denied |= *is_deceptive || copy.fate(node).stored_at.is_none();
                at_hand = at_hand.min(stores_at_hand(view, &message.topic, request.at));
                asked.extend((!asked.contains(&node)).then_some(node));
            }
        }
        was_denied && asked.len() >= at_hand
    }
}

impl Watch {
    /// Whether the copy was stored before the subscription began, or while the client was not on
    /// the network by its own doing.
    fn knew_it_was_away(&self, view: View, copy: &Copy) -> bool {
        let stored_at = copy.stores().filter_map(|store| copy.fate(store).stored_at).max();
        let Some(at) = stored_at.filter(|_| !view.had_a_wrong_clock()) else { return false };
        let absences = [Fault::Kill, Fault::Quit, Fault::Paused].map(|it| Some(it(view.client)));
        let published_at = view.out.ledger.messages[copy.of].published_at;
        at < self.first_called_at
            || view.out.weather.spells().iter().any(|spell| {
                absences.contains(&spell.fault)
                    && spell.from + LEAVING < published_at
                    && at < spell.to
            })
    }

    /// What the client's own short outage made it miss is not left to the next routine comparison.
    fn check_catching_up(&self, view: View, index: usize) -> Verdict {
        let (ledger, message) = (&view.out.ledger, &view.out.ledger.messages[index]);
        let Some((from, &at)) = ledger.relayed_at(index).zip(self.delivered.get(&index)) else {
            return Ok(());
        };
        let is_free = view.may_connect_to_all() && !view.config.get_fixed_identity();
        let Some(back) = back_online(view, from).filter(|_| is_free && self.called_at <= from)
        else {
            return Ok(());
        };
        let is_stored = |copy: &Copy| {
            let has_it =
                |node| copy.fate(node).stored_at.is_some_and(|at| at <= from + TIME_TO_PUSH);
            self.is_owed(view, message, copy)
                && view.offering(Service::Store, &message.topic).all(has_it)
        };
        ensure!(
            at <= back + TIME_TO_CATCH_UP || !ledger.copies_of(index).any(is_stored),
            Recovery,
            "fetched {} only {:?} after its outage",
            describe(message),
            at - back
        );
        Ok(())
    }
}

/// When the client's own outages from `from` on were over, if nothing else was wrong and they were
/// too short for long backoffs.
fn back_online(view: View, from: Duration) -> Option<Duration> {
    use Fault::*;
    let mut back = from;
    for spell in view.out.weather.spells() {
        let is_near = spell.from <= back + TIME_TO_CATCH_UP && from <= spell.recovered_by();
        match spell.fault {
            _ if !is_near || !spell.concerns(view.client) => {}
            Some(Reset(_) | HalfReset(_) | SilentBreak(_) | BlackHole(_) | Paused(_))
                if spell.to - spell.from <= LONGEST_RECOVERY =>
            {
                back = back.max(spell.to)
            }
            // A node's wait for a dead subscriber shows in when the message was stored.
            None if spell.concerns_everyone() => {}
            _ => return None,
        }
    }
    Some(back)
}

/// How many Stores the client could have asked if it wanted to at `at`. It has had the time to get
/// over their failures, and its own outage is no reason to do without one.
fn stores_at_hand(view: View, topic: &PubsubTopic, at: Duration) -> usize {
    let is_at_hand = |store: &NodeId| {
        view.out.weather.troubles((view.client, *store)).all(|spell| {
            let is_our_own = spell.is_the_clients_own() && !view.config.get_fixed_identity();
            let is_over = is_our_own && spell.to < at;
            is_over || !view.is_felt(spell, at, at + TIME_TO_ASK)
        })
    };
    let most = if view.may_connect_to_all() { usize::MAX } else { 1 };
    view.offering(Service::Store, topic).filter(is_at_hand).take(most).count()
}
