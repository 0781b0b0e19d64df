//! Finds out which of a failing scenario's steps and settings matter, by trying it without each.

use super::step::{Action, Call};
use super::{Scenario, Setting};
use crate::oracle::Promise;
use crate::room::{Membership, RoomCall};

impl Scenario {
    /// The scenario with as few steps, messages and settings as will still break the same promise.
    /// One that breaks none is returned as it is.
    pub fn shrink(&self) -> Self {
        match self.broken_promise() {
            Some(promise) => {
                self.shrink_while(|scenario| scenario.broken_promise() == Some(promise))
            }
            None => self.clone(),
        }
    }

    fn broken_promise(&self) -> Option<Promise> {
        self.run().violation.map(|violation| violation.promise)
    }

    /// One reduction can make another possible, so all are tried until a whole round changes nothing.
    fn shrink_while(&self, still_fails: impl Fn(&Self) -> bool) -> Self {
        let mut shrinker = Shrinker { smallest: self.clone(), still_fails };
        loop {
            let before = shrinker.smallest.clone();
            shrinker.remove_steps();
            shrinker.remove_settings();
            shrinker.halve_steps();
            if shrinker.smallest == before {
                return before;
            }
        }
    }
}

struct Shrinker<F> {
    /// The smallest scenario so far that still fails.
    smallest: Scenario,
    still_fails: F,
}

impl<F: Fn(&Scenario) -> bool> Shrinker<F> {
    /// Tries to do without runs of steps: first all of them, then each half, and so on down to each one.
    fn remove_steps(&mut self) {
        let mut run_len = self.smallest.steps.len();
        while run_len > 0 {
            // This goes from the end, so that a removal moves none of the runs still to be tried.
            for start in (0..self.smallest.steps.len()).step_by(run_len).rev() {
                self.try_change(|scenario| {
                    let end = scenario.steps.len().min(start + run_len);
                    scenario.steps.drain(start..end);
                });
            }
            run_len /= 2;
        }
    }

    fn remove_settings(&mut self) {
        for client in 0..self.smallest.clients.len() {
            for setting in (0..self.smallest.clients[client].len()).rev() {
                // A client that is no member cannot send at all, which breaks promises for another cause.
                if matches!(self.smallest.clients[client][setting], Setting::Member { .. }) {
                    continue;
                }
                self.try_change(|scenario| {
                    scenario.clients[client].remove(setting);
                });
            }
        }
    }

    /// Halves each step for as long as the scenario still fails.
    fn halve_steps(&mut self) {
        for step in 0..self.smallest.steps.len() {
            while self.try_change(|scenario| scenario.steps[step].action.halve()) {}
        }
    }

    /// Keeps a change if it makes a difference and the scenario still fails. Returns whether it did.
    fn try_change(&mut self, change: impl FnOnce(&mut Scenario)) -> bool {
        let mut candidate = self.smallest.clone();
        change(&mut candidate);
        let is_kept = candidate != self.smallest && (self.still_fails)(&candidate);
        if is_kept {
            self.smallest = candidate;
        }
        is_kept
    }
}

impl Action {
    /// Halves its messages or its topics, rounding up, or gives a join the default settings. Other
    /// actions stay as they are.
    fn halve(&mut self) {
        match self {
            Self::Call(_, Call::Send(batch) | Call::SendAndCancel(batch))
            | Self::Publish(batch) => {
                batch.count = batch.count.div_ceil(2);
            }
            Self::Call(_, Call::Subscribe { topics, .. }) => {
                topics.truncate(topics.len().div_ceil(2));
            }
            Self::InRoom(_, RoomCall::Send { count, .. }) => *count = count.div_ceil(2),
            Self::InRoom(_, RoomCall::Join(membership)) => {
                *membership = Membership::new(membership.keys);
            }
            Self::Call(..) | Self::Fault(..) | Self::InRoom(..) | Self::Register(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seed;

    #[test]
    fn only_what_the_failure_needs_is_left() {
        let scenario = Scenario::random(seed(3));
        let needed = [scenario.steps[4].at, scenario.steps[20].at];
        let has = |scenario: &Scenario, at| scenario.steps.iter().any(|step| step.at == at);

        let shrunk = scenario.shrink_while(|scenario| needed.iter().all(|at| has(scenario, *at)));

        assert_eq!(shrunk.steps.iter().map(|step| step.at).collect::<Vec<_>>(), needed);
        assert!(shrunk.clients.iter().all(Vec::is_empty));
    }
}
