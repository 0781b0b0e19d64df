//! Decides when our clock is compared with the Stores, and what is done if it is wrong.
//!
//! A check starts from a [`Suspicion`], and runs in rounds. Each round is a [`Survey`] that asks
//! the Stores for the newest message of one shard. The answers go into an [`Estimate`], and the
//! check ends when that gives a verdict or the rounds are used up. If the clock is wrong, the
//! application is warned, the corrected time is moved, or both.

mod estimate;

use core::time::Duration;

use serde::{Deserialize, Serialize};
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
use crate::time::{Instant, Now};
use crate::wake::{Deadline, Timed, TimeoutReason};

/// The time between two rounds. The estimate is uncertain by half of it.
const ROUND_INTERVAL: Duration = Duration::from_secs(4);
/// The most rounds in one check. They give a new message about half a minute to appear on the
/// shard.
const MAX_ROUNDS: u32 = 8;
/// How many Stores must agree on a verdict, if that many answer. With two, no single Store decides.
const QUORUM: usize = 2;

/// The least time after a check before an implausible timestamp starts another. It is long because
/// anyone can publish such a timestamp.
const COOLDOWN_FOR_IMPLAUSIBLE_TIMESTAMP: Duration = Duration::from_secs(600);
/// The least time after a check before a refusal of our own timestamps starts another. It is short
/// because our messages are not being stored meanwhile.
const COOLDOWN_FOR_REFUSAL: Duration = Duration::from_secs(15);

/// While Stores refuse our timestamps, an error above this is the likely cause, even though it is
/// within their tolerance of 20 s.
const TOLERANCE_WHEN_REFUSED: Duration = Duration::from_secs(15);
/// The correction for an error that may be between 15 s and 20 s, which one late sender could fake.
/// A step of this size mends such an error if it is real. If it is not, a timestamp that has waited
/// 3 s for its turn still leaves with half of the Stores' tolerance to spare.
const CAUTIOUS_STEP: Duration = Duration::from_secs(7);
/// Senders can shift the estimate by 20 s. If the error is above twice that, a correction brings us
/// nearer to the network's time all the same.
const ALWAYS_CORRECTED_ABOVE: Duration = Duration::from_secs(40);
/// The application is not warned of an error, or of a change in the error, that is smaller than the
/// smallest one that a check acts on.
const MIN_REPORTED_ERROR: Duration = TOLERANCE_WHEN_REFUSED;

#[derive(Debug, Default, Serialize, Deserialize)]
enum State {
    /// No check is under way.
    #[default]
    Idle,
    /// A check is under way, and its next round starts at this time.
    AwaitingRound { starts_at: Instant },
    /// A round is under way.
    InRound(Survey),
}

/// The part of the client that checks the clock.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClockCheck {
    state: State,
    /// Why the present check, or else the last one, was started.
    reason: Option<Suspicion>,
    /// How many rounds the present check may still finish.
    rounds_left: u32,
    /// The number of the present round, counted over all checks. Each request carries it, so that a
    /// late reply is not taken for one to a later round.
    round: u64,
    /// When the present round must next be driven.
    wake_at: Option<Instant>,
    /// When the last check ended.
    last_ended_at: Option<Instant>,
    /// What the Stores have answered since the last verdict. A check that ends without a verdict
    /// leaves this for the next one to build on.
    estimate: Estimate,
    /// An error that the last verdict found, but that was too small to be corrected on that
    /// evidence.
    uncorrected: Offset,
    /// The error of the device's clock that the application was last warned of.
    reported: Offset,
}

/// Running a check.
impl ClockCheck {
    /// Starts a check, unless one is under way or has just ended.
    pub(crate) fn handle_suspicion(&mut self, now: Instant, suspicion: Suspicion) {
        if !matches!(self.state, State::Idle) {
            // The check that is under way goes on, with the stronger of the two reasons.
            if let Some(reason) = &mut self.reason
                && suspicion.are_timestamps_refused
            {
                reason.are_timestamps_refused = true;
            }
            return;
        }
        let cooldown = if suspicion.are_timestamps_refused {
            COOLDOWN_FOR_REFUSAL
        } else {
            COOLDOWN_FOR_IMPLAUSIBLE_TIMESTAMP
        };
        if self.last_ended_at.is_some_and(|ended_at| now < ended_at + cooldown) {
            return;
        }
        // Answers can be compared with earlier ones only within one shard.
        if self.shard() != Some(&suspicion.shard) {
            self.estimate = Estimate::default();
        }
        self.reason = Some(suspicion);
        self.rounds_left = MAX_ROUNDS;
        self.state = State::AwaitingRound { starts_at: now };
    }

