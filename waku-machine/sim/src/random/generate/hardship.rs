//! Conditions that last for a whole run, with the traffic that makes them felt.

use std::time::Duration;

use waku_machine::Service;

use super::{CLOCK_ERRORS, Dice};
use crate::fault::Fault;
use crate::names::{ALICE, BOB, NodeId, secs};
use crate::random::step::{Action, Batch, Call, Step};

impl Dice {
    /// Adds one lasting hardship. In half of the runs it takes the place of the other faults, so
    /// that the oracle can hold the client to what the model allows.
    pub(super) fn add_hardship(&mut self, steps: &mut Vec<Step>, length: Duration) {
        let is_alone = self.rng.bool();
        if is_alone {
            steps.retain(|step| !matches!(step.action, Action::Fault(..)));
        }
        let nodes = (0..self.nodes).map(NodeId);
        let rate = self.pick(&[8_000, 20_000]);
        let mut lasts = length + secs(60);
        let faults: Vec<_> = match self.rng.u8(..7) {
            0 => {
                let batch = Batch { count: 60 * self.nodes, ..self.small_batch() };
                steps.retain(|step| !matches!(step.action, Action::Call(_, Call::Send(_))));
                steps.push(Step { at: secs(2), action: Action::Call(ALICE, Call::Send(batch)) });
                nodes.map(|it| Fault::TokenBuckets(it, Service::LightPush, 1, secs(1))).collect()
            }
            1 => {
                let batch = self.batch_that_takes(secs(85), rate);
                steps.push(Step { at: secs(2), action: Action::Call(ALICE, Call::Send(batch)) });
                vec![Fault::Bandwidth(ALICE, rate)]
            }
            2 => {
                let batch = self.batch_that_takes(secs(60), rate);
                self.catch_up_on(steps, batch);
                lasts = secs(400);
                vec![Fault::Bandwidth(BOB, rate)]
            }
            3 => {
                let batch = Batch { count: 400, ..self.small_batch() };
                self.catch_up_on(steps, batch);
                nodes.map(|it| Fault::TokenBuckets(it, Service::Store, 5, secs(60))).collect()
            }
            4 => {
                lasts = self.time(length);
                vec![Fault::StoreHole(self.any_node())]
            }
            _ => {
                if is_alone {
                    let absences = [Fault::Kill(BOB), Fault::BlackHole(BOB), Fault::Sleep(BOB)];
                    let action = Action::Fault(self.pick(&absences), self.time(length / 2));
                    steps.push(Step { at: secs(16) + self.time(length / 4), action });
                }
                let (client, error) =
                    (self.pick(&[ALICE, BOB, BOB]), secs(self.pick(&CLOCK_ERRORS)));
                vec![
                    self.pick(&[
                        Fault::ClockAhead(client, error),
                        Fault::ClockBehind(client, error),
                    ]),
                ]
            }
        };
        // These come first, so that they are on before any call that is made at the start.
        let from_the_start =
            |fault| Step { at: Duration::ZERO, action: Action::Fault(fault, lasts) };
        steps.splice(0..0, faults.into_iter().map(from_the_start));
    }

    fn small_batch(&mut self) -> Batch {
        Batch { size: 40, topic: 0, ..self.batch(false) }
    }

    /// Messages that need `time` on a link of `rate` bytes a second.
    fn batch_that_takes(&mut self, time: Duration, rate: u32) -> Batch {
        let size = self.pick(&[10_000, 30_000, 100_000]);
        Batch { size, count: rate as usize * time.as_secs() as usize / size, ..self.small_batch() }
    }

    /// Has Bob subscribe only after `batch` was published, and reach back for it.
    fn catch_up_on(&mut self, steps: &mut Vec<Step>, batch: Batch) {
        steps.retain(|step| !matches!(step.action, Action::Call(BOB, _)));
        let subscribe =
            Call::Subscribe { topics: vec![0], recovery: None, reach_back: Some(secs(100)) };
        steps.push(Step { at: secs(1), action: Action::Publish(batch) });
        steps.push(Step { at: secs(30), action: Action::Call(BOB, subscribe) });
    }
}
