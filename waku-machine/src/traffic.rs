//! Counts the bytes and requests that the client exchanges, by peer and protocol.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::{PeerId, Protocol};

/// How many peers have counts of their own. It is several times as many as a client is connected to
/// with the default settings.
const MAX_PEERS: usize = 256;

/// What a client has exchanged with one peer in one protocol, from
/// [`Client::traffic`](crate::Client::traffic).
///
/// The bytes are those of the streams, with their length prefixes. They do not include what
/// protocol negotiation, the muxer, Noise and TCP add. For Relay they are those of the messages,
/// without gossipsub's own traffic and without the copies that it forwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    peer: Option<PeerId>,
    protocol: Protocol,
    counts: Counts,
}

impl Traffic {
    /// The peer. It is `None` for the sum of the peers that have made room for more recent ones, and
    /// for messages published by Relay, since gossipsub does not say to whom they go.
    pub fn peer(&self) -> Option<PeerId> {
        self.peer
    }

    /// The protocol.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// How many requests the client has made, whether or not they were answered. A message that it
    /// has published by Relay counts as one.
    pub fn requests_sent(&self) -> u64 {
        self.counts.requests_sent
    }

    /// How many requests the peer has made. A Filter push, a relayed message and a stream of pings
    /// each count as one.
    pub fn requests_received(&self) -> u64 {
        self.counts.requests_received
    }

    /// How many bytes of requests and responses the client has handed to its adapter.
    pub fn bytes_sent(&self) -> u64 {
        self.counts.bytes_sent
    }

    /// How many bytes of requests and responses the client has read.
    pub fn bytes_received(&self) -> u64 {
        self.counts.bytes_received
    }
}

/// The counts of one peer and protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) requests_sent: u64,
    pub(crate) requests_received: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
}

impl Counts {
    /// Counts a request of ours that is `len` bytes long.
    pub(crate) fn add_request(&mut self, len: usize) {
        self.requests_sent += 1;
        self.bytes_sent += len as u64;
    }

    fn add(&mut self, other: Self) {
        self.requests_sent += other.requests_sent;
        self.requests_received += other.requests_received;
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
    }
}

#[derive(Debug, Default)]
struct PeerCounts {
    by_protocol: BTreeMap<Protocol, Counts>,
    /// The value of `uses` when this peer was last counted.
    last_use: u64,
}

/// The counts of the peers that were active most recently, and the sum of all others.
#[derive(Debug, Default)]
pub(crate) struct TrafficMeter {
    peers: BTreeMap<PeerId, PeerCounts>,
    others: BTreeMap<Protocol, Counts>,
    /// How often a peer has been counted, which orders the peers by their last activity.
    uses: u64,
}

impl TrafficMeter {
    /// The counts to add to for `peer`.
    pub(crate) fn of(&mut self, peer: PeerId, protocol: Protocol) -> &mut Counts {
        if self.peers.len() >= MAX_PEERS && !self.peers.contains_key(&peer) {
            self.forget_longest_idle_peer();
        }
        self.uses += 1;
        let counts = self.peers.entry(peer).or_default();
        counts.last_use = self.uses;
        counts.by_protocol.entry(protocol).or_default()
    }

    /// The counts to add to for traffic whose peer is not known.
    pub(crate) fn of_others(&mut self, protocol: Protocol) -> &mut Counts {
        self.others.entry(protocol).or_default()
    }

    pub(crate) fn list(&self) -> Vec<Traffic> {
        let named = self.peers.iter().map(|(peer, counts)| (Some(*peer), &counts.by_protocol));
        let mut list = Vec::new();
        for (peer, by_protocol) in named.chain([(None, &self.others)]) {
            for (&protocol, &counts) in by_protocol {
                list.push(Traffic { peer, protocol, counts });
            }
        }
        list
    }

    fn forget_longest_idle_peer(&mut self) {
        let idle = self.peers.iter().min_by_key(|(_, counts)| counts.last_use);
        let Some((&peer, _)) = idle else { return };
        for (protocol, counts) in self.peers.remove(&peer).unwrap_or_default().by_protocol {
            self.of_others(protocol).add(counts);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::peer;

    #[test]
    fn idle_peers_make_room_and_stay_in_the_totals() {
        let mut meter = TrafficMeter::default();
        for number in 1..=1000 {
            meter.of(peer(0), Protocol::Store).add_request(1);
            meter.of(peer(number), Protocol::Store).add_request(10);
        }

        let list = meter.list();
        assert_eq!(list.len(), MAX_PEERS + 1);
        assert_eq!((list[0].peer(), list[0].requests_sent()), (Some(peer(0)), 1000));
        assert_eq!(list.iter().map(Traffic::requests_sent).sum::<u64>(), 2000);
        assert_eq!(list.iter().map(Traffic::bytes_sent).sum::<u64>(), 11_000);
    }
}
