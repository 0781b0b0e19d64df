//! Turns a random scenario into one on a network that requires RLN proofs.

use std::time::Duration;

use super::{CLOCK_ERRORS, Generator};
use crate::fault::Fault;
use crate::names::{ALICE, ClientId, Seed, millis, secs};
use crate::random::step::{Action, Step};
use crate::random::{Scenario, Setting};

/// The added steps begin within this time, which covers the traffic of most scenarios.
const LENGTH: Duration = secs(150);

impl Scenario {
    /// As [`Self::random`], but the nodes check RLN proofs, and every client is a member with an
    /// allowance. Others register meanwhile, and the members have more crashes and wrong clocks.
    pub fn random_with_proofs(seed: Seed) -> Self {
        let mut scenario = Self::random(seed);
        let mut generator = Generator::new(seed.rng("proofs", 0));
        generator.clients = (0..scenario.clients.len()).map(ClientId).collect();

        let epoch_seconds = generator.pick(&[10, 30, 30, 60, 600]);
        scenario.epoch_seconds = Some(epoch_seconds);
        for _ in 0..generator.pick(&[0, 2, 4, 8]) {
            let at = generator.time_up_to(LENGTH);
            let actions = generator.trouble_for_a_member();
            scenario.steps.extend(actions.into_iter().map(|action| Step { at, action }));
        }
        scenario.steps.sort_by_key(|step| step.at);

        for (index, settings) in scenario.clients.iter_mut().enumerate() {
            settings.retain(|setting| !matches!(setting, Setting::Relay | Setting::Proofs));
            if generator.rng.bool() && !settings.contains(&Setting::Storage) {
                settings.push(Setting::Storage);
            }
            let limit = generator.pick(&[3, 20, 20, 100, 600, 600]);
            settings.push(Setting::Member { limit, epoch_seconds });
            let loss = Fault::LosesRecordOfIds(ClientId(index));
            let is_loss = |step: &Step| matches!(step.action, Action::Fault(it, _) if it == loss);
            if !generator.one_in(4) && !scenario.steps.iter().any(is_loss) {
                settings.push(Setting::AssumesUnused);
            }
        }
        scenario
    }
}

impl Generator {
    /// Things that happen at one moment. Most befall Alice, who sends the most.
    fn trouble_for_a_member(&mut self) -> Vec<Action> {
        let client = if self.rng.bool() { ALICE } else { self.any_client() };
        let clock_error = secs(self.pick(&CLOCK_ERRORS));
        let duration = self.time_up_to(secs(60));
        let down_time = self.time_up_to(secs(3));
        let crash = Action::Fault(Fault::Kill(client), down_time);
        let lasting = |fault| Action::Fault(fault, duration);
        match self.rng.u8(..10) {
            0..=2 => vec![crash],
            3 => {
                let loss = Fault::LosesRecordOfIds(client);
                vec![crash, Action::Fault(loss, down_time + millis(1))]
            }
            4 => vec![lasting(Fault::ClockAhead(client, clock_error))],
            5 => vec![lasting(Fault::ClockBehind(client, clock_error))],
            6 => vec![lasting(Fault::SlowDisk(client))],
            7 => vec![lasting(Fault::SlowProver(client, secs(self.pick(&[3, 15, 25, 40]))))],
            _ => vec![Action::Register(self.pick(&[1, 6]))],
        }
    }
}
