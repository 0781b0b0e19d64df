//! Starts to record a client that is running already. Like the builder, that starts a thread.

use super::writers;
use crate::client::Client;
use crate::error::Error;
use crate::recording_directory::RecordingDirectory;

impl<R> Client<R> {
    /// Records the client from now on, as [`Builder::record_rotating`](crate::Builder::record_rotating)
    /// does from its start. The first file begins with a snapshot, which includes the payloads that
    /// are in the client's queues now.
    ///
    /// It fails if the client is being recorded already, or if the snapshot takes over half of the
    /// directory's limit. A later failure ends only the recording. It is logged, and
    /// [`Self::closed`] reports it.
    pub fn start_recording(&self, directory: RecordingDirectory) -> Result<(), Error> {
        writers::record_rotating(self.shared(), directory)
    }
}
