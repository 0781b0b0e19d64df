//! Checks, at the end of a run, that there is a good reason for each message that a subscription has
//! never delivered.

use std::collections::BTreeSet;
use std::time::Duration;

use waku_machine::proto::PubsubTopic;
use waku_machine::{Gap, GapCause, Service};

use super::Subscriptions;
use super::topic::{Listed, SubscribedTopic};
use crate::fault::Fault;
use crate::ledger::{MessageCopy, MessageRecord};
use crate::names::{NodeId, secs};
use crate::oracle::{CheckResult, STORES_ASKED, View, ensure};

/// How long a client goes on waiting for a Store that it wants to ask.
const TIME_TO_ASK: Duration = secs(60);
/// How long a client that quits may still be connected.
const TIME_TO_LEAVE: Duration = secs(5);
/// How many Stores a client asks when it has no reason to think that it has missed anything.
const ROUTINE_STORES_ASKED: usize = 2;

impl Subscriptions {
    /// Checks a message that `topic` has never delivered.
    pub(super) fn check_missing(
        &self,
        view: View,
        topic: &SubscribedTopic,
        message: &MessageRecord,
    ) -> CheckResult {
        // Exception: this setting tells the client to lose messages on purpose.
        if view.config.get_drop_rate() != 0.0 {
            return Ok(());
        }
        // Exception: with storage, a subscription goes on where an earlier one to its topic has ended.
        if topic.has_inherited_position && self.has_ended_subscription_delivered(topic, message) {
            return Ok(());
        }
        check_not_dropped(view, topic, message)?;
        self.check_not_fetchable(view, topic, message)
    }

    fn has_ended_subscription_delivered(
        &self,
        topic: &SubscribedTopic,
        message: &MessageRecord,
    ) -> bool {
        let mut same_topic = self.ended.iter().filter(|ended| ended.pair == topic.pair);
        same_topic.any(|ended| ended.delivered.contains_key(&message.index))
    }

    /// A missing message must not lie in a Store from which the client should have fetched it.
    fn check_not_fetchable(
        &self,
        view: View,
        topic: &SubscribedTopic,
        message: &MessageRecord,
    ) -> CheckResult {
        // A reported gap explains the loss. But what has overflowed can be fetched again, so an overflow
        // explains it only if the dedup table may have been too full for that.
        let may_dedup_be_full =
            view.ledger().messages().len() >= view.config.get_dedup_capacity() / 2;
        let mut gaps = gaps_around(view, topic, message);
        if gaps.any(|gap| gap.cause != GapCause::Overflow || may_dedup_be_full) {
            return Ok(());
        }
        for copy in view.ledger().copies_of(message).filter(|copy| topic.must_recover(view, copy)) {
            let store = copy.stores().find(|store| could_fetch_from(view, *store, message));
            ensure!(
                store.is_none() || self.has_asked_enough_stores(view, topic, copy),
                NoLoss,
                "never fetched {} from {store:?}",
                message.describe()
            );
        }
        Ok(())
    }

    /// Exception: the client does not promise to ask every Store. It has done its part if it has asked as
    /// many as it promises for the time of `copy`, and at least one of those may have left the copy out.
    /// If all of them listed the copy, it has no excuse.
    fn has_asked_enough_stores(
        &self,
        view: View,
        topic: &SubscribedTopic,
        copy: &MessageCopy,
    ) -> bool {
        let message = view.ledger().message_of(copy);
        let mut required =
            if knew_of_absence(view, topic, copy) { STORES_ASKED } else { ROUTINE_STORES_ASKED };
        let mut asked = BTreeSet::new();
        let mut may_have_been_left_out = false;
        for listing in self.listings.iter().filter(|listing| listing.covers(message, copy)) {
            asked.insert(listing.store);
            may_have_been_left_out |= listing.may_have_left_out(copy);
            // Exception: it need not ask more Stores than were available at any time when it asked.
            let available = available_stores(view, &message.pubsub_topic, listing.asked_at());
            required = required.min(available);
        }
        may_have_been_left_out && asked.len() >= required
    }
}

