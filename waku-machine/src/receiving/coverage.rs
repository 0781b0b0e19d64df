//! Decides up to when one topic is known to be complete, and what to fetch from Store.
//!
//! It keeps two accounts, and a fetch starts from the earlier. One is in the times at which messages
//! arrived, by our clock. A stamp can differ from that by a margin, so the range to fetch is wider.
//! The other is the anchor, a stamp that moves only by what Stores have shown. So neither a wrong
//! clock nor a lying Store can make us pass over a message.

use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::time::Duration;

use waku_proto::Timestamp;

use crate::ids::RecoveryId;
use crate::position::Position;
use crate::time::{Instant, Now};

/// Fetches for one topic at once. While there are this many, a new doubt waits.
const MAX_FETCHES: usize = 8;

/// A range of stamps to compare with Stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// The earliest stamp to deliver.
    pub(super) from: Timestamp,
    /// Only our own clock says so, and the Stores must first be asked what they hold before it.
    pub(super) needs_baseline: bool,
    /// From when messages are suspected missing. A routine comparison has no such time.
    pub(super) doubt: Option<Timestamp>,
    /// From when no Store has been asked before.
    pub(super) uncompared: Timestamp,
    /// Stamps in doubt that are beyond the recovery window.
    pub(super) too_old: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, Debug)]
struct Fetch {
    task: RecoveryId,
    /// The stamp at which it began to read.
    from: Timestamp,
    reached: Position,
}

#[derive(Debug)]
pub(super) struct Coverage {
    /// When the subscription began, by our clock.
    start: Timestamp,
    born: Instant,
    window: Duration,
    /// What came before this has been fetched, is being fetched, or has been given up.
    planned: Position,
    /// Whether Stores have shown that the anchor is not in the network's future.
    is_anchored: bool,
    /// The earliest stamp of a fetch that no Store answered.
    unread: Timestamp,
    doubt: Option<Timestamp>,
    fetches: Vec<Fetch>,
    /// The latest stretch of stamps that fetches have read without a break.
    read: Option<RangeInclusive<Timestamp>>,
}

impl Coverage {
    /// Complete from `start` up to `position`, and in doubt from there until it is live.
    pub(super) fn new(
        now: Now,
        start: Timestamp,
        position: Position,
        is_anchored: bool,
        window: Duration,
    ) -> Self {
        // With no recovery, a new subscription starts when it is live.
        let doubt = (!window.is_zero() || position.clock < now.wall).then_some(position.clock);
        Self {
            start,
            born: now.mono,
            window,
            planned: position,
            is_anchored,
            unread: Timestamp::MAX,
            doubt,
            fetches: Vec::new(),
            read: None,
        }
    }

    pub(super) fn start(&self) -> Timestamp {
        self.start
    }

    pub(super) fn is_anchored(&self) -> bool {
        self.is_anchored
    }

    pub(super) fn position(&self) -> Position {
        let reached = self.fetches.iter().map(|fetch| fetch.reached);
        reached.fold(self.unplanned(), Position::earliest)
    }

