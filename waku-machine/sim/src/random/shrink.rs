//! Which of a failing scenario's steps and settings matter.

use super::Scenario;
use super::step::{Action, Call};
use crate::oracle::Promise;

impl Scenario {
    /// The scenario with as few steps, messages and settings as will still break the same promise.
    /// One that breaks none is returned as it is.
    pub fn shrink(&self) -> Self {
        let broken = |scenario: &Self| scenario.run().violation.map(|violation| violation.promise);
        broken(self).map_or_else(
            || self.clone(),
            |promise: Promise| self.shrink_while(|scenario| broken(scenario) == Some(promise)),
        )
    }

    fn shrink_while(&self, still_fails: impl Fn(&Self) -> bool) -> Self {
        let mut best = self.clone();
        loop {
            let before = best.clone();
            let attempt = |best: &mut Self, change: &dyn Fn(&mut Self)| {
                let mut candidate = best.clone();
                change(&mut candidate);
                let is_better = candidate != *best && still_fails(&candidate);
                if is_better {
                    *best = candidate;
                }
                is_better
            };
            let mut chunk = best.steps.len();
            while chunk > 0 {
                // From the end, so that a removal moves none of the chunks still to be tried.
                for start in (0..best.steps.len()).step_by(chunk).rev() {
                    attempt(&mut best, &|s| {
                        drop(s.steps.drain(start..s.steps.len().min(start + chunk)))
                    });
                }
                chunk /= 2;
            }
            for client in 0..best.clients.len() {
                for setting in (0..best.clients[client].len()).rev() {
                    attempt(&mut best, &|s| _ = s.clients[client].remove(setting));
                }
            }
            for step in 0..best.steps.len() {
                while attempt(&mut best, &|s| s.steps[step].action.halve()) {}
            }
            if best == before {
                return best;
            }
        }
    }
}

impl Action {
    fn halve(&mut self) {
        match self {
            Self::Call(_, Call::Send(batch) | Call::SendAndCancel(batch))
            | Self::Publish(batch) => {
                batch.count = batch.count.div_ceil(2);
            }
            Self::Call(_, Call::Subscribe { topics, .. }) => {
                topics.truncate(topics.len().div_ceil(2))
            }
            Self::Call(..) | Self::Fault(..) => {}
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
