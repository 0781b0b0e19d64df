//! Has the clients of a scenario keep recordings.

use super::{Scenario, Setting};

impl Scenario {
    /// Has every client keep a [recording](crate::World::recording). No client is then
    /// [audited](crate::ClientSpec::audited), since its recording would not replay.
    #[must_use]
    pub fn recorded(mut self) -> Self {
        for settings in &mut self.clients {
            settings.retain(|setting| *setting != Setting::Audited);
            settings.push(Setting::Recorded);
        }
        self
    }
}
