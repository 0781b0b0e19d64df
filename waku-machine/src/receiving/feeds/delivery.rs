//! Decides what reaches the application: each message once, and a gap for those that cannot.

use core::time::Duration;

use waku_proto::Timestamp;

use super::inbox::{Acknowledgement, Receipt};
use super::overflow::{self, Overflowed};
use super::{Feed, Feeds, Subscription};
use crate::config::MILLION;
use crate::context::Context;
use crate::ids::{FeedId, SubscriptionId};
use crate::item::{Gap, GapCause, Item, Received};
use crate::notification::{Notification, Warning};
use crate::receiving::arrival::Arrival;
use crate::receiving::changes::Recipient;
use crate::receiving::time_range::TimeRange;

/// The warning that messages are dropped on purpose is repeated after so many of them, which keeps
/// it in sight without flooding the application.
const DROPS_PER_WARNING: u64 = 100;

impl Feeds {
    /// Queues a message for one feed, and returns true if it was new there. A live message that
    /// finds the subscription full is left for recovery. A stored one is always taken, since its
    /// task has looked for room before it asked.
    pub(in crate::receiving) fn deliver(
        &mut self,
        cx: &mut Context,
        id: FeedId,
        arrival: Arrival,
    ) -> bool {
        let Some(feed) = self.feeds.get_mut(&id) else { return false };
        let Some(subscription) = feed.subscription.and_then(|id| self.subscriptions.get_mut(&id))
        else {
            return false;
        };

        let received = &arrival.received;
        let shows_own = cx.config.own_messages || subscription.interest.needs_own_messages;
        let is_hidden = received.ours && !shows_own;
        let is_full = !received.recovered && !subscription.inbox.has_room_for_live(&cx.config);
        if is_full && !is_hidden && feed.seen.get(&received.hash).is_none() {
            cx.stats.overflows += 1;
            if feed.can_fetch_later(cx, &arrival) {
                self.leave_for_recovery(cx, id, &arrival);
            } else {
                self.report_gap(cx, id, TimeRange::at(arrival.timestamp), GapCause::Overflow);
            }
            return false;
        }
        self.overflow.remove(&overflow::Key::new(id, &arrival));

        let seen_at = seen_at(cx, &arrival);
        let is_new = self.budget.remember(&mut feed.seen, &arrival, seen_at);
        if is_new {
            feed.last_message_at = Some(cx.now.mono);
            self.affected_tasks.extend(feed.coverage.tasks());
            let receipt =
                Receipt { feed: id, wire_hash: arrival.wire_hash, hash: received.hash, seen_at };
            if is_hidden || is_dropped_on_purpose(cx, &mut self.dropped_on_purpose) {
                self.records.save_hashes(cx, &feed.seen, receipt);
            } else {
                subscription.queue_message(cx, receipt, arrival.received);
            }
        } else {
            cx.stats.duplicates += 1;
        }

        // Evicting from the feed at hand saves the search for one, but a fetch needs its hashes.
        if self.budget.is_exceeded_by(&cx.config, &feed.seen) && feed.coverage.is_idle() {
            self.evict_oldest(cx, id);
        }
        self.limit_memory(cx);
        is_new
    }

    /// Offers a message from a Store to the feeds of the task that has read it. Returns true if it
    /// was new to any of them.
    pub(in crate::receiving) fn deliver_stored(
        &mut self,
        cx: &mut Context,
        arrival: &Arrival,
        recipients: impl Iterator<Item = Recipient>,
    ) -> bool {
        let mut is_new = false;
        for Recipient { feed: id, is_in_scope } in recipients {
            let Some(feed) = self.get_mut(id) else { continue };
            feed.seen.handle_stored(arrival.timestamp);
            // The floor is read only now, since the line above and each delivery can raise it.
            if !is_in_scope || arrival.timestamp <= feed.dedup_floor() {
                continue;
            }
            if feed.may_have_forgotten_original(arrival) {
                self.pass_over_copy(cx, id, arrival);
            } else {
                is_new |= self.deliver(cx, id, arrival.clone());
            }
        }
        is_new
    }

