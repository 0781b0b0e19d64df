//! The calls by which an application steers a running client's use of the network.

use waku_proto::{PeerAddress, PeerId, PubsubTopic};

use super::Client;
use crate::config::ConfigError;
use crate::engine::Engine;
use crate::record::Call;
use crate::time::Now;

/// Steering it.
impl Client {
    /// Adds a peer of the user's own, or a new first address for one, and dials it as soon as there is
    /// room. It fails if that would make more than 4,096.
    pub fn add_peer(&mut self, now: Now, address: PeerAddress) -> Result<(), ConfigError> {
        let call = self.copy(|| Call::AddPeer(address.clone()));
        self.run(now, call, |engine| engine.peers.wake().add_peer(&mut engine.cx, address))
    }

    /// Disconnects and forgets a peer. Discovery brings back none of the last 1,024 that were removed.
    pub fn remove_peer(&mut self, now: Now, peer: PeerId) {
        self.run(now, Call::RemovePeer(peer), |engine| {
            engine.peers.wake().remove_peer(&mut engine.cx, peer)
        });
    }

    /// Finds peers for a shard, and reports its health, as if a message had just been sent there. A
    /// shard that is then not used is forgotten after 10 minutes.
    pub fn prepare(&mut self, now: Now, topic: PubsubTopic) {
        let call = self.copy(|| Call::Prepare(topic.clone()));
        self.run(now, call, |engine| engine.prepare(&topic));
    }

    /// The device has moved to another network. Every connection is dropped and dialled again at
    /// once, instead of when its silence is noticed.
    pub fn network_changed(&mut self, now: Now) {
        self.run(now, Call::NetworkChanged, |engine| {
            engine.peers.wake().handle_network_change(&mut engine.cx)
        });
    }

    /// As [`Self::network_changed`], but also forgets every peer's failures and waits, and reads the
    /// DNS trees again.
    pub fn reconnect(&mut self, now: Now) {
        self.run(now, Call::Reconnect, Engine::reconnect);
    }

    /// Closes every connection, and sends no byte until [`Self::resume`]. Sends are still queued, and
    /// their time to live goes on running; that is the only deadline left. Queries wait.
    pub fn pause(&mut self, now: Now) {
        self.run(now, Call::Pause, Engine::pause);
    }

    /// Ends a pause: dials at once, sends what has waited, and recovers what was missed.
    pub fn resume(&mut self, now: Now) {
        self.run(now, Call::Resume, Engine::resume);
    }

    /// While this is on, live delivery, confirmation and history go on, but recovery and sync fetch
    /// nothing and report no gap. They catch up when it is turned off.
    pub fn set_metered(&mut self, now: Now, on: bool) {
        self.run(now, Call::SetMetered(on), |engine| engine.set_metered(on));
    }
}
