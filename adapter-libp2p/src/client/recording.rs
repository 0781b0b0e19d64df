//! The calls that start and stop the recording of a running client.

use super::Client;
use crate::builder::writers;
use crate::error::Error;
use crate::recording_directory::RecordingDirectory;

/// Recording.
impl<R> Client<R> {
    /// Records the client from now on, as [`Builder::record_rotating`](crate::Builder::record_rotating)
    /// does from its start. The first file begins with a snapshot, which includes the payloads that
    /// are in the client's queues now.
    ///
    /// It fails if the client is being recorded already, or if the snapshot takes over half of the
    /// directory's limit. A later failure ends only the recording. It is logged, and
    /// [`Self::closed`] reports it.
    pub fn start_recording(&self, directory: RecordingDirectory) -> Result<(), Error> {
        writers::record_rotating(self.shared.0.clone(), directory)
    }

    /// Ends any recording, and waits until it is written and its file or directory is released.
    pub async fn stop_recording(&self) {
        self.shared.with(|state| {
            state.collect_recording();
            state.end_recording();
        });
        self.shared.wait(|state| (!state.is_recording_ending()).then_some(())).await;
    }
}
