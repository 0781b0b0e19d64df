//! Decides when our clock is compared with the Stores, and what is done if it is wrong.

mod estimate;

use core::time::Duration;

use waku_proto::{PubsubTopic, WakuMessage};

use self::estimate::{Estimate, Sample, Verdict};
use crate::capacity::Waiting;
use crate::clock::{Offset, Suspicion};
use crate::context::Context;
use crate::dedup::Dedup;
use crate::latency::millis;
use crate::notification::{Notification, Warning};
use crate::peers::Peers;
use crate::request::{Purpose, Reply};
use crate::stats::Stats;
use crate::survey::{Finding, Survey};
use crate::time::Instant;
use crate::wake::{Deadline, Timed, TimeoutReason};

/// The time between two questions. The estimate is uncertain by half of it.
const ROUND_INTERVAL: Duration = Duration::from_secs(4);
/// How many rounds wait for a new message on the shard.
const MAX_ROUNDS: u32 = 8;
/// Anyone can publish an odd stamp, so that starts a check no more often than this.
const AFTER_ODD_STAMP: Duration = Duration::from_secs(600);
/// The same while Stores refuse our own stamps.
const AFTER_REFUSAL: Duration = Duration::from_secs(15);
/// With our own stamps refused, an offset of this size is the likely cause.
const TOLERANCE_WHEN_REFUSED: Duration = Duration::from_secs(15);
/// One late sender can fake an offset of that size. A step of 9 s mends a real one, and does no harm
/// if it is false.
const CAUTIOUS_STEP_NANOS: i64 = 9_000_000_000;
/// Senders can shift the estimate by 20 s. From this offset on, a correction is a gain all the same.
const SURELY_HARMFUL: Duration = Duration::from_secs(40);

#[derive(Debug, Default)]
enum Stage {
    #[default]
    Idle,
    Asking(Survey),
    BetweenRounds {
        until: Instant,
    },
}

#[derive(Debug, Default)]
pub(crate) struct ClockCheck {
    stage: Stage,
    /// Why the present or last check was made.
    reason: Option<Suspicion>,
    rounds_left: u32,
    /// Names the present round.
    round: u64,
    last_ended: Option<Instant>,
    estimate: Estimate,
    /// An offset that is proved, but that is too small to be corrected on that evidence.
    uncorrected: Offset,
    /// The offset that the application was last warned of.
    reported: Offset,
    /// The device's clock has jumped since the last correction, which may no longer fit.
    is_correction_stale: bool,
    /// When the present round must next be driven.
    wake_at: Option<Instant>,
}

