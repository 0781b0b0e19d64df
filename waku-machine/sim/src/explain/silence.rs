//! Finds the times in which a peer owed the client an answer, and sent nothing at all.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::proto::{PeerId, Protocol};
use waku_machine::record::{Call, Entry, Output};
use waku_machine::{Command, Event, Notification, PeerFailure, StreamId};

use crate::names::secs;
use crate::recordings::Moment;
use crate::tap::Seen;

/// A shorter wait may be just a round trip.
const MIN_SILENCE: Duration = secs(1);

/// A silence that has just ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Silence {
    pub(super) peer: PeerId,
    /// When the peer was last heard. It may have been gone from then on.
    pub(super) heard_at: Duration,
    /// When it was sent the first request or ping after that.
    pub(super) asked_at: Duration,
}

#[derive(Debug)]
struct Peer {
    heard_at: Duration,
    asked_at: Option<Duration>,
    /// The latest stream that we have opened for pings.
    ping_stream: Option<StreamId>,
}

#[derive(Debug)]
pub(super) struct Silences {
    /// When the recording starts.
    start: Duration,
    peers: BTreeMap<PeerId, Peer>,
}

impl Silences {
    pub(super) fn new(start: Duration) -> Self {
        Self { start, peers: BTreeMap::new() }
    }

    fn peer(&mut self, id: PeerId) -> &mut Peer {
        self.peers.entry(id).or_insert(Peer {
            heard_at: self.start,
            asked_at: None,
            ping_stream: None,
        })
    }

    /// Returns the silences that end at this moment.
    pub(super) fn read(&mut self, moment: &Moment) -> Vec<Silence> {
        if moment.asleep_since.is_some() {
            // It is the client that did not listen.
            self.peers.values_mut().for_each(|peer| peer.asked_at = None);
        }
        for seen in moment.seen {
            self.read_traffic(moment.at, seen);
        }
        match moment.entry {
            Some(entry) => Vec::from_iter(self.read_entry(moment, entry)),
            None => {
                let peers: Vec<_> = self.peers.keys().copied().collect();
                peers.into_iter().filter_map(|peer| self.end(moment.at, peer)).collect()
            }
        }
    }

    fn read_traffic(&mut self, now: Duration, seen: &Seen) {
        match seen {
            Seen::Asked(request) => {
                self.peer(request.peer).asked_at.get_or_insert(now);
            }
            // The client has lost interest, and would not hear the answer.
            Seen::Unanswered(request) if now < request.at + MIN_SILENCE => {
                if let Some(peer) = self.peers.get_mut(&request.peer) {
                    peer.asked_at.take_if(|asked_at| *asked_at == request.at);
                }
            }
            _ => {}
        }
    }

    fn read_entry(&mut self, moment: &Moment, entry: &Entry) -> Option<Silence> {
        let peer_of = |stream: &StreamId| moment.sniffer.peer_of(stream.connection());
        let heard_or_gone = match (&entry.call, &entry.output) {
            (Call::Handle(Event::Received { stream, .. } | Event::Ended { stream }), _) => {
                peer_of(stream)?
            }
            (Call::Handle(Event::Arriving { connection, .. }), _) => {
                moment.sniffer.peer_of(*connection)?
            }
            // The pings may have gone over a stream that is older than the recording.
            (_, Some(Output::Notification(Notification::PeerLost(id, PeerFailure::Silent)))) => {
                let peer = self.peer(*id);
                peer.asked_at.get_or_insert(peer.heard_at);
                *id
            }
            (_, Some(Output::Notification(Notification::PeerLost(peer, _))))
            | (_, Some(Output::Notification(Notification::PeerDropped(peer)))) => *peer,
            (_, Some(Output::Command(Command::Open { stream, protocol: Protocol::Ping }))) => {
                self.peer(peer_of(stream)?).ping_stream = Some(*stream);
                return None;
            }
            (_, Some(Output::Command(Command::Write { stream, .. }))) => {
                let peer = self.peers.get_mut(&peer_of(stream)?)?;
                if peer.ping_stream == Some(*stream) {
                    peer.asked_at.get_or_insert(moment.at);
                }
                return None;
            }
            _ => return None,
        };
        self.end(moment.at, heard_or_gone)
    }

    fn end(&mut self, now: Duration, id: PeerId) -> Option<Silence> {
        let peer = self.peer(id);
        let heard_at = std::mem::replace(&mut peer.heard_at, now);
        let asked_at = peer.asked_at.take()?;
        (now >= asked_at + MIN_SILENCE).then_some(Silence { peer: id, heard_at, asked_at })
    }
}