/// A message that was pushed to the client, or that a Store has listed to it, must lie within a reported
/// gap if it is missing.
fn check_not_dropped(view: View, topic: &SubscribedTopic, message: &MessageRecord) -> CheckResult {
    let was_pushed = topic.pushed.contains(&message.index);
    // Exception: a survey does not tell the client which of its messages are wanted. Only the comparison
    // after it does, and the Store may fail before that.
    let is_offer = |listed: &Listed| listed.is_from_comparison || went_on_answering(view, *listed);
    let was_offered = topic.listed.get(&message.index).is_some_and(is_offer);
    if !was_pushed && !was_offered {
        return Ok(());
    }
    // Exception: recovery has not ended while the client rightly stays away from every Store.
    if is_backing_off_from_every_store(view, &message.pubsub_topic) {
        return Ok(());
    }
    let is_reported = gaps_around(view, topic, message).next().is_some();
    ensure!(is_reported, NoLoss, "dropped {}, which had reached it", message.describe());
    Ok(())
}

/// The reported gaps that include the timestamp of any copy of `message`.
fn gaps_around<'a>(
    view: View,
    topic: &'a SubscribedTopic,
    message: &MessageRecord,
) -> impl Iterator<Item = &'a Gap> {
    topic.gaps.iter().filter(move |gap| {
        let mut copies = view.ledger().copies_of(message);
        copies.any(|copy| (gap.start..=gap.end).contains(&copy.timestamp()))
    })
}

/// Whether the Store that has listed a message had no noticeable fault for [`TIME_TO_ASK`] after that.
/// The client's own faults do not count, since it must try again after those.
fn went_on_answering(view: View, listed: Listed) -> bool {
    view.noticeable_periods(listed.store).all(|period| {
        let ended_before = period.to < listed.asked_at;
        let began_long_after = listed.asked_at + TIME_TO_ASK < period.from;
        period.is_client_only() || ended_before || began_long_after
    })
}

/// Whether the client may still be staying away from all Stores of `topic`. If the topic has no Store,
/// it is enough that it may be staying away from some node.
fn is_backing_off_from_every_store(view: View, topic: &PubsubTopic) -> bool {
    let is_backing_off = |node: NodeId| {
        view.noticeable_periods(node).any(|period| period.backoff_end() > view.now())
    };
    view.known_nodes.iter().copied().any(is_backing_off)
        && view.nodes_offering(Service::Store, topic).all(is_backing_off)
}

/// Exception: a Store does not count if the client does not know it, if it is not sound now, or if the
/// application has had it removed at any time since the message was published.
fn could_fetch_from(view: View, store: NodeId, message: &MessageRecord) -> bool {
    let mut removals = view.fault_history().periods_of(Fault::Removed(view.client, store));
    let was_removed = removals.any(|period| period.to >= message.published_at);
    view.known_nodes.contains(&store) && view.is_sound_now(store, Service::Store) && !was_removed
}

/// Whether the client knew that it had not been listening when `copy` was stored. Either it had not
/// subscribed yet, or it had been killed, had quit or was paused.
///
/// Exception: a client whose clock has been wrong is not expected to know.
fn knew_of_absence(view: View, topic: &SubscribedTopic, copy: &MessageCopy) -> bool {
    if view.has_had_wrong_clock() {
        return false;
    }
    let Some(stored_at) = copy.stores().filter_map(|store| copy.stored_at(store)).max() else {
        return false;
    };
    let published_at = view.ledger().message_of(copy).published_at;
    let was_away = view.fault_periods().any(|period| {
        let is_absence =
            matches!(period.fault(), Some(Fault::Kill(_) | Fault::Quit(_) | Fault::Paused(_)));
        is_absence && period.from + TIME_TO_LEAVE < published_at && stored_at < period.to
    });
    stored_at < topic.first_subscribed_at || was_away
}

/// How many Stores the client could have asked, if it wanted to at time `at`.
///
/// A Store is not available while the client may still be recovering from that Store's faults. The
/// client's own outage, once it is over, is no reason to do without a Store, unless its identity is fixed.
fn available_stores(view: View, topic: &PubsubTopic, at: Duration) -> usize {
    let is_available = |store: &NodeId| {
        view.noticeable_periods(*store).all(|period| {
            let is_own_past_outage =
                period.is_client_only() && period.to < at && !view.config.get_fixed_identity();
            is_own_past_outage || !view.may_affect(period, at, at + TIME_TO_ASK)
        })
    };
    let available = view.nodes_offering(Service::Store, topic).filter(is_available).count();
    // Exception: with too few connections for all its nodes, the client need ask only one Store.
    if view.may_connect_to_all() { available } else { available.min(1) }
}
