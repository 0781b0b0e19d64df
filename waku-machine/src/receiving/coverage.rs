//! Decides up to when one feed is known to be complete, and what to fetch for it from the Stores.
//!
//! # Two measures of progress
//!
//! We know by our own clock when we were listening. But a Store is asked by timestamps, which the
//! senders choose, and our clock may be wrong. So a feed's [`Position`] has two parts, and a fetch
//! starts from whichever is earlier.
//!
//! The *clock* part is the time by our clock up to which every message has been dealt with. A
//! stored message's timestamp can differ from the time of its arrival by the *margin*, which is the
//! 20 s that Stores tolerate plus the configured clock skew. So a fetch starts a margin before this
//! time.
//!
//! The *anchor* is a timestamp that moves only by what the Stores have shown. A Store accepts only
//! timestamps near its own clock, so each stored message shows that some time has come. From that
//! follows the earliest timestamp that a message stored from now on can have, which is called
//! `earliest_to_come` here. A fetch reads all that was stored when it began, so the next one need
//! not reach back beyond the `earliest_to_come` of that moment, and that becomes the anchor.
//!
//! If our clock is ahead, the anchor holds the fetch back. If a Store lies about the time, the
//! clock does. So neither of them alone can make us pass over a message.
//!
//! # Finding the first anchor
//!
//! A new feed has only our clock to say where it starts, and that time may still be in the
//! network's future. Its first fetch therefore begins with a [survey](crate::survey) of the Stores'
//! newest messages, which gives an anchor, and a [`Baseline`](crate::baseline::Baseline) of the old
//! messages beyond it. No survey is needed if the Stores have already shown that the start is in
//! the past.
//!
//! # Plans and fetches
//!
//! [`Coverage::plan`] works out the range of the next fetch, and changes nothing. The range starts
//! where the fetches so far leave off, or earlier if a gap is suspected or a fetch was abandoned.
//! [`Coverage::begin`] then hands that range to a task. Several fetches can run at once, and the
//! feed's position is that of the one which is furthest behind.

mod catch_up;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

use self::catch_up::CatchUp;
use super::time_range::TimeRange;
use crate::clock::Moment;
use crate::ids::RecoveryId;
use crate::position::Position;
use crate::time::{Instant, Now};

/// How many fetches may run for one feed at once, so that an unsteady connection cannot pile them
/// up. While there are this many, a further suspected gap waits.
const MAX_FETCHES: usize = 8;

/// What a feed's coverage begins with, in a new subscription or in one that is resumed.
#[derive(Clone, Copy, Debug)]
pub(super) struct StartingPoint {
    /// When the feed first began, by our clock.
    pub(super) start: Timestamp,
    /// How far the feed is complete.
    pub(super) position: Position,
    /// Whether the Stores have shown that the position's anchor is not in the network's future.
    pub(super) is_anchored: bool,
}

impl StartingPoint {
    /// For a new feed that wants the messages from `start` on.
    pub(super) fn at(start: Timestamp) -> Self {
        Self { start, position: Position::at(start), is_anchored: false }
    }
}

/// The range of timestamps that one fetch compares with the Stores. It runs to their newest
/// message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Plan {
    /// The earliest timestamp to deliver.
    pub(super) from: Timestamp,
    /// Whether `from` rests on our own clock alone, so that a survey must find the anchor first.
    pub(super) needs_survey: bool,
    /// The earliest timestamp of the suspected gap. A routine comparison has none.
    pub(super) suspected_from: Option<Timestamp>,
    /// The timestamp from which on no Store has been asked before.
    pub(super) uncompared_from: Timestamp,
    /// The part of the suspected gap that is older than the recovery window, and is not fetched.
    pub(super) too_old: Option<TimeRange>,
}

/// How sure it is that our clock was ahead, when the time that we go by moves back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SetBack {
    /// The device's clock was set, or the Stores have shown an error beyond their tolerance.
    Certain,
    /// One late sender may be the whole cause, so nothing shows that a feed has started too late.
    Precaution,
}

/// A plan that a task is carrying out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Fetch {
    task: RecoveryId,
    /// The timestamp at which it began to read.
    from: Timestamp,
    /// How far the feed is complete, as far as this fetch is concerned.
    reached: Position,
}

