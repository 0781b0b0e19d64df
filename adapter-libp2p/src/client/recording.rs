//! Stops the recording of a running client.

use super::Client;

impl<R> Client<R> {
    /// Ends any recording, and waits until it is written and its file or directory is released.
    pub async fn stop_recording(&self) {
        self.shared.with(|state| {
            state.collect_recording();
            state.end_recording();
        });
        self.shared.wait(|state| (!state.is_recording_ending()).then_some(())).await;
    }
}
