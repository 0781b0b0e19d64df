//! The calls by which an application steers a running client's use of the network.

use core::time::Duration;

use waku_proto::{PeerAddress, PeerId, PubsubTopic};

use super::Client;
use crate::config::ConfigError;
use crate::engine::Engine;
use crate::ids::SubscriptionId;
use crate::record::Call;
use crate::time::Now;

/// Steering the use of the network.
impl Client {
    /// Adds a peer as if the configuration had named it, and dials it as soon as there is room. If
    /// the peer is known already, this address becomes the first to be tried. The call fails if the
    /// address [cannot be dialled](crate::Config::transports), or if the user would then have named
    /// more than 4,096 peers.
    pub fn add_peer(&mut self, now: Now, address: PeerAddress) -> Result<(), ConfigError> {
        let call = self.if_recording(|| Call::AddPeer(address.clone()));
        self.run(now, call, |engine| engine.peers.wake().add_peer(&mut engine.cx, address))
    }

    /// Disconnects and forgets a peer. Discovery does not bring it back while it is among the last
    /// 1,024 peers that were removed.
    pub fn remove_peer(&mut self, now: Now, peer: PeerId) {
        self.run(now, Call::RemovePeer(peer), |engine| {
            engine.peers.wake().remove_peer(&mut engine.cx, peer)
        });
    }

    /// Finds peers for a shard, and reports its health, as if a message had just been sent there. A
    /// shard that is then not used is forgotten after 10 minutes.
    pub fn prepare(&mut self, now: Now, topic: PubsubTopic) {
        let call = self.if_recording(|| Call::Prepare(topic.clone()));
        self.run(now, call, |engine| engine.prepare(&topic));
    }

    /// Tells the client that the device has moved to another network. Every connection is dropped
    /// and dialled again at once, instead of when its silence is noticed.
    pub fn network_changed(&mut self, now: Now) {
        self.run(now, Call::NetworkChanged, |engine| {
            engine.peers.wake().handle_network_change(&mut engine.cx)
        });
    }

    /// Does the same as [`Self::network_changed`], and also forgets every peer's failures and
    /// backoff, and reads the DNS trees again.
    pub fn reconnect(&mut self, now: Now) {
        self.run(now, Call::Reconnect, Engine::reconnect);
    }

    /// Closes every connection, and sends no byte until [`Self::resume`]. Messages can still be
    /// queued. Their time to live goes on running, and its end is the only deadline that is left.
    /// Queries wait.
    pub fn pause(&mut self, now: Now) {
        self.run(now, Call::Pause, Engine::pause);
    }

    /// Ends a pause. The client dials at once, sends the messages that have waited, and recovers
    /// those that its subscriptions have missed.
    pub fn resume(&mut self, now: Now) {
        self.run(now, Call::Resume, Engine::resume);
    }

    /// Tells the client whether the device's link is metered. While it is, live delivery,
    /// confirmation and queries go on, but subscriptions fetch nothing from Stores and report no
    /// gap, even on [`Self::sync`]. They catch up when this is turned off.
    pub fn set_metered(&mut self, now: Now, on: bool) {
        self.run(now, Call::SetMetered(on), |engine| engine.set_metered(on));
    }

    /// Turns low-power mode on or off. In that mode the client keeps no spare connections, and does
    /// all its pings, renewals and comparisons with the Stores in one burst every four minutes.
    ///
    /// Messages still leave and arrive at once. But if a quiet connection breaks without a word, or
    /// a node forgets a subscription, that is noticed only in the next burst. What was missed
    /// meanwhile is then recovered.
    pub fn set_low_power(&mut self, now: Now, on: bool) {
        self.run(now, Call::SetLowPower(on), |engine| engine.set_low_power(on));
    }
}

/// What the endpoint needs for a short sync.
impl Client {
    pub(crate) fn begin_short_sync(&mut self, now: Now, limit: Duration) {
        self.run(now, Call::BeginShortSync(limit), |engine| engine.begin_short_sync(limit));
    }

    /// Whether a short sync has begun, and neither a pause, a resume nor a shutdown has come since.
    pub(crate) fn is_in_short_sync(&self) -> bool {
        self.engine.is_running() && self.engine.cx.restrictions.short_sync.is_some()
    }

    pub(crate) fn has_sends(&self) -> bool {
        !self.engine.sending.is_empty()
    }

    pub(crate) fn is_metered(&self) -> bool {
        self.engine.cx.restrictions.is_metered
    }

    /// The subscriptions that may lack messages from before the latest short sync began.
    pub(crate) fn subscriptions_behind(&self) -> impl Iterator<Item = SubscriptionId> {
        self.engine.receiving.subscriptions_behind()
    }
}