    /// Reports a gap in place of a stored copy that may be a repeat. Its own hash is remembered, so
    /// that it is neither fetched nor reported again.
    fn pass_over_copy(&mut self, cx: &mut Context, id: FeedId, arrival: &Arrival) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let seen_at = seen_at(cx, arrival);
        if self.budget.insert(&mut feed.seen, arrival.wire_hash, arrival.timestamp, seen_at) {
            self.affected_tasks.extend(feed.coverage.tasks());
            self.overflow.remove(&overflow::Key::new(id, arrival));
            self.report_gap(cx, id, TimeRange::at(arrival.timestamp), GapCause::Overflow);
            self.limit_memory(cx);
        }
    }

    /// Has a live message that found its subscription full fetched from a Store later.
    fn leave_for_recovery(&mut self, cx: &mut Context, id: FeedId, arrival: &Arrival) {
        let now = cx.now.wall;
        // A node may store a message as late as a margin after pushing it.
        let stored_by = arrival.timestamp.max(now) + cx.config.timestamp_margin();
        let message = Overflowed { timestamp: arrival.timestamp, stored_by };
        let is_noted = self.overflow.insert(&cx.config, overflow::Key::new(id, arrival), message);
        // Without a note we could not tell later whether it has come, so it is reported now.
        if !is_noted {
            self.report_gap(cx, id, TimeRange::at(arrival.timestamp), GapCause::Overflow);
        }
        self.suspect_gap(cx, id, now);
    }

    /// Tells the application that messages in `range` may be missing, unless it has just been told.
    pub(super) fn report_gap(
        &mut self,
        cx: &mut Context,
        id: FeedId,
        range: TimeRange,
        cause: GapCause,
    ) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(subscription) = feed.subscription.and_then(|id| self.subscriptions.get_mut(&id))
        else {
            return;
        };

        // Of a gap that starts within the last one, only the part beyond that is new.
        let mut unreported = range;
        let mut whole = range;
        if let Some(last) = feed.last_gap.filter(|last| last.contains(range.start)) {
            unreported.start = last.end + Duration::from_nanos(1);
            whole.start = last.start;
        }
        if unreported.is_empty() {
            return;
        }
        feed.last_gap = Some(whole);

        let (pubsub_topic, content_topic) = feed.topic.clone();
        let TimeRange { start, end } = unreported;
        subscription.queue_gap(cx, id, Gap { pubsub_topic, content_topic, start, end, cause });
    }

    /// Takes the next item of a subscription.
    pub(in crate::receiving) fn pop(&mut self, cx: &Context, id: SubscriptionId) -> Option<Item> {
        let acknowledgement =
            if cx.has_storage { Acknowledgement::Awaited } else { Acknowledgement::NotNeeded };
        self.subscriptions.get_mut(&id)?.inbox.pop(acknowledgement)
    }
}

impl Feed {
    /// Whether this is a re-timestamped copy of a message that may have been delivered under its
    /// first timestamp, and forgotten since.
    fn may_have_forgotten_original(&self, arrival: &Arrival) -> bool {
        let first_hash = &arrival.received.hash;
        arrival.wire_hash != *first_hash
            && self.seen.get(first_hash).is_none()
            && self.seen.may_have_forgotten(arrival.first_timestamp)
    }

    /// Whether Stores keep this live message, and the fetch for a gap from now on would find it.
    fn can_fetch_later(&self, cx: &Context, arrival: &Arrival) -> bool {
        let now = cx.now.wall;
        let margin = cx.config.timestamp_margin();
        let fetched =
            TimeRange { start: (now - margin).max(self.coverage.start()), end: now + margin };
        self.coverage.wants_recovery()
            && !arrival.received.message.is_ephemeral()
            && fetched.contains(arrival.timestamp)
    }
}

impl Subscription {
    fn queue_message(&mut self, cx: &mut Context, receipt: Receipt, received: Received) {
        if received.recovered {
            cx.stats.received_recovered += 1;
        } else {
            cx.stats.received_live += 1;
        }
        self.announce_first_item(cx);
        self.inbox.push_message(receipt, received);
    }

    fn queue_gap(&mut self, cx: &mut Context, feed: FeedId, gap: Gap) {
        cx.stats.gaps_reported += 1;
        self.announce_first_item(cx);
        self.inbox.push_gap(feed, gap);
    }

    /// Tells the application to read, if the item that is about to be queued is the only one.
    fn announce_first_item(&self, cx: &mut Context) {
        if self.inbox.is_empty() {
            cx.notifications.push_once(Notification::Readable(self.id));
        }
    }
}

/// When a message counts as having been seen, which decides when its hash is forgotten. A live one
/// is remembered for as long as any other, however old its timestamp. And no timestamp in the far
/// future keeps a hash for longer.
fn seen_at(cx: &Context, arrival: &Arrival) -> Timestamp {
    let now = cx.now.wall;
    let time =
        if arrival.received.recovered { arrival.timestamp } else { arrival.timestamp.max(now) };
    time.min(now + cx.config.timestamp_margin())
}

/// Decides at random whether a new message is discarded, as [`Config::drop_rate`] asks.
///
/// [`Config::drop_rate`]: crate::Config::drop_rate
fn is_dropped_on_purpose(cx: &mut Context, dropped_so_far: &mut u64) -> bool {
    let share = cx.config.drops_per_million;
    if share == 0 || cx.rng.u32(..MILLION) >= share {
        return false;
    }
    cx.stats.dropped_on_purpose += 1;
    *dropped_so_far += 1;
    let count = *dropped_so_far;
    if count == 1 || count.is_multiple_of(DROPS_PER_WARNING) {
        cx.notify(Notification::Warning(Warning::DroppingOnPurpose { count }));
    }
    true
}