/// How far one feed is complete, and what is being done about the rest.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Coverage {
    /// When the feed first began, by our clock. The application wants nothing from before.
    start: Timestamp,
    /// When the application subscribed in this run.
    subscribed_at: Instant,
    /// How far the feed is with what came before that.
    catch_up: CatchUp,
    /// How far back missed messages are fetched. Zero turns recovery off.
    window: Duration,
    /// Whether some Filter peer holds the topic, or its shard has a mesh.
    is_live: bool,
    /// What came before this has been fetched, is being fetched, or has been given up.
    planned: Position,
    /// Whether the Stores have shown that the anchor is not in the network's future.
    is_anchored: bool,
    /// The earliest timestamp that an abandoned fetch has left unread, or else [`Timestamp::MAX`].
    abandoned_from: Timestamp,
    /// From when, by our clock, messages may have been missed that no fetch has taken on yet.
    suspected_since: Option<Timestamp>,
    /// Whether the suspected gap has any other cause than a handover between working Filter peers.
    has_had_outage: bool,
    /// Whether no fetch has begun since the feed was opened, or since the latest short sync began.
    owes_fetch: bool,
    fetches: Vec<Fetch>,
    /// The latest stretch of timestamps that fetches have read without a break.
    last_read: Option<TimeRange>,
    /// The last fetch to be completed has read all that was stored by this moment.
    completed_up_to: Option<Moment>,
}

/// Reading the state.
impl Coverage {
    pub(super) fn start(&self) -> Timestamp {
        self.start
    }

    pub(super) fn is_live(&self) -> bool {
        self.is_live
    }

    /// Whether all that came before the application subscribed has been fetched or given up.
    pub(super) fn is_caught_up(&self) -> bool {
        self.catch_up == CatchUp::Done
    }

    pub(super) fn is_anchored(&self) -> bool {
        self.is_anchored
    }

    pub(super) fn has_suspected_gap(&self) -> bool {
        self.suspected_since.is_some()
    }

    /// From when, by our clock, messages may have been missed that no fetch has taken on yet.
    pub(super) fn suspected_since(&self) -> Option<Timestamp> {
        self.suspected_since
    }

    /// Whether the suspected gap has any other cause than a handover between working Filter peers.
    pub(super) fn has_had_outage(&self) -> bool {
        self.has_had_outage
    }

    /// Whether the application wants missed messages to be fetched at all.
    pub(super) fn wants_recovery(&self) -> bool {
        !self.window.is_zero()
    }

    /// The moment by which all that was stored has been read, if a fetch has been completed. What
    /// the Stores show of the time later on can still raise the anchor to that moment's.
    pub(super) fn completed_up_to(&self) -> Option<Moment> {
        self.completed_up_to
    }

    /// The tasks that are fetching for this feed.
    pub(super) fn tasks(&self) -> impl Iterator<Item = RecoveryId> {
        self.fetches.iter().map(|fetch| fetch.task)
    }

    pub(super) fn is_fetching(&self) -> bool {
        !self.fetches.is_empty()
    }

    /// Whether no gap is suspected and nothing is being fetched.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_suspected_gap() && !self.is_fetching()
    }

    pub(super) fn owes_fetch(&self) -> bool {
        self.owes_fetch
    }

    /// Whether a fetch is owed, is running, or has left something unread.
    pub(super) fn is_behind(&self) -> bool {
        let has_left_unread = self.abandoned_from != Timestamp::MAX;
        self.wants_recovery() && (self.owes_fetch || self.is_fetching() || has_left_unread)
    }

    /// Whether a further fetch may begin. One that is finding the anchor must be the only one,
    /// since any other would start from that anchor.
    pub(super) fn can_fetch(&self) -> bool {
        if self.is_anchored { !self.has_most_fetches() } else { !self.is_fetching() }
    }

    /// Whether as many fetches are running as a feed may have.
    pub(super) fn has_most_fetches(&self) -> bool {
        self.fetches.len() >= MAX_FETCHES
    }

    /// How far the feed is complete.
    pub(super) fn position(&self) -> Position {
        let reached = self.fetches.iter().map(|fetch| fetch.reached);
        reached.fold(self.unplanned(), Position::earliest)
    }

    /// The first timestamp from `start` on that no fetch is known to have read. Fetches overlap by
    /// a margin, and one may run on far beyond its own range.
    pub(super) fn first_unread(&self, start: Timestamp) -> Timestamp {
        match self.last_read {
            Some(read) if read.contains(start) => read.end,
            _ => start,
        }
    }

    /// What has to be fetched for the feed to be complete up to `now`.
    pub(super) fn plan(
        &self,
        now: Timestamp,
        margin: Duration,
        earliest_to_come: Option<Timestamp>,
    ) -> Plan {
        let unplanned = self.unplanned();
        let window_start = self.window_start(now);
        let earliest_timestamp = |arrival: Timestamp| (arrival - margin).max(self.start);

        let mut too_old = None;
        if let Some(since) = self.suspected_since.filter(|since| *since < window_start) {
            let mut start = earliest_timestamp(since);
            // If our clock is ahead, it is the anchor that says from when timestamps are given up.
            // Without recovery no Store is asked, so the anchor never moves and says nothing.
            if self.wants_recovery() {
                start = start.min(unplanned.anchor.max(self.start));
            }
            too_old = Some(TimeRange { start, end: window_start });
        }

        // What is too old is reported as a gap. The anchor lies in that gap, and is found anew.
        let keeps_anchor = too_old.is_none();
        let by_clock = earliest_timestamp(unplanned.clock).max(window_start);
        let from = if keeps_anchor { by_clock.min(unplanned.anchor) } else { by_clock };
        let has_anchor = self.is_anchored && keeps_anchor;
        let is_known_to_be_past = earliest_to_come.is_some_and(|earliest| from <= earliest);

        let suspected_from = self.suspected_since.map(earliest_timestamp);
        Plan {
            from,
            needs_survey: !has_anchor && !is_known_to_be_past,
            suspected_from: suspected_from.map(|from| from.max(window_start)),
            uncompared_from: unplanned.clock.max(self.start).max(window_start),
            too_old,
        }
    }

    /// From when missed messages are fetched. A handover is in doubt from the last ping of the earlier
    /// peer on, and is compared in full even if the window is shorter than that.
    fn window_start(&self, now: Timestamp) -> Timestamp {
        let start = now - self.window;
        match self.suspected_since {
            Some(since) if self.wants_recovery() && !self.has_had_outage => start.min(since),
            _ => start,
        }
    }

    /// Where the part begins that no running fetch has taken on.
    fn unplanned(&self) -> Position {
        let clock = self.suspected_since.unwrap_or(Timestamp::MAX);
        self.planned.earliest(Position { clock, anchor: self.abandoned_from })
    }
}

