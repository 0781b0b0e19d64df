//! The calls by which an application steers a running client's use of the network.

use waku_machine::ConfigError;
use waku_machine::proto::{PeerAddress, PeerId};

use super::Client;

/// Steering it. None of these waits.
impl<R> Client<R> {
    /// Adds a peer of the user's own, or a new first address for one. It fails only if that would
    /// make more than 4,096.
    pub fn add_peer(&self, address: PeerAddress) -> Result<(), ConfigError> {
        self.client.update(|state, now| state.machine.add_peer(now, address))
    }

    /// Disconnects and forgets a peer. Discovery does not bring it back.
    pub fn remove_peer(&self, peer: PeerId) {
        self.client.update(|state, now| state.machine.remove_peer(now, peer));
    }

    /// Says that the device has moved to another network. The client redials at once, instead of
    /// when its connections have missed their pings.
    pub fn network_changed(&self) {
        self.client.update(|state, now| state.machine.network_changed(now));
    }

    /// Drops every connection, forgets every peer's failures, and looks for peers as at the start.
    pub fn reconnect(&self) {
        self.client.update(|state, now| state.machine.reconnect(now));
    }

    /// Closes every connection and stops all upkeep, as for an application in the background. Sends
    /// are still queued, and their time to live goes on running.
    pub fn pause(&self) {
        self.client.update(|state, now| state.machine.pause(now));
    }

    /// Ends a pause: dials at once, sends what has waited, and recovers what was missed.
    pub fn resume(&self) {
        self.client.update(|state, now| state.machine.resume(now));
    }

    /// While this is on, live delivery, confirmation and history go on, but missed messages are not
    /// fetched. They are when it is turned off.
    pub fn set_metered(&self, on: bool) {
        self.client.update(|state, now| state.machine.set_metered(now, on));
    }
}
