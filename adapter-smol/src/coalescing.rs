//! Decides when the reactor lets arrivals gather, instead of waking for each.
//!
//! A wake-up costs several times what one more message does, because the processor's caches are
//! cold by then. Network cards moderate their interrupts for the same reason.

use std::time::{Duration, Instant};

/// This many wake-ups in a row, each within the window of the last, make a stream of traffic. Fewer
/// may be just the copies of one message from the Filter peers, and a pause would add a wake-up.
const QUICK_WAKE_UPS: u32 = 4;

pub(crate) struct Coalescing {
    window: Duration,
    state: State,
}

enum State {
    /// Each arrival wakes the thread.
    Prompt { last_wake_up: Option<Instant>, quick_wake_ups: u32 },
    /// The thread sleeps for the window, and then takes all that has arrived.
    Gathering,
}

impl Coalescing {
    pub(crate) fn new(window: Duration) -> Self {
        Self { window, state: State::Prompt { last_wake_up: None, quick_wake_ups: 0 } }
    }

    /// How long an idle thread should sleep, or `None` if it should wait for the next arrival.
    pub(crate) fn pause(&self) -> Option<Duration> {
        matches!(self.state, State::Gathering).then_some(self.window)
    }

    /// The thread has been idle until `now`. Only after a pause can it have found nothing.
    pub(crate) fn handle_wake_up(&mut self, now: Instant, has_found_work: bool) {
        let quick_wake_ups = match self.state {
            State::Gathering if has_found_work => QUICK_WAKE_UPS,
            State::Prompt { last_wake_up: Some(last), quick_wake_ups }
                if now - last < self.window =>
            {
                quick_wake_ups + 1
            }
            _ => 0,
        };
        self.state = if quick_wake_ups < QUICK_WAKE_UPS {
            State::Prompt { last_wake_up: Some(now), quick_wake_ups }
        } else {
            State::Gathering
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_millis(5);

    /// The pause that follows each of these wake-ups, which are given in milliseconds.
    fn pauses(coalescing: &mut Coalescing, times: &[u64]) -> Vec<Option<Duration>> {
        let start = Instant::now();
        let wake_up = |&millis| {
            coalescing.handle_wake_up(start + Duration::from_millis(millis), true);
            coalescing.pause()
        };
        times.iter().map(wake_up).collect()
    }

    #[test]
    fn copies_of_messages_that_come_apart_are_never_held_up() {
        let times = [0, 1, 2, 20, 21, 22, 40, 41, 42];
        assert_eq!(pauses(&mut Coalescing::new(WINDOW), &times), [None; 9]);
    }

    #[test]
    fn stream_is_gathered_until_a_pause_finds_nothing() {
        let mut coalescing = Coalescing::new(WINDOW);
        let expected = [None, None, None, None, Some(WINDOW), Some(WINDOW)];
        assert_eq!(pauses(&mut coalescing, &[0, 2, 4, 6, 8, 14]), expected);

        coalescing.handle_wake_up(Instant::now(), false);

        assert_eq!(coalescing.pause(), None);
    }

    #[test]
    fn window_of_zero_never_pauses() {
        assert_eq!(pauses(&mut Coalescing::new(Duration::ZERO), &[0; 8]), [None; 8]);
    }
}
