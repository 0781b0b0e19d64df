//! What the endpoint's own calls do for its channels.
//!
//! They reach the channels through a trait object that only [`Endpoint::join`] installs. A program
//! that never joins a channel is then linked without their code, which is a fifth of a client's.

use core::fmt::Debug;

use super::joined::JoinedChannel;
use super::{ChannelKey, CipherOutput, Endpoint, Update};
use crate::channel::bridge::LAST_ACK_TIME_TO_LIVE;
use crate::time::earliest;
use crate::{Changes, Instant, Notification, Now};

/// By default each of these does nothing.
pub(super) trait ChannelHooks: Debug + Sync + core::panic::RefUnwindSafe {
    /// Returns true if the notification is about a channel's own send, query or subscription.
    fn show(&self, _: &mut Endpoint, _: Now, _: &Notification) -> bool {
        false
    }

    /// Lets every channel do its work, drops the removed ones that have finished, and starts a
    /// shutdown that has waited for them.
    fn drive(&self, _: &mut Endpoint, _: Now) {}

    fn poll_timeout(&self, _: &Endpoint) -> Option<Instant> {
        None
    }

    fn handle_cipher_output(&self, _: &mut Endpoint, _: Now, _: ChannelKey, _: CipherOutput) {}

    /// Has every channel refuse further sends.
    fn begin_draining(&self, _: &mut Endpoint, _: Now) {}

    fn leave_all(&self, _: &mut Endpoint, _: Now) {}

    /// Adds what the channels have to save to the next batch.
    fn add_changes(&self, _: &mut Endpoint, _: &mut Option<Changes>) {}

    fn handle_saved(&self, _: &mut Endpoint) {}
}

/// The hooks of an endpoint that has never had a channel.
#[derive(Debug)]
pub(super) struct NoChannels;

impl ChannelHooks for NoChannels {}

#[derive(Debug)]
pub(super) struct WithChannels;

impl ChannelHooks for WithChannels {
    fn show(&self, endpoint: &mut Endpoint, now: Now, notification: &Notification) -> bool {
        // Every channel must see it, since the outcome of one makes room in the outbox for the
        // others.
        let mut is_claimed = false;
        for channel in endpoint.channels.values_mut() {
            is_claimed |= channel.bridge.handle_notification(now, notification);
        }
        is_claimed
    }

    fn drive(&self, endpoint: &mut Endpoint, now: Now) {
        // In a recording, the steps so far must come before the calls that follow from them.
        endpoint.pass_on_steps(now);
        for (key, channel) in &mut endpoint.channels {
            if let Some(task) = channel.drive(now, &mut endpoint.client, endpoint.shutdown_at) {
                endpoint.cipher_tasks.push_back((*key, task));
            }
            channel.report(*key, &mut endpoint.updates);
        }
        endpoint.pass_on_steps(now);

        let Endpoint { client, channels, shutdown_at, updates, .. } = endpoint;
        for (key, _) in channels.extract_if(.., |_, channel| channel.is_finished()) {
            updates.push_back(Update::ChannelGone(key));
        }
        let is_done =
            |channel: &JoinedChannel| channel.has_left() && !channel.is_waiting_for_cipher();
        if let Some(end) = shutdown_at.take_if(|_| channels.values().all(is_done)) {
            client.inner.shutdown(now, end.since(now.mono).max(LAST_ACK_TIME_TO_LIVE));
        }
    }

    fn poll_timeout(&self, Endpoint { channels, shutdown_at, .. }: &Endpoint) -> Option<Instant> {
        let of_channels = earliest(channels.values().map(JoinedChannel::poll_timeout));
        let grace_ends = shutdown_at.filter(|_| channels.values().any(|it| !it.has_left()));
        earliest([of_channels, grace_ends])
    }

    fn handle_cipher_output(
        &self,
        endpoint: &mut Endpoint,
        now: Now,
        key: ChannelKey,
        output: CipherOutput,
    ) {
        if let Some(channel) = endpoint.channels.get_mut(&key) {
            channel.handle_cipher_output(now, &mut endpoint.client, output);
        }
    }

    fn begin_draining(&self, endpoint: &mut Endpoint, now: Now) {
        for channel in endpoint.channels.values_mut() {
            channel.bridge.channel.begin_draining(now);
        }
    }

    fn leave_all(&self, endpoint: &mut Endpoint, now: Now) {
        for channel in endpoint.channels.values_mut() {
            channel.bridge.leave(now, &mut endpoint.client);
        }
    }

    fn add_changes(&self, endpoint: &mut Endpoint, changes: &mut Option<Changes>) {
        let Some(records) = &mut endpoint.channel_records else { return };
        for batch in endpoint.channels.values_mut().filter_map(JoinedChannel::poll_save) {
            records.apply(&batch);
            changes.get_or_insert_default().extend(batch);
        }
    }

    fn handle_saved(&self, endpoint: &mut Endpoint) {
        for channel in endpoint.channels.values_mut() {
            channel.bridge.channel.handle_saved();
        }
    }
}
