//! Tells a scenario in short.

use super::Scenario;
use super::step::{Action, Call};
use crate::room::RoomCall;

impl Scenario {
    /// The scenario as it is displayed, but with one line in place of all the steps that only send
    /// messages. Those are most of a random one.
    pub fn outline(&self) -> String {
        let mut short = self.clone();
        short.steps.retain(|step| !only_sends(&step.action));
        let sends = self.steps.len() - short.steps.len();
        format!("{short}{sends} further steps send messages\n")
    }
}

fn only_sends(action: &Action) -> bool {
    matches!(
        action,
        Action::Publish(_)
            | Action::Call(_, Call::Send(_) | Call::SendAndCancel(_))
            | Action::InRoom(_, RoomCall::Send { .. } | RoomCall::SendEphemeral)
    )
}