    /// The wall clock has jumped, so what was measured with it no longer holds. A check that is
    /// under way is dropped.
    pub(crate) fn handle_jump(&mut self) {
        *self = Self { round: self.round + 1, reported: self.reported, ..Self::default() };
    }

    /// Takes the reply to a request that was made in the round with this number.
    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        round: u64,
        reply: &Reply,
    ) {
        if let State::InRound(survey) = &mut self.state
            && round == self.round
        {
            survey.handle_reply(cx, peers, reply);
        }
    }

    /// Does what is due. If that moves the corrected time, it returns by how much. `own` holds the
    /// hashes of the messages that this client has sent.
    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers, own: &Dedup) -> Option<Offset> {
        if !cx.restrictions.allow_background_fetches() {
            self.state = State::Idle;
        }
        self.start_round_if_due(cx.now.mono);
        let State::InRound(survey) = &mut self.state else { return None };

        let mut waiting = Waiting::default();
        let is_over = survey.drive(cx, peers, &Purpose::ClockCheck(self.round), &mut waiting);
        if !is_over {
            self.wake_at = waiting.deadline();
            return None;
        }

        for finding in survey.findings() {
            // Our own messages say nothing about other senders' clocks, least of all those that
            // were sent again.
            let is_ours = finding.first_hash.is_some_and(|hash| own.get(&hash).is_some());
            if !is_ours {
                self.estimate.add(finding.store, sample(cx.now, &finding));
            }
        }
        let quorum = survey.findings().count().clamp(1, QUORUM);
        self.finish_round(cx, quorum)
    }

    /// Fills in how far the device's clock has been found to be off.
    pub(crate) fn measure(&self, cx: &Context, stats: &mut Stats) {
        let device_error = cx.clock.correction().plus(self.uncorrected);
        stats.clock_ahead_ms = millis(device_error.back());
        stats.clock_behind_ms = millis(device_error.forward());
    }

    /// The shard of the present check, or else of the last one.
    fn shard(&self) -> Option<&PubsubTopic> {
        self.reason.as_ref().map(|reason| &reason.shard)
    }

    fn are_our_timestamps_refused(&self) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.are_timestamps_refused)
    }

    fn start_round_if_due(&mut self, now: Instant) {
        if let State::AwaitingRound { starts_at } = self.state
            && starts_at <= now
            && let Some(shard) = self.shard()
        {
            self.state = State::InRound(Survey::of_the_newest(now, shard.clone()));
            self.round += 1;
        }
    }

    /// Schedules a further round, or ends the check and acts on what `quorum` Stores agree on.
    /// Returns by how much the corrected time was moved, if it was.
    fn finish_round(&mut self, cx: &mut Context, quorum: usize) -> Option<Offset> {
        let now = cx.now.mono;
        let tolerance = if self.are_our_timestamps_refused() {
            TOLERANCE_WHEN_REFUSED
        } else {
            WakuMessage::STAMP_TOLERANCE
        };
        let verdict = self.estimate.verdict(quorum, tolerance);
        self.rounds_left -= 1;
        if verdict == Verdict::Unknown && self.rounds_left > 0 {
            self.state = State::AwaitingRound { starts_at: now + ROUND_INTERVAL };
            return None;
        }

        self.state = State::Idle;
        self.last_ended_at = Some(now);
        if verdict != Verdict::Unknown {
            self.estimate = Estimate::default();
            self.uncorrected = Offset::ZERO;
        }
        match verdict {
            Verdict::Right => None,
            Verdict::Wrong { offset, at_least } => self.handle_wrong_clock(cx, offset, at_least),
            Verdict::Unknown => self.handle_no_verdict(cx),
        }
    }
}