    /// Returns true if there was no doubt before.
    pub(super) fn doubt(&mut self, since: Timestamp) -> bool {
        let since = since.max(self.start);
        let before = self.doubt.replace(self.doubt.map_or(since, |doubt| doubt.min(since)));
        before.is_none()
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    pub(super) fn recovers(&self) -> bool {
        !self.window.is_zero()
    }

    pub(super) fn has_fetch(&self, task: RecoveryId) -> bool {
        self.fetches.iter().any(|fetch| fetch.task == task)
    }

    /// The tasks that are fetching for this topic.
    pub(super) fn tasks(&self) -> impl Iterator<Item = RecoveryId> {
        self.fetches.iter().map(|fetch| fetch.task)
    }

    pub(super) fn is_fetching(&self) -> bool {
        !self.fetches.is_empty()
    }

    /// Nothing is in doubt or being fetched.
    pub(super) fn is_settled(&self) -> bool {
        self.doubt.is_none() && self.fetches.is_empty()
    }

    /// A fetch that is finding the anchor is the only one, since any other would start from it.
    pub(super) fn can_fetch(&self) -> bool {
        self.fetches.len() < if self.is_anchored { MAX_FETCHES } else { 1 }
    }

    /// What has to be fetched to be complete up to now. `earliest_to_come` is the earliest stamp
    /// that Stores accept now, if they have shown a time.
    pub(super) fn plan(
        &self,
        now: Timestamp,
        margin: Duration,
        earliest_to_come: Option<Timestamp>,
    ) -> Plan {
        let oldest = now - self.window;
        let widen = |mark: Timestamp| (mark - margin).max(self.start);
        // If our clock is ahead, it is the anchor that says from when stamps are given up.
        // Without recovery no Store is asked, so the anchor never moves and says nothing.
        let anchor = if self.recovers() { self.unplanned().anchor } else { Timestamp::MAX };
        let anchor = anchor.max(self.start);
        let too_old = self.doubt.filter(|doubt| *doubt < oldest);
        let too_old = too_old.map(|doubt| (widen(doubt).min(anchor), oldest));
        let doubt = self.doubt.map(|doubt| widen(doubt).max(oldest));
        let by_clock = widen(self.unplanned().clock).max(oldest);
        // What is too old is reported, and the anchor is then found anew.
        let from = if too_old.is_some() { by_clock } else { by_clock.min(self.unplanned().anchor) };
        let is_sure = self.is_anchored && too_old.is_none() || Some(from) <= earliest_to_come;
        let uncompared = self.unplanned().clock.max(self.start).max(oldest);
        Plan { from, needs_baseline: !is_sure, doubt, uncompared, too_old }
    }

    /// The plan is being carried out by `task`, or is given up if there is none. A doubt goes on
    /// for as long as the topic is not live.
    pub(super) fn begin(
        &mut self,
        now: Timestamp,
        plan: &Plan,
        task: Option<RecoveryId>,
        is_live: bool,
    ) {
        if plan.too_old.is_some() || !self.is_anchored {
            self.planned.anchor = plan.from;
            self.unread = Timestamp::MAX;
        }
        self.is_anchored = !plan.needs_baseline;
        if let Some(task) = task {
            self.fetches.push(Fetch { task, from: plan.from, reached: self.unplanned() });
            self.unread = Timestamp::MAX;
        }
        self.planned.clock = now.max(self.start);
        self.doubt = self.doubt.filter(|_| !is_live).map(|_| self.planned.clock);
    }

    /// The Stores have shown that nothing new is stamped before `anchor`, where `task` now starts.
    pub(super) fn set_anchor(&mut self, task: RecoveryId, anchor: Timestamp) {
        self.is_anchored = true;
        self.planned.anchor = anchor;
        for fetch in self.fetches.iter_mut().filter(|fetch| fetch.task == task) {
            fetch.reached.anchor = anchor;
        }
    }

    /// A fetch that has begun reads all that was stored by some moment, from which on no Store
    /// accepts a stamp before `earliest_to_come`. Later fetches need not reach back further.
    pub(super) fn raise_anchor(&mut self, earliest_to_come: Option<Timestamp>) {
        if let Some(anchor) = earliest_to_come.filter(|anchor| *anchor >= self.planned.anchor) {
            self.planned.anchor = anchor;
            self.is_anchored = true;
        }
    }

    /// A task that was made at `made` has read every stamp before `reached`.
    pub(super) fn advance(&mut self, task: RecoveryId, reached: Timestamp, made: Timestamp) {
        for fetch in self.fetches.iter_mut().filter(|fetch| fetch.task == task) {
            fetch.reached.clock = fetch.reached.clock.max(reached.min(made));
            fetch.reached.anchor = fetch.reached.anchor.max(reached);
        }
    }

    /// A task has read every stamp from its start up to `reached`, which is not in the future.
    pub(super) fn note_read(&mut self, task: RecoveryId, reached: Timestamp) {
        let Some(fetch) = self.fetches.iter().find(|fetch| fetch.task == task) else { return };
        self.read = Some(match self.read.take() {
            Some(read) if fetch.from <= *read.end() && *read.start() <= reached => {
                fetch.from.min(*read.start())..=reached.max(*read.end())
            }
            _ => fetch.from..=reached,
        });
    }

    /// The first stamp from `start` on that no fetch is known to have read. Fetches overlap by a
    /// margin, and one may run on far beyond its own range.
    pub(super) fn first_unread(&self, start: Timestamp) -> Timestamp {
        self.read.as_ref().filter(|read| read.contains(&start)).map_or(start, |read| *read.end())
    }

    /// Hands a fetch to another task.
    pub(super) fn transfer(&mut self, from: RecoveryId, to: RecoveryId) {
        self.fetches.iter_mut().filter(|it| it.task == from).for_each(|fetch| fetch.task = to);
    }

    /// Ends a fetch. Unless it `is_answered`, what it did not reach is left for the next one.
    pub(super) fn end(&mut self, task: RecoveryId, is_answered: bool) {
        for fetch in self.fetches.extract_if(.., |fetch| fetch.task == task) {
            if !is_answered {
                self.unread = self.unread.min(fetch.reached.anchor).min(fetch.reached.clock);
            }
        }
    }

    /// The wall clock has been set back by `jump`, so marks may lie in what is now the future.
    /// Returns how old the subscription is, if even its start did.
    pub(super) fn handle_set_back(&mut self, now: Now, jump: Duration) -> Option<Duration> {
        let age = now.mono.since(self.born);
        let was_early = now.wall - age < self.start;
        self.start = self.start.min(now.wall - age);
        self.planned.clock = (self.planned.clock - jump).max(self.start);
        self.doubt = self.doubt.map(|doubt| (doubt - jump).max(self.start));
        was_early.then_some(age)
    }

    /// Our clock was found to be behind, and has been put forward by `step` with no time passing.
    /// The anchor stands for all that the marks pass over.
    pub(super) fn handle_put_forward(&mut self, step: Duration) {
        if self.is_anchored {
            self.planned.clock = self.planned.clock + step;
            self.doubt = self.doubt.map(|doubt| doubt + step);
        }
    }

    fn unplanned(&self) -> Position {
        let clock = self.doubt.unwrap_or(Timestamp::MAX);
        self.planned.earliest(Position { clock, anchor: self.unread })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{both, secs, wall};

    const MARGIN: Duration = Duration::from_secs(30);

    fn coverage(window_secs: u64) -> Coverage {
        Coverage::new(both(1000), wall(1000), Position::at(wall(1000)), false, secs(window_secs))
    }

    /// Begins a fetch at `now`, while Stores accept stamps from `earliest_to_come` on.
    fn begin(coverage: &mut Coverage, task: u64, now: u64, earliest_to_come: Option<u64>) -> Plan {
        let plan = coverage.plan(wall(now), MARGIN, earliest_to_come.map(wall));
        coverage.begin(wall(now), &plan, Some(RecoveryId(task)), true);
        coverage.raise_anchor(earliest_to_come.map(wall));
        plan
    }

    #[test]
    fn position_never_passes_what_is_unfetched() {
        let mut coverage = coverage(3600);
        assert_eq!(begin(&mut coverage, 1, 1100, Some(1080)).from, wall(1000));
        coverage.doubt(wall(1150));
        let plan = begin(&mut coverage, 2, 1200, Some(1180));
        assert_eq!((plan.from, plan.doubt), (wall(1070), Some(wall(1120))));
        coverage.end(RecoveryId(2), true);
        coverage.advance(RecoveryId(1), wall(1050), wall(1100));
        assert_eq!(coverage.position(), Position { clock: wall(1050), anchor: wall(1050) });
        coverage.end(RecoveryId(1), true);
        assert_eq!(coverage.position(), Position { clock: wall(1200), anchor: wall(1180) });
    }

    #[test]
    fn clock_that_is_ahead_does_not_move_where_a_fetch_starts() {
        let mut coverage = coverage(3600);
        assert!(begin(&mut coverage, 1, 1000, None).needs_baseline && !coverage.can_fetch());
        coverage.set_anchor(RecoveryId(1), wall(400));
        coverage.end(RecoveryId(1), true);

        let plan = begin(&mut coverage, 2, 2000, None);

        assert_eq!((plan.from, plan.needs_baseline), (wall(400), false));
    }

    #[test]
    fn range_that_no_store_answered_for_is_asked_for_again() {
        let mut coverage = coverage(3600);
        begin(&mut coverage, 1, 1100, Some(1080));
        begin(&mut coverage, 2, 1200, Some(1180));
        coverage.end(RecoveryId(1), false);
        coverage.end(RecoveryId(2), true);

        assert_eq!(begin(&mut coverage, 3, 1300, Some(1280)).from, wall(1000));
    }

    #[test]
    fn doubt_beyond_the_window_is_too_old() {
        let plan = coverage(60).plan(wall(2000), MARGIN, None);
        assert_eq!((plan.from, plan.too_old), (wall(1940), Some((wall(1000), wall(1940)))));
        assert!(!coverage(0).is_in_doubt());
    }
}
