//! Checks that a gap which a subscription reports has the cause that it names, and is no wider than that
//! cause makes it.

use std::time::Duration;

use waku_machine::proto::{Timestamp, WakuMessage};
use waku_machine::{Gap, GapCause, Service};

use super::TIME_TO_PUSH;
use super::topic::{SubscribedTopic, TIME_TO_GET_BASELINE};
use crate::env;
use crate::fault::Fault;
use crate::names::secs;
use crate::oracle::{CheckResult, View, ensure};

/// How long before a fault a client may last have known that it had missed nothing. That is the time
/// between two routine comparisons with the Stores, whose result is all that survives a restart.
const LONGEST_COMPARISON_INTERVAL: Duration = secs(75);

fn longest_comparison_interval(view: View) -> Duration {
    LONGEST_COMPARISON_INTERVAL + view.upkeep_delay(Duration::ZERO, view.now())
}

/// `has_withheld_message` says whether a Store may have listed a message and not handed it over.
pub(super) fn check(
    view: View,
    topic: &SubscribedTopic,
    gap: &Gap,
    has_withheld_message: bool,
) -> CheckResult {
    // Exception: a sound Store is of no help with a message that only another Store has.
    let is_for_listing = gap.cause == GapCause::NoStore && has_withheld_message;
    if !is_for_listing {
        check_cause(view, topic, gap)?;
    }
    // Exception: a client whose clock has been wrong cannot place a gap exactly.
    if view.has_had_wrong_clock() {
        return Ok(());
    }
    check_end(view, topic, gap)?;
    check_start(view, topic, gap, is_for_listing)
}

/// A gap is a range of timestamps. A message's timestamp may differ by this much from the time at which
/// it reaches the client.
fn margin(view: View) -> Duration {
    WakuMessage::STAMP_TOLERANCE + view.config.get_clock_skew() + TIME_TO_PUSH
}

fn check_cause(view: View, topic: &SubscribedTopic, gap: &Gap) -> CheckResult {
    match gap.cause {
        // No Store may be sound.
        GapCause::NoStore => {
            let mut stores = view.nodes_offering(Service::Store, &gap.pubsub_topic);
            let since = earliest_report(view);
            let store =
                stores.find(|store| view.is_sound(*store, Service::Store, since, view.now()));
            ensure!(store.is_none(), NoGivingUp, "reported {gap:?} despite {store:?}");
        }
        // The gap must lie before the recovery window.
        GapCause::TooOld if topic.has_useful_recovery_window() => {
            let window_start = view.latest_believed_time() - topic.recovery_window;
            ensure!(gap.end <= window_start + margin(view), NoGivingUp, "reported {gap:?}");
        }
        _ => {}
    }
    Ok(())
}

/// The earliest time at which the client may have reported a gap that the application reads now. That is
/// now, unless the application has only just gone back to reading.
pub(super) fn earliest_report(view: View) -> Duration {
    let pauses = view.fault_history().periods_of(Fault::SlowConsumer(view.client));
    let just_ended = pauses.filter(|pause| pause.to >= view.now());
    just_ended.map(|pause| pause.from).min().unwrap_or(view.now())
}

/// A gap must not end in the future.
fn check_end(view: View, topic: &SubscribedTopic, gap: &Gap) -> CheckResult {
    let ahead = gap.end.since(view.wall);
    ensure!(
        ahead <= margin(view) || is_overflow_at_a_message(view, topic, gap, gap.end),
        NarrowGap,
        "reported {gap:?}, which ends {ahead:?} from now"
    );
    Ok(())
}

/// A gap must not start before the subscription does, nor before the client last knew that it had
/// missed nothing.
fn check_start(
    view: View,
    topic: &SubscribedTopic,
    gap: &Gap,
    is_for_listing: bool,
) -> CheckResult {
    // Exception: the position of an earlier subscription can be of any age.
    if topic.has_inherited_position {
        return Ok(());
    }
    let earliest = match last_known_complete(view, topic) {
        // Exception: a client cannot tell that its clock is not ahead of what the Stores have shown. So
        // what it gives up may have any timestamp from then on, or from the subscription's start. A
        // comparison starts there too, and so may a message that it lists.
        Some(time) if gap.cause == GapCause::TooOld || is_for_listing => {
            let shown = time_shown_by_stores(view, topic, time).unwrap_or(topic.start);
            topic.start.max(shown.min(env::wall(time)) - margin(view))
        }
        Some(time) => topic.start.max(env::wall(time) - margin(view)),
        None => topic.start,
    };
    let too_early_by = earliest.since(gap.start);
    ensure!(
        too_early_by.is_zero() || is_overflow_at_a_message(view, topic, gap, gap.start),
        NarrowGap,
        "reported {gap:?}, from {too_early_by:?} before its cause"
    );
    Ok(())
}

/// The time that the topic's newest stored message proves the network to have reached by `time`.
///
/// A Store takes a timestamp that is 20 s ahead of its clock. The client can add the time since its next
/// comparison listed the message, unless a fault has delayed that or made it lose count.
fn time_shown_by_stores(view: View, topic: &SubscribedTopic, time: Duration) -> Option<Timestamp> {
    let ledger = view.ledger();
    let copies = ledger.copies().iter().filter(|copy| topic.matches(ledger.message_of(copy)));
    let stored = copies.filter_map(|copy| {
        let stored_at = copy.stores().filter_map(|node| copy.stored_at(node)).max()?;
        (stored_at <= time).then_some((copy.timestamp(), stored_at))
    });
    let (newest, stored_at) = stored.max()?;

    let listed_by = stored_at.max(topic.first_subscribed_at) + longest_comparison_interval(view);
    let is_disturbed = view.fault_periods().any(|it| view.may_affect(it, stored_at, time));
    let counted = if is_disturbed { Duration::ZERO } else { time.saturating_sub(listed_by) };
    Some(newest - WakuMessage::STAMP_TOLERANCE + counted)
}

/// Whether the gap is an overflow, and its `edge` is within a second of some message on the topic.
///
/// Exception: an overflow starts and ends at the timestamps of dropped messages, which their senders chose.
fn is_overflow_at_a_message(
    view: View,
    topic: &SubscribedTopic,
    gap: &Gap,
    edge: Timestamp,
) -> bool {
    let ledger = view.ledger();
    let mut copies = ledger.copies().iter().filter(|copy| topic.matches(ledger.message_of(copy)));
    let distance = |timestamp: Timestamp| timestamp.since(edge).max(edge.since(timestamp));
    gap.cause == GapCause::Overflow && copies.any(|copy| distance(copy.timestamp()) < secs(1))
}

/// The latest time up to which the client must have known that it had missed nothing. That is the start
/// of the latest stretch of [`LONGEST_COMPARISON_INTERVAL`] in which no fault affected it.
///
/// Exception: there is no such time for a topic that no node delivers live.
fn last_known_complete(view: View, topic: &SubscribedTopic) -> Option<Duration> {
    if !view.can_receive_live(&topic.pair.pubsub) {
        return None;
    }
    // The latest such stretch ends either when a fault begins or now.
    let ends = view.fault_periods().map(|period| period.from).chain([view.now()]);
    let starts = ends.filter_map(|end| {
        let start = end.checked_sub(longest_comparison_interval(view))?;
        let just_before_end = end - Duration::from_nanos(1);
        let has_baseline = topic.first_subscribed_at + TIME_TO_GET_BASELINE <= start;
        let is_affected =
            view.fault_periods().any(|it| view.may_affect(it, start, just_before_end));
        (has_baseline && !is_affected).then_some(start)
    });
    starts.max()
}
