//! The calls by which an application steers a running client's use of the network.

use waku_machine::ConfigError;
use waku_machine::proto::{PeerAddress, PeerId};

use super::Client;

/// Steering the client's use of the network. None of these calls waits.
impl<R> Client<R> {
    /// Adds a peer of the user's own, or a new first address for one. It fails if the address
    /// cannot be dialled here, or if that would make more than 4,096 peers.
    pub fn add_peer(&self, address: PeerAddress) -> Result<(), ConfigError> {
        self.shared.update(|state, now| state.client().add_peer(now, address))
    }

    /// Disconnects and forgets a peer. Discovery does not bring it back.
    pub fn remove_peer(&self, peer: PeerId) {
        self.shared.update(|state, now| state.client().remove_peer(now, peer));
    }

    /// Says that the device has moved to another network. The client redials at once, instead of
    /// when its connections have missed their pings.
    pub fn network_changed(&self) {
        self.shared.update(|state, now| state.client().network_changed(now));
    }

    /// Drops every connection, forgets every peer's failures, and looks for peers as at the start.
    pub fn reconnect(&self) {
        self.shared.update(|state, now| state.client().reconnect(now));
    }

    /// Closes every connection and stops all upkeep, as for an application in the background. Sends
    /// are still queued, and their time to live goes on running.
    pub fn pause(&self) {
        self.shared.update(|state, now| state.client().pause(now));
    }

    /// Ends a pause: dials at once, sends what has waited, and recovers what was missed.
    pub fn resume(&self) {
        self.shared.update(|state, now| state.client().resume(now));
    }

    /// While this is on, live delivery, confirmation and history go on, but missed messages are not
    /// fetched. They are when it is turned off.
    pub fn set_metered(&self, on: bool) {
        self.shared.update(|state, now| state.client().set_metered(now, on));
    }

    /// While this is on, the client keeps no spare connections, and does all its pings, renewals and
    /// comparisons with the Stores in one burst every four minutes. Messages still leave and arrive
    /// at once. A quiet connection that breaks without a word is noticed only in the next burst, and
    /// what was missed is then recovered.
    pub fn set_low_power(&self, on: bool) {
        self.shared.update(|state, now| state.client().set_low_power(now, on));
    }
}
