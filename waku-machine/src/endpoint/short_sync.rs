//! Decides when a short sync is over, and says what it has left undone.

use alloc::collections::BTreeSet;
use core::time::Duration;

use super::joined::JoinedChannel;
use super::{Endpoint, Update};
use crate::{Now, SendId, SubscriptionId};

/// One part in this many of a short sync's time is kept for saving and closing.
const RESERVE_DIVISOR: u32 = 10;

/// What a short sync has left undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncReport {
    pending_sends: usize,
    subscriptions_behind: usize,
}

impl SyncReport {
    /// Whether nothing is left. If something is, the next sync goes on with it.
    pub fn is_finished(&self) -> bool {
        self.pending_sends == 0 && self.subscriptions_behind == 0
    }

    /// How many messages have no outcome yet. A channel's message counts until a Store or another
    /// participant has it.
    pub fn pending_sends(&self) -> usize {
        self.pending_sends
    }

    /// How many subscriptions and channels have not fetched all that they missed.
    pub fn subscriptions_behind(&self) -> usize {
        self.subscriptions_behind
    }
}

/// Doing everything at once, for a background task.
impl Endpoint {
    /// Connects, sends what is queued, fetches what the subscriptions and channels have missed, and
    /// then [pauses](crate::Client::pause). [`Update::SyncEnded`] comes as soon as that is done, and
    /// otherwise when nine tenths of `limit` have passed. The rest is for writing the last batch.
    ///
    /// A pause, a resume or a shutdown ends the sync early, and takes effect as usual. A metered
    /// client only sends. A call during another sync starts that anew.
    pub fn short_sync(&mut self, now: Now, limit: Duration) {
        self.sync_ends_at = Some(now.mono + (limit - limit / RESERVE_DIVISOR));
        self.client.inner.begin_short_sync(now, limit);
    }

    /// Ends the short sync if it is over. Ask only when the client and the channels have nothing
    /// else to report.
    pub(super) fn poll_short_sync(&mut self, now: Now) -> Option<Update> {
        let ends_at = self.sync_ends_at?;
        if self.client.inner.is_in_short_sync() {
            if now.mono < ends_at && self.can_do_more() {
                return None;
            }
            self.client.inner.pause(now);
        }
        self.sync_ends_at = None;
        Some(Update::SyncEnded(SyncReport {
            pending_sends: self.count_pending_sends(),
            subscriptions_behind: self.subscriptions_behind().collect::<BTreeSet<_>>().len(),
        }))
    }

    fn can_do_more(&self) -> bool {
        let client = &self.client.inner;
        client.has_sends()
            || self.joined().any(|channel| !channel.bridge.channel.is_drained())
            || (!client.is_metered() && self.subscriptions_behind().next().is_some())
    }

    fn count_pending_sends(&self) -> usize {
        // What the channels have given to the client is not counted a second time.
        let is_plain = |id: &SendId| !self.channels.values().any(|it| it.bridge.has_send(*id));
        let of_channels: usize = self.joined().map(|it| it.bridge.channel.unstored_sends()).sum();
        self.client.inner.pending_sends().filter(is_plain).count() + of_channels
    }

    /// A channel is named by its subscription, and may be named twice.
    fn subscriptions_behind(&self) -> impl Iterator<Item = SubscriptionId> {
        let channels = self.joined().filter(|channel| channel.is_catching_up());
        let of_channels = channels.filter_map(|channel| channel.bridge.subscription());
        self.client.inner.subscriptions_behind().chain(of_channels)
    }

    fn joined(&self) -> impl Iterator<Item = &JoinedChannel> {
        self.channels.values().filter(|channel| !channel.has_left())
    }
}
