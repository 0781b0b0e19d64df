//! Decides up to when one topic is known to be complete, and what to fetch from Store.
//!
//! Marks are the times at which messages arrived, by our clock. A message's stamp can differ from
//! that by a margin, so the range of stamps to fetch is wider.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::Timestamp;

use super::TaskId;
use crate::time::{Instant, Now};

/// Fetches for one topic at once. While there are this many, a new doubt waits.
const MAX_FETCHES: usize = 8;

/// A range of stamps to compare with Stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// The earliest stamp to deliver.
    pub(super) from: Timestamp,
    /// From when messages are suspected missing. A routine comparison has no such time.
    pub(super) doubt: Option<Timestamp>,
    /// Stamps in doubt that are beyond the recovery window.
    pub(super) too_old: Option<(Timestamp, Timestamp)>,
}

#[derive(Debug)]
pub(super) struct Coverage {
    /// Nothing stamped earlier is recovered.
    start: Timestamp,
    born: Instant,
    window: Duration,
    /// What arrived before this has been fetched, is being fetched, or has been given up.
    planned: Timestamp,
    doubt: Option<Timestamp>,
    /// How far each unfinished fetch has come.
    fetches: Vec<(TaskId, Timestamp)>,
}

impl Coverage {
    /// Complete from `start` up to `position`, and in doubt from there until it is live.
    pub(super) fn new(now: Now, start: Timestamp, position: Timestamp, window: Duration) -> Self {
        // With no recovery, a new subscription starts when it is live.
        let doubt = (!window.is_zero() || position < now.wall).then_some(position);
        Self { start, born: now.mono, window, planned: position, doubt, fetches: Vec::new() }
    }

    pub(super) fn start(&self) -> Timestamp {
        self.start
    }

    /// Everything that arrived before this has been delivered or reported.
    pub(super) fn position(&self) -> Timestamp {
        self.fetches.iter().map(|(_, at)| *at).chain(self.doubt).fold(self.planned, Timestamp::min)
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

    pub(super) fn has_fetch(&self, task: TaskId) -> bool {
        self.fetches.iter().any(|(it, _)| *it == task)
    }

    /// Nothing is in doubt or being fetched.
    pub(super) fn is_settled(&self) -> bool {
        self.doubt.is_none() && self.fetches.is_empty()
    }

    pub(super) fn can_fetch(&self) -> bool {
        self.fetches.len() < MAX_FETCHES
    }

    /// What has to be fetched to be complete up to now.
    pub(super) fn plan(&self, now: Timestamp, margin: Duration) -> Plan {
        let oldest = now - self.window;
        let widen = |mark: Timestamp| (mark - margin).max(self.start);
        let too_old =
            self.doubt.filter(|doubt| *doubt < oldest).map(|doubt| (widen(doubt), oldest));
        let doubt = self.doubt.map(|doubt| widen(doubt).max(oldest));
        Plan { from: widen(self.unplanned()).max(oldest), doubt, too_old }
    }

    /// The plan is being carried out by `task`, or is given up if there is none. A doubt goes on
    /// for as long as the topic is not live.
    pub(super) fn begin(&mut self, now: Timestamp, task: Option<TaskId>, is_live: bool) {
        self.fetches.extend(task.map(|task| (task, self.unplanned())));
        self.planned = now.max(self.start);
        self.doubt = self.doubt.filter(|_| !is_live).map(|_| self.planned);
    }

    pub(super) fn advance(&mut self, task: TaskId, reached: Timestamp) {
        for (_, at) in self.fetches.iter_mut().filter(|(it, _)| *it == task) {
            *at = reached.max(*at);
        }
    }

    /// Hands a fetch to another task.
    pub(super) fn transfer(&mut self, from: TaskId, to: TaskId) {
        self.fetches.iter_mut().filter(|(it, _)| *it == from).for_each(|(it, _)| *it = to);
    }

    /// Ends a fetch. With `again`, what it did not reach is left for the next one.
    pub(super) fn end(&mut self, task: TaskId, again: bool) {
        for (_, at) in self.fetches.extract_if(.., |(it, _)| *it == task) {
            if again {
                self.planned = self.planned.min(at);
            }
        }
    }

    /// The wall clock has been set back by `jump`, so marks may lie in what is now the future.
    pub(super) fn handle_set_back(&mut self, now: Now, jump: Duration) {
        self.start = self.start.min(now.wall - now.mono.since(self.born));
        self.planned = (self.planned - jump).max(self.start);
        self.doubt = self.doubt.map(|doubt| (doubt - jump).max(self.start));
    }

    fn unplanned(&self) -> Timestamp {
        self.doubt.map_or(self.planned, |doubt| doubt.min(self.planned))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARGIN: Duration = Duration::from_secs(30);

    fn at(secs: u64) -> Timestamp {
        Timestamp::default() + Duration::from_secs(secs)
    }

    fn coverage(window_secs: u64) -> Coverage {
        let now = Now::new(Instant::ZERO, at(1000));
        Coverage::new(now, at(1000), at(1000), Duration::from_secs(window_secs))
    }

    #[test]
    fn position_never_passes_what_is_unfetched() {
        let mut coverage = coverage(3600);
        assert_eq!(coverage.plan(at(1100), MARGIN).from, at(1000));
        coverage.begin(at(1100), Some(TaskId(1)), true);
        coverage.doubt(at(1150));
        assert_eq!(
            coverage.plan(at(1200), MARGIN),
            Plan { from: at(1070), doubt: Some(at(1120)), too_old: None }
        );
        coverage.begin(at(1200), Some(TaskId(2)), true);
        coverage.end(TaskId(2), false);
        coverage.advance(TaskId(1), at(1050));
        assert_eq!(coverage.position(), at(1050));
        coverage.end(TaskId(1), false);
        assert_eq!(coverage.position(), at(1200));
    }

    #[test]
    fn doubt_beyond_the_window_is_too_old() {
        let plan = coverage(60).plan(at(2000), MARGIN);
        assert_eq!((plan.from, plan.too_old), (at(1940), Some((at(1000), at(1940)))));
        assert!(!coverage(0).is_in_doubt());
    }
}
