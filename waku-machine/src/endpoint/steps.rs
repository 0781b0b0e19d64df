//! Passes the steps of the channels' messages on to the application and to the recording.

use super::{Endpoint, Update};
use crate::Now;

/// Following the messages of channels.
impl Endpoint {
    /// Sets whether [`Self::poll_update`] gives an [`Update::ChannelStep`] for each step of each
    /// message in a channel. Default: off.
    ///
    /// A recording gets the steps either way, as notes that
    /// [`Step::from_note`](crate::channel::Step::from_note) reads. Without this and without a
    /// recording, no step is made.
    pub fn report_channel_steps(&mut self, on: bool) {
        if self.reports_steps == on {
            return;
        }
        self.reports_steps = on;
        let wants_steps = self.wants_steps();
        for joined in self.channels.values_mut() {
            joined.bridge.channel.keep_steps(wants_steps);
        }
    }

    pub(super) fn wants_steps(&self) -> bool {
        self.reports_steps || self.client.inner.is_recording()
    }

    /// Takes each channel's steps. It also tells each whether to keep more, since a recording can
    /// start or end without the endpoint's knowledge.
    pub(super) fn pass_on_steps(&mut self, now: Now) {
        let wants_steps = self.wants_steps();
        for (key, joined) in &mut self.channels {
            joined.bridge.channel.keep_steps(wants_steps);
            for step in joined.bridge.channel.take_steps() {
                self.client.inner.record_note(now, || step.to_note());
                if self.reports_steps {
                    self.updates.push_back(Update::ChannelStep(*key, step));
                }
            }
        }
    }
}