/// Changing the state. Only the feeds have the mutable access that this takes.
impl Coverage {
    /// A feed that is not yet live. It has a suspected gap from its position on.
    pub(super) fn new(now: Now, starting_point: StartingPoint, window: Duration) -> Self {
        let StartingPoint { start, position, is_anchored } = starting_point;
        // Without recovery, a feed that starts now is taken to start once it is live.
        let has_gap = !window.is_zero() || position.clock < now.wall;
        // A resumed feed has a past even if the clock has been set back to before its position.
        let has_past = has_gap && (position.clock < now.wall || is_anchored);
        Self {
            start,
            subscribed_at: now.mono,
            catch_up: if has_past { CatchUp::Waiting } else { CatchUp::Done },
            window,
            is_live: false,
            planned: position,
            is_anchored,
            abandoned_from: Timestamp::MAX,
            suspected_since: has_gap.then_some(position.clock),
            has_had_outage: true,
            owes_fetch: true,
            fetches: Vec::new(),
            last_read: None,
            completed_up_to: None,
        }
    }

    pub(super) fn set_live(&mut self, is_live: bool) {
        self.is_live = is_live;
        if !is_live {
            self.note_outage();
        }
    }

    pub(super) fn require_fetch(&mut self) {
        self.owes_fetch = true;
    }

    pub(super) fn note_outage(&mut self) {
        self.has_had_outage = true;
    }

    /// Messages that reached the nodes after `since`, by our clock, may have been missed.
    pub(super) fn suspect_gap(&mut self, since: Timestamp) {
        let since = since.max(self.start);
        let earlier = self.suspected_since.unwrap_or(since);
        self.suspected_since = Some(earlier.min(since));
    }

    /// `task` carries out `plan`. If there is no task, the plan's range is given up.
    pub(super) fn begin(&mut self, now: Timestamp, plan: &Plan, task: Option<RecoveryId>) {
        // Where the plan starts stands in for the anchor, until a survey has found the real one.
        if plan.too_old.is_some() || !self.is_anchored {
            self.planned.anchor = plan.from;
            self.abandoned_from = Timestamp::MAX;
        }
        self.is_anchored = !plan.needs_survey;
        if let Some(task) = task {
            self.fetches.push(Fetch { task, from: plan.from, reached: self.unplanned() });
            self.abandoned_from = Timestamp::MAX;
            self.catch_up.handle_begun(task);
        } else {
            self.catch_up.handle_no_fetch();
        }
        self.owes_fetch = false;
        self.planned.clock = now.max(self.start);
        // A feed that is not live goes on missing messages.
        let is_still_suspected = self.has_suspected_gap() && !self.is_live;
        self.suspected_since = is_still_suspected.then_some(self.planned.clock);
        self.has_had_outage = is_still_suspected;
    }

