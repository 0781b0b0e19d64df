//! Whether a subscription's gap has a cause, and is no wider than that.

use std::time::Duration;

use waku_machine::proto::{Timestamp, WakuMessage};
use waku_machine::{Gap, GapCause, Service};

use super::{TIME_TO_ANCHOR, TIME_TO_PUSH, USEFUL_WINDOW, Watch};
use crate::env;
use crate::names::secs;
use crate::oracle::{Verdict, View, ensure};

/// How long before a fault a client may last have known that it was complete. That is the time
/// between two routine comparisons with the Stores, whose result is all that survives a restart.
const LAST_KNOWN_COMPLETE: Duration = secs(75);

impl Watch {
    pub(super) fn note_gap(&mut self, view: View, gap: &Gap) -> Verdict {
        let now = view.now();
        let margin = WakuMessage::STAMP_TOLERANCE + view.config.get_clock_skew() + TIME_TO_PUSH;
        match gap.cause {
            GapCause::NoStore => {
                let mut stores = view.offering(Service::Store, &gap.pubsub_topic);
                let store = stores.find(|node| view.could_rely_on(*node, Service::Store, now, now));
                ensure!(store.is_none(), NoGivingUp, "reported {gap:?} despite {store:?}");
            }
            GapCause::TooOld => {
                let is_old = gap.end <= view.latest_own_time() - self.recovery + margin;
                ensure!(is_old || self.recovery < USEFUL_WINDOW, NoGivingUp, "reported {gap:?}");
            }
            _ => {}
        }
        self.gaps.push(gap.clone());
        self.check_width(view, gap, margin)
    }

    /// A gap is in stamps, which may differ from the time of an event by `margin`.
    fn check_width(&self, view: View, gap: &Gap, margin: Duration) -> Verdict {
        if view.had_a_wrong_clock() {
            return Ok(());
        }
        // An overflow begins or ends at the stamp of a dropped message, which its sender chose.
        let is_of_a_message = |time| gap.cause == GapCause::Overflow && self.is_a_stamp(view, time);
        let late = gap.end.since(view.wall);
        ensure!(
            late <= margin || is_of_a_message(gap.end),
            NarrowGap,
            "reported {gap:?}, which ends {late:?} from now"
        );
        let earliest = match self.last_complete(view) {
            _ if self.has_inherited_position => return Ok(()),
            Some(time) => self.start.max(env::wall(time) - margin),
            None => self.start,
        };
        let early = earliest.since(gap.start);
        ensure!(
            early.is_zero() || is_of_a_message(gap.start),
            NarrowGap,
            "reported {gap:?}, from {early:?} before its cause"
        );
        Ok(())
    }

    /// Whether a message on this topic has about this stamp.
    fn is_a_stamp(&self, view: View, time: Timestamp) -> bool {
        let ledger = &view.out.ledger;
        let mut copies = ledger.copies.iter().filter(|it| self.matches(&ledger.messages[it.of]));
        copies.any(|copy| copy.stamp().since(time).max(time.since(copy.stamp())) < secs(1))
    }

    /// The latest time at which the client must have known that it had missed nothing, because
    /// nothing had been wrong until some time after it.
    fn last_complete(&self, view: View) -> Option<Duration> {
        view.offering(view.or_relay(Service::Filter), &self.topic.0).next()?;
        let spells = view.out.weather.spells().iter().filter(|spell| spell.concerns(view.client));
        let is_calm_until = |end: &Duration| {
            let time = end.saturating_sub(LAST_KNOWN_COMPLETE);
            let is_felt = |spell| view.is_felt(spell, time, *end - Duration::from_nanos(1));
            self.first_called_at + TIME_TO_ANCHOR <= time && !spells.clone().any(is_felt)
        };
        let ends = spells.clone().map(|spell| spell.from).chain([view.now()]);
        ends.filter(is_calm_until).max().map(|end| end - LAST_KNOWN_COMPLETE)
    }
}
