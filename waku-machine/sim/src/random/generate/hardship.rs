//! Picks a hardship. That is a bad condition that is on from the start of a run, such as a rate limit, a
//! slow link or a wrong clock, together with the traffic that makes it matter.

use std::time::Duration;

use waku_machine::Service;

use super::traffic::Kinds;
use super::{CLOCK_ERRORS, Generator};
use crate::fault::Fault;
use crate::names::{ALICE, BOB, NodeId, secs};
use crate::random::step::{Action, Batch, Call, Step};

/// How long a slow downlink lasts. That is enough for Bob to fetch his whole backlog over it.
const SLOW_DOWNLINK_DURATION: Duration = secs(400);

impl Generator {
    /// Adds one hardship to a scenario that lasts for `length`. In half of the runs it takes the place of
    /// the other faults, so that the oracle can hold the client to all that the hardship allows.
    pub(super) fn add_hardship(&mut self, steps: &mut Vec<Step>, length: Duration) {
        let replaces_faults = self.rng.bool();
        if replaces_faults {
            steps.retain(|step| !matches!(step.action, Action::Fault(..)));
        }
        let link_rate = self.pick(&[8_000, 20_000]);
        let mut duration = length + secs(60);
        let faults = match self.rng.u8(..7) {
            0 => self.limited_lightpush(steps),
            1 => self.slow_uplink(steps, link_rate),
            2 => {
                duration = SLOW_DOWNLINK_DURATION;
                self.slow_downlink(steps, link_rate)
            }
            3 => self.limited_stores(steps),
            4 => {
                duration = self.time_up_to(length);
                vec![Fault::StoreHole(self.any_node())]
            }
            _ => {
                if replaces_faults {
                    steps.push(self.absence_of_bob(length));
                }
                vec![self.wrong_clock()]
            }
        };
        // These come first, so that they are on before any call that is made at the start.
        let from_the_start =
            |fault| Step { at: Duration::ZERO, action: Action::Fault(fault, duration) };
        steps.splice(0..0, faults.into_iter().map(from_the_start));
    }

    /// Each node takes one message a second. In place of all other sends, Alice sends at once what the
    /// nodes take in a minute.
    fn limited_lightpush(&mut self, steps: &mut Vec<Step>) -> Vec<Fault> {
        let batch = Batch { count: 60 * self.node_count, ..self.small_batch() };
        steps.retain(|step| !matches!(step.action, Action::Call(_, Call::Send(_))));
        steps.push(Step { at: secs(2), action: Action::Call(ALICE, Call::Send(batch)) });
        self.at_every_node(|node| Fault::TokenBuckets(node, Service::LightPush, 1, secs(1)))
    }

    /// Alice sends a backlog that lasts longer than the oracle needs to measure her throughput.
    fn slow_uplink(&mut self, steps: &mut Vec<Step>, rate: u32) -> Vec<Fault> {
        let batch = self.batch_that_takes(secs(85), rate);
        steps.push(Step { at: secs(2), action: Action::Call(ALICE, Call::Send(batch)) });
        vec![Fault::Bandwidth(ALICE, rate)]
    }

    /// Bob has to fetch a backlog that takes a minute on his link.
    fn slow_downlink(&mut self, steps: &mut Vec<Step>, rate: u32) -> Vec<Fault> {
        let batch = self.batch_that_takes(secs(60), rate);
        have_bob_catch_up_on(batch, steps);
        vec![Fault::Bandwidth(BOB, rate)]
    }

    /// Bob has to fetch several pages from Stores that take five requests a minute.
    fn limited_stores(&mut self, steps: &mut Vec<Step>) -> Vec<Fault> {
        let batch = Batch { count: 400, ..self.small_batch() };
        have_bob_catch_up_on(batch, steps);
        self.at_every_node(|node| Fault::TokenBuckets(node, Service::Store, 5, secs(60)))
    }

    /// A wrong clock matters most when there is something to recover. The absence begins once a
    /// subscription from the start has had the time to get its baseline.
    fn absence_of_bob(&mut self, length: Duration) -> Step {
        let fault = self.pick(&[Fault::Kill(BOB), Fault::BlackHole(BOB), Fault::Sleep(BOB)]);
        let duration = self.time_up_to(length / 2);
        let at = secs(16) + self.time_up_to(length / 4);
        Step { at, action: Action::Fault(fault, duration) }
    }

    fn wrong_clock(&mut self) -> Fault {
        let client = self.pick(&[ALICE, BOB, BOB]);
        let error = secs(self.pick(&CLOCK_ERRORS));
        self.pick(&[Fault::ClockAhead(client, error), Fault::ClockBehind(client, error)])
    }

    fn at_every_node(&self, fault: impl Fn(NodeId) -> Fault) -> Vec<Fault> {
        (0..self.node_count).map(NodeId).map(fault).collect()
    }

    /// A batch of small, plain messages on the first topic.
    fn small_batch(&mut self) -> Batch {
        Batch { size: 40, topic: 0, ..self.batch(Kinds::OnlyPlain) }
    }

    /// A batch of large messages that needs `time` on a link of `rate` bytes a second.
    fn batch_that_takes(&mut self, time: Duration, rate: u32) -> Batch {
        let size = self.pick(&[10_000, 30_000, 100_000]);
        let count = rate as usize * time.as_secs() as usize / size;
        Batch { size, count, ..self.small_batch() }
    }
}

/// Has `batch` published early. In place of all his other calls, Bob then subscribes and reaches back
/// for it.
fn have_bob_catch_up_on(batch: Batch, steps: &mut Vec<Step>) {
    steps.retain(|step| !matches!(step.action, Action::Call(BOB, _)));
    let subscribe =
        Call::Subscribe { topics: vec![0], recovery: None, reach_back: Some(secs(100)) };
    steps.push(Step { at: secs(1), action: Action::Publish(batch) });
    steps.push(Step { at: secs(30), action: Action::Call(BOB, subscribe) });
}