    /// A survey has shown that nothing new is timestamped before `anchor`, where `task` now starts.
    pub(super) fn set_anchor(&mut self, task: RecoveryId, anchor: Timestamp) {
        self.is_anchored = true;
        self.planned.anchor = anchor;
        if let Some(fetch) = self.fetch_mut(task) {
            fetch.reached.anchor = anchor;
        }
    }

    /// A fetch that has begun reads all that was stored by some moment, and `earliest_to_come` is
    /// that of the same moment. Later fetches need not reach back further.
    pub(super) fn raise_anchor(&mut self, earliest_to_come: Option<Timestamp>) {
        if let Some(anchor) = earliest_to_come.filter(|anchor| *anchor >= self.planned.anchor) {
            self.planned.anchor = anchor;
            self.is_anchored = true;
        }
    }

    /// `task` has read every timestamp before `reached`. That says nothing of the messages that
    /// arrived after it was created, at `created_at` by our clock.
    pub(super) fn advance(&mut self, task: RecoveryId, reached: Timestamp, created_at: Timestamp) {
        if let Some(fetch) = self.fetch_mut(task) {
            fetch.reached.clock = fetch.reached.clock.max(reached.min(created_at));
            fetch.reached.anchor = fetch.reached.anchor.max(reached);
        }
    }

    /// `task` has read every timestamp from its start up to `reached`, which is not in the future.
    pub(super) fn note_read(&mut self, task: RecoveryId, reached: Timestamp) {
        let Some(fetch) = self.fetch_mut(task) else { return };
        let read = TimeRange { start: fetch.from, end: reached };
        self.last_read = match self.last_read {
            Some(earlier) if earlier.overlaps(read) => Some(earlier.join(read)),
            _ => Some(read),
        };
    }

    /// No known node has the feed's shard, and that has been reported. The gap stays suspected, but
    /// the application waits for it no longer.
    pub(super) fn handle_unserved(&mut self) {
        self.catch_up.handle_no_fetch();
    }

    /// Hands a fetch to another task.
    pub(super) fn transfer(&mut self, from: RecoveryId, to: RecoveryId) {
        if let Some(fetch) = self.fetch_mut(from) {
            fetch.task = to;
        }
        self.catch_up.handle_ended(from, CatchUp::Fetching(to));
    }

    /// A fetch has read all that was stored by `moment`.
    pub(super) fn note_completed_up_to(&mut self, moment: Moment) {
        self.completed_up_to = Some(moment);
    }

    /// Ends a fetch that has read its whole range.
    pub(super) fn complete(&mut self, task: RecoveryId) {
        self.fetches.retain(|fetch| fetch.task != task);
        self.catch_up.handle_ended(task, CatchUp::Done);
    }

    /// Ends a fetch, and leaves what it has not reached for the next one.
    pub(super) fn abandon(&mut self, task: RecoveryId) {
        for Fetch { reached, .. } in self.fetches.extract_if(.., |fetch| fetch.task == task) {
            self.abandoned_from = self.abandoned_from.min(reached.anchor).min(reached.clock);
        }
        self.catch_up.handle_ended(task, CatchUp::Waiting);
    }

    /// As [`Self::abandon`], for a fetch that no Store has answered. The application has been told
    /// of the gap, and waits for it no longer.
    pub(super) fn give_up(&mut self, task: RecoveryId) {
        self.catch_up.handle_ended(task, CatchUp::Done);
        self.abandon(task);
    }

    /// The wall clock has been set back by `jump`, so our readings of it may lie in what is now the
    /// future. If even the feed's start was too late, this returns the age of the subscription.
    pub(super) fn handle_set_back(
        &mut self,
        now: Now,
        jump: Duration,
        kind: SetBack,
    ) -> Option<Duration> {
        let age = now.mono.since(self.subscribed_at);
        let true_start = if kind == SetBack::Certain { now.wall - age } else { now.wall };
        let was_start_too_late = true_start < self.start;
        self.start = self.start.min(true_start);
        self.planned.clock = (self.planned.clock - jump).max(self.start);
        self.suspected_since = self.suspected_since.map(|since| (since - jump).max(self.start));
        was_start_too_late.then_some(age)
    }

    /// Our clock was found to be behind, and has been put forward by `step` with no time passing.
    /// Its readings move with it only if there is an anchor, which covers all that they pass over.
    pub(super) fn handle_put_forward(&mut self, step: Duration) {
        if self.is_anchored {
            self.planned.clock = self.planned.clock + step;
            self.suspected_since = self.suspected_since.map(|since| since + step);
        }
    }

    /// A task has at most one fetch for each feed.
    fn fetch_mut(&mut self, task: RecoveryId) -> Option<&mut Fetch> {
        self.fetches.iter_mut().find(|fetch| fetch.task == task)
    }
}