impl ClockCheck {
    /// The wall clock has jumped, so what was measured with it no longer holds.
    pub(crate) fn handle_jump(&mut self) {
        *self = Self {
            round: self.round + 1,
            reported: self.reported,
            is_correction_stale: true,
            ..Self::default()
        };
    }

    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        round: u64,
        reply: &Reply,
    ) {
        if let Stage::Asking(survey) = &mut self.stage
            && round == self.round
        {
            survey.handle_reply(cx, peers, reply);
        }
    }

    /// Does what is due. Returns by how much it has moved the client's time, if it has.
    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers, own: &Dedup) -> Option<Offset> {
        let now = cx.now.mono;
        if !cx.restrictions.allow_background_fetches() {
            self.stage = Stage::Idle;
        }
        if let Stage::BetweenRounds { until } = self.stage {
            if now < until {
                return None;
            }
            self.round += 1;
            self.stage = Stage::Asking(Survey::of_the_newest(now, self.shard()?.clone()));
        }
        let Stage::Asking(survey) = &mut self.stage else { return None };
        let mut waiting = Waiting::default();
        if !survey.drive(cx, peers, &Purpose::ClockCheck(self.round), &mut waiting) {
            self.wake_at = waiting.deadline();
            return None;
        }
        let by_our_clock = |instant: Instant| cx.now.wall - now.since(instant);
        // Our own messages say nothing of the senders' time, least of all those that were sent again.
        let is_ours =
            |finding: &Finding| finding.first_hash.is_some_and(|it| own.get(&it).is_some());
        for finding in survey.findings().filter(|finding| !is_ours(finding)) {
            let (asked_at, answered_at) =
                (by_our_clock(finding.asked_at), by_our_clock(finding.answered_at));
            self.estimate
                .add(finding.store, Sample { asked_at, answered_at, newest: finding.newest });
        }
        let quorum = survey.findings().count().clamp(1, 2);
        self.conclude_round(cx, quorum)
    }

    pub(crate) fn measure(&self, cx: &Context, stats: &mut Stats) {
        let offset = cx.clock.correction().plus(self.uncorrected);
        stats.clock_ahead_ms = millis(offset.back());
        stats.clock_behind_ms = millis(offset.forward());
    }

    fn shard(&self) -> Option<&PubsubTopic> {
        self.reason.as_ref().map(|reason| &reason.shard)
    }

    /// Starts a check, unless one is under way or has just ended.
    pub(crate) fn handle_suspicion(&mut self, now: Instant, suspicion: Suspicion) {
        if !matches!(self.stage, Stage::Idle) {
            if let Some(reason) = &mut self.reason {
                reason.are_stamps_refused |= suspicion.are_stamps_refused;
            }
            return;
        }
        let pause = if suspicion.are_stamps_refused { AFTER_REFUSAL } else { AFTER_ODD_STAMP };
        if self.last_ended.is_some_and(|ended| now < ended + pause) {
            return;
        }
        // Answers are compared with earlier ones only within one shard.
        if self.shard() != Some(&suspicion.shard) {
            self.estimate = Estimate::default();
        }
        self.reason = Some(suspicion);
        self.rounds_left = MAX_ROUNDS;
        self.stage = Stage::BetweenRounds { until: now };
    }

    fn conclude_round(&mut self, cx: &mut Context, quorum: usize) -> Option<Offset> {
        let now = cx.now.mono;
        let is_refused = self.reason.as_ref().is_some_and(|reason| reason.are_stamps_refused);
        let tolerance =
            if is_refused { TOLERANCE_WHEN_REFUSED } else { WakuMessage::STAMP_TOLERANCE };
        let verdict = self.estimate.verdict(quorum, tolerance);
        self.rounds_left -= 1;
        if verdict == Verdict::Unknown && self.rounds_left > 0 {
            self.stage = Stage::BetweenRounds { until: now + ROUND_INTERVAL };
            return None;
        }
        self.stage = Stage::Idle;
        self.last_ended = Some(now);
        if verdict != Verdict::Unknown {
            self.estimate = Estimate::default();
            self.uncorrected = Offset::default();
        }
        let Verdict::Wrong { offset, at_least } = verdict else {
            return self.drop_stale_correction(cx, verdict == Verdict::Unknown && is_refused);
        };
        if at_least <= WakuMessage::STAMP_TOLERANCE {
            let step = Offset(offset.0.signum() * CAUTIOUS_STEP_NANOS);
            return Some(self.correct(cx, step));
        }
        let total = cx.clock.correction().plus(offset);
        self.warn(cx, total);
        if !is_refused && at_least <= SURELY_HARMFUL {
            self.uncorrected = offset;
            return None;
        }
        Some(self.correct(cx, offset))
    }

    /// A quiet shard cannot show that our time is ahead. If Stores refuse stamps whose correction is
    /// from before a jump, the device's own clock is the better bet, unless they have disproved it.
    fn drop_stale_correction(&mut self, cx: &mut Context, is_useless: bool) -> Option<Offset> {
        let device = cx.clock.device().wall;
        let is_disproved =
            cx.clock.lower_bound(cx.clock.moment()).is_some_and(|time| device < time);
        let step = Offset::between(cx.now.wall, device);
        let drops =
            is_useless && self.is_correction_stale && !is_disproved && !step.size().is_zero();
        drops.then(|| self.correct(cx, step))
    }

    fn correct(&mut self, cx: &mut Context, step: Offset) -> Offset {
        self.is_correction_stale = false;
        cx.stats.clock_corrections += 1;
        cx.clock.correct(step);
        cx.now = cx.clock.now();
        step
    }

    /// Tells the application of the device's offset, unless it has been told of about the same.
    fn warn(&mut self, cx: &mut Context, offset: Offset) {
        let change = offset.0.abs_diff(self.reported.0);
        if Duration::from_nanos(change) < TOLERANCE_WHEN_REFUSED
            || offset.size() < TOLERANCE_WHEN_REFUSED
        {
            return;
        }
        self.reported = offset;
        let by = Duration::from_secs(offset.size().as_secs());
        cx.notify(Notification::Warning(Warning::ClockIsOff { by, is_ahead: offset.0 < 0 }));
    }
}

impl Timed for ClockCheck {
    fn deadline(&self) -> Deadline {
        let time = match self.stage {
            Stage::Idle => None,
            Stage::Asking(_) => self.wake_at,
            Stage::BetweenRounds { until } => Some(until),
        };
        Deadline::new(TimeoutReason::ClockCheck, time)
    }
}