/// Acting on the result of a check. A method that moves the corrected time returns by how much.
impl ClockCheck {
    /// The corrected time needs about `offset` added to it, and is surely off by `at_least`.
    fn handle_wrong_clock(
        &mut self,
        cx: &mut Context,
        offset: Offset,
        at_least: Duration,
    ) -> Option<Offset> {
        let could_be_a_late_sender = at_least <= WakuMessage::STAMP_TOLERANCE;
        if could_be_a_late_sender {
            let step = offset.with_size(CAUTIOUS_STEP);
            self.correct(cx, step);
            return Some(step);
        }

        let device_error = cx.clock.correction().plus(offset);
        // A clock that has jumped since the last correction has probably been set right. It is trusted unless
        // the Stores rule that out, beyond what the estimate and a sender's clock may be off by.
        let uncertainty = offset.size().saturating_sub(at_least) + WakuMessage::STAMP_TOLERANCE;
        let was_set_right = cx.clock.is_correction_stale() && device_error.size() < uncertainty;
        // If the Stores agree with the device's own clock, no sender has misled us.
        let is_device_right = was_set_right || device_error.size() < MIN_REPORTED_ERROR;
        if !is_device_right {
            self.warn(cx, device_error);
        }
        if self.are_our_timestamps_refused() || at_least > ALWAYS_CORRECTED_ABOVE || was_set_right {
            // What is left of the error is as likely to be that of the sender's clock.
            let step = if is_device_right { cx.clock.correction().reversed() } else { offset };
            self.correct(cx, step);
            Some(step)
        } else {
            self.uncorrected = offset;
            None
        }
    }

    /// A quiet shard cannot show that our time is ahead, so a check may end without a verdict. If
    /// Stores refuse our timestamps and the correction is from before a jump of the clock, the
    /// device's own clock is more likely to be right. The correction is then dropped, unless the
    /// Stores have shown that the device's clock is behind.
    fn handle_no_verdict(&mut self, cx: &mut Context) -> Option<Offset> {
        if !self.are_our_timestamps_refused() || !cx.clock.is_correction_stale() {
            return None;
        }
        let device_time = cx.clock.device().wall;
        let network_time = cx.clock.lower_bound(cx.clock.moment());
        let is_device_behind = network_time.is_some_and(|network_time| device_time < network_time);
        let step = Offset::between(cx.now.wall, device_time);
        if is_device_behind || step == Offset::ZERO {
            return None;
        }
        self.correct(cx, step);
        Some(step)
    }

    fn correct(&mut self, cx: &mut Context, step: Offset) {
        // The answers so far were timed by the clock as it read before this step.
        self.estimate = Estimate::default();
        cx.stats.clock_corrections += 1;
        cx.clock.correct(step);
        cx.now = cx.clock.now();
    }

    /// Warns the application that the device's clock needs `device_error` added to it, unless that
    /// is about what it was last warned of.
    fn warn(&mut self, cx: &mut Context, device_error: Offset) {
        let change = device_error.distance_to(self.reported);
        if change < MIN_REPORTED_ERROR {
            return;
        }
        self.reported = device_error;
        let whole_seconds = Duration::from_secs(device_error.size().as_secs());
        let warning =
            Warning::ClockIsOff { by: whole_seconds, is_ahead: device_error.leads_back() };
        cx.notify(Notification::Warning(warning));
    }
}

impl Timed for ClockCheck {
    fn deadline(&self) -> Deadline {
        let time = match self.state {
            State::Idle => None,
            State::AwaitingRound { starts_at } => Some(starts_at),
            State::InRound(_) => self.wake_at,
        };
        Deadline::new(TimeoutReason::ClockCheck, time)
    }
}

/// Turns the monotonic times of a finding into readings of the corrected wall clock.
fn sample(now: Now, finding: &Finding) -> Sample {
    let wall_time_at = |instant: Instant| now.wall - now.mono.since(instant);
    Sample {
        asked_at: wall_time_at(finding.asked_at),
        answered_at: wall_time_at(finding.answered_at),
        newest: finding.newest,
    }
}
