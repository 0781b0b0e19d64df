//! Explains the messages of a world, from its clients' recordings.

use waku_machine::record::Recording;

use super::World;
use crate::env;
use crate::explain::{ExplainError, Explanation, Subject};
use crate::names::{ClientId, secs};
use crate::recordings::Recordings;

impl World {
    /// The ids of all its clients, in the order in which they were added.
    pub fn client_ids(&self) -> impl Iterator<Item = ClientId> + use<> {
        (0..self.devices.len()).map(ClientId)
    }

    /// The latest run of each [recorded](crate::ClientSpec::recorded) client. Their times count from
    /// the beginning of the world.
    pub fn recordings(&self) -> Result<Recordings, ExplainError> {
        let mut recordings = Recordings::new().counted_from(env::wall(secs(0)));
        for client in self.client_ids() {
            if let Some(file) = self.recording(client).filter(|file| !file.is_empty()) {
                recordings = recordings.with(client.to_string(), Recording::open(file.to_vec())?);
            }
        }
        Ok(recordings)
    }

    /// Tells the life of a message at all [recorded](crate::ClientSpec::recorded) clients. See
    /// [`Recordings::explain`].
    pub fn explain(&self, subject: impl Into<Subject>) -> Result<Explanation, ExplainError> {
        self.recordings()?.explain(subject)
    }
}
