//! Checks that a call has woken every part for which it has made work.

use super::Engine;
use crate::stats::Stats;
use crate::wake::{Deadline, Timed};

/// All that can be seen of the work that the parts have done.
#[derive(Debug)]
struct Trace {
    commands: usize,
    notifications: usize,
    rng: u64,
    stats: Stats,
    deadlines: [Deadline; 5],
}

impl Engine {
    /// Runs a call, then drives every part, and panics if that has any effect.
    pub(super) fn audited_call<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        // Some routine work has no deadline of its own, and is done whenever its part is driven.
        // Doing that first leaves only the work that the call has made.
        self.drive_every_part();
        let result = call(self);
        self.run_until_idle();
        self.assert_nothing_was_missed();
        result
    }

    /// This is apart from the generic call, so that a program holds one copy of it.
    fn assert_nothing_was_missed(&mut self) {
        let before = self.trace();
        self.drive_every_part();
        let after = self.trace();

        let mut counters = before.stats.fields().zip(after.stats.fields());
        if let Some(((name, _), _)) = counters.find(|(before, after)| before != after) {
            panic!("a wake-up was missed: driving every part has changed `{name}`");
        }
        assert_eq!(before.commands, after.commands, "a wake-up for a command was missed");
        assert_eq!(before.notifications, after.notifications, "a wake-up for news was missed");
        assert_eq!(before.rng, after.rng, "a wake-up for a random choice was missed");
        for (before, after) in before.deadlines.into_iter().zip(after.deadlines) {
            let is_earlier = before.min(after).time() != before.time();
            assert!(!is_earlier, "a wake-up was missed: {before:?} has become {after:?}");
        }
    }

    /// Drives the parts as if everything that they depend on had changed.
    fn drive_every_part(&mut self) {
        self.peers.wake();
        self.wake_readers_of_peers(true);
        self.run_until_idle();
    }

    fn trace(&self) -> Trace {
        Trace {
            commands: self.cx.streams.queued_commands(),
            notifications: self.cx.notifications.len(),
            rng: self.cx.rng.get_seed(),
            stats: self.stats(),
            deadlines: [
                self.peers.deadline(),
                self.sending.deadline(),
                self.receiving.deadline(),
                self.history.deadline(),
                self.clock_check.deadline(),
            ],
        }
    }
}
