//! Keeps the feeds' positions true when the wall clock jumps.

use core::time::Duration;

use waku_proto::{Timestamp, WakuMessage};

use super::Feeds;
use crate::clock::Offset;
use crate::context::Context;
use crate::receiving::coverage::SetBack;

/// A subscription that is younger than this is read again from its start, if our clock turns out to
/// have been ahead when it began. It may have taken new messages for old ones.
const MAX_AGE_TO_READ_AGAIN: Duration = Duration::from_secs(3600);

impl Feeds {
    /// The device has slept or its clock was set, so every feed may have missed messages after
    /// `since`. `set_back` is how far the clock has gone backwards, if it has.
    pub(in crate::receiving) fn handle_sleep(
        &mut self,
        cx: &mut Context,
        since: Timestamp,
        set_back: Duration,
    ) {
        self.clock_steady_since = cx.now.mono;
        for id in self.all_ids() {
            self.suspect_gap(cx, id, since);
        }
        self.handle_set_back(cx, set_back, SetBack::Certain);
    }

    /// Our clock was found to be wrong, and the time that we go by has moved by `step`.
    pub(in crate::receiving) fn handle_correction(&mut self, cx: &mut Context, step: Offset) {
        self.clock_steady_since = cx.now.mono;
        for id in self.all_ids() {
            if let Some(feed) = self.get_mut(id) {
                feed.coverage.handle_put_forward(step.forward());
            }
        }
        let is_certain = step.size() > WakuMessage::STAMP_TOLERANCE;
        let kind = if is_certain { SetBack::Certain } else { SetBack::Precaution };
        self.handle_set_back(cx, step.back(), kind);
    }

    /// Moves our readings of the clock back by `jump`, as the clock itself has moved.
    fn handle_set_back(&mut self, cx: &mut Context, jump: Duration, kind: SetBack) {
        if jump.is_zero() {
            return;
        }
        self.overflow.handle_set_back(jump);
        for id in self.all_ids() {
            let Some(feed) = self.get_mut(id) else { continue };
            let age_if_started_late = feed.coverage.handle_set_back(cx.now, jump, kind);
            if age_if_started_late.is_some_and(|age| age < MAX_AGE_TO_READ_AGAIN) {
                let start = feed.coverage.start();
                if let Some(baseline) = &mut feed.baseline {
                    baseline.before = baseline.before.min(start);
                }
                self.suspect_gap(cx, id, start);
            }
            // Otherwise storage would keep a position in the future until the next fetch.
            self.handle_position_moved(cx, id);
        }
    }
}
