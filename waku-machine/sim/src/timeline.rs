//! Collects what happened when in a run, for a picture with one track for each client and peer.

mod labels;
mod layout;
mod recorded;
mod scale;
mod svg;

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::proto::{MessageHash, PeerId, PubsubTopic, Status, WakuMessage};
use waku_machine::{ConnectionId, HealthLevel, Item, Notification, Outcome, Progress};

use crate::fault::Scope;
use crate::fault_history::FaultPeriod;
use crate::ledger::excerpt;
use crate::names::{ClientId, NodeId};
use crate::oracle::Violation;
use crate::tap::{Body, Request, Seen};

/// A picture of a run. It has a horizontal track for each client and peer, and shows the faults, the
/// connections, the clients' health and the way of each message.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// The peers that have a track, from top to bottom.
    peers: Vec<PeerId>,
    client_count: usize,
    bars: Vec<Bar>,
    lines: Vec<Line>,
    dots: Vec<Dot>,
    /// The health of each shard, as each client last reported it.
    health: BTreeMap<ClientId, BTreeMap<PubsubTopic, HealthLevel>>,
    /// The time at which the picture ends.
    end: Duration,
    /// The text of the violation that ended the run, if one did.
    violation: Option<String>,
    /// The names of recorded clients. It is empty for a world, whose clients go by their ids.
    names: Vec<String>,
    /// For each message that a node has not refused, when the first such request was made.
    offered_at: BTreeMap<MessageHash, Duration>,
}

/// One horizontal band of the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Track {
    Client(ClientId),
    Peer(PeerId),
}

/// A horizontal bar on one track, for something that lasts.
#[derive(Clone, Debug)]
struct Bar {
    track: Track,
    from: Duration,
    /// `None` until it ends.
    to: Option<Duration>,
    kind: BarKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum BarKind {
    /// This client has this connection to the track's peer.
    Connection(ClientId, ConnectionId),
    /// The worst shard of the track's client has this health.
    Health(HealthLevel),
    /// A fault with this label is on.
    Fault(String),
}

/// A vertical line, for a message that passes between a client and a peer.
#[derive(Clone, Debug)]
struct Line {
    at: Duration,
    client: ClientId,
    peer: PeerId,
    hash: Option<MessageHash>,
    style: LineStyle,
    /// The text that a browser shows when the pointer is on it.
    tooltip: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LineStyle {
    /// The client has sent the message, and the peer or gossipsub has taken it.
    Taken,
    /// The client has sent the message, and the peer has refused it or has not answered.
    NotTaken,
    /// The client has sent the message, and the peer has answered 505 at this time. nwaku says that
    /// when it has nobody to relay to, and also when it has the message already.
    NotRelayed(Duration),
    /// The client has delivered a message that came live from the peer.
    Live,
    /// The client has delivered a message that came from the peer's Store.
    Recovered,
}

/// A small square on a client's track, for the outcome of a send or for a gap.
#[derive(Clone, Debug)]
struct Dot {
    at: Duration,
    client: ClientId,
    style: DotStyle,
    /// The text that a browser shows when the pointer is on it.
    tooltip: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DotStyle {
    Confirmed,
    Accepted,
    Failed,
    Gap,
}

impl Timeline {
    /// Adds a piece of a client's traffic.
    pub(crate) fn add_seen(&mut self, now: Duration, client: ClientId, seen: &Seen) {
        self.add_track(Track::Client(client));
        match seen {
            Seen::Dialled(peer) => self.add_track(Track::Peer(*peer)),
            Seen::Connected(peer, id) => {
                // A dial that a recording has inherited has its bar already.
                self.end_bar(now, |bar| bar.kind == BarKind::Connection(client, *id));
                self.add_track(Track::Peer(*peer));
                self.begin_bar(now, Track::Peer(*peer), BarKind::Connection(client, *id));
            }
            Seen::Closed(id) => {
                self.end_bar(now, |bar| bar.kind == BarKind::Connection(client, *id));
            }
            Seen::Answered(request, status, ..) => {
                self.add_request(now, client, request, Some(*status));
            }
            Seen::Unanswered(request) => self.add_request(now, client, request, None),
            _ => {}
        }
    }

    /// Adds a line for a request that has ended, if it is a LightPush request.
    fn add_request(
        &mut self,
        now: Duration,
        client: ClientId,
        request: &Request,
        status: Option<Status>,
    ) {
        let Body::LightPush(lightpush) = &request.body else { return };
        let hash = lightpush.pubsub_topic.as_ref().map(|shard| lightpush.message.hash(shard));
        if let Some(hash) = hash
            && status.is_none_or(Status::is_success)
        {
            let offered_at = self.offered_at.entry(hash).or_insert(request.at);
            *offered_at = request.at.min(*offered_at);
        }
        let style = match status {
            Some(Status::NoPeers) => LineStyle::NotRelayed(now),
            Some(status) if status.is_success() => LineStyle::Taken,
            _ => LineStyle::NotTaken,
        };
        let answer = status.map_or("no answer".into(), |status| status.to_string());
        let tooltip = format!("{}: {answer}", excerpt(lightpush.message.payload()));
        self.lines.push(Line { at: request.at, client, peer: request.peer, hash, style, tooltip });
    }

    /// Whether the line is a 505 for a message that some node may have relayed by then.
    fn is_duplicate(&self, line: &Line) -> bool {
        let LineStyle::NotRelayed(answered_at) = line.style else { return false };
        line.hash.and_then(|hash| self.offered_at.get(&hash)).is_some_and(|at| *at <= answered_at)
    }

    /// Adds a message that a relay client's gossipsub has sent to these peers.
    pub(crate) fn add_publish(
        &mut self,
        now: Duration,
        client: ClientId,
        peers: impl Iterator<Item = PeerId>,
        shard: &PubsubTopic,
        message: &WakuMessage,
    ) {
        let hash = Some(message.hash(shard));
        for peer in peers {
            let tooltip = format!("{}: handed to gossipsub", excerpt(message.payload()));
            self.lines.push(Line { at: now, client, peer, hash, style: LineStyle::Taken, tooltip });
        }
    }

    pub(crate) fn add_notification(
        &mut self,
        now: Duration,
        client: ClientId,
        notification: &Notification,
    ) {
        match notification {
            Notification::Health(shard, health) => {
                self.add_health(now, client, shard, health.level())
            }
            Notification::Delivery(_, Progress::Done(outcome)) => {
                self.add_outcome(now, client, outcome)
            }
            _ => {}
        }
    }

    fn add_health(
        &mut self,
        now: Duration,
        client: ClientId,
        shard: &PubsubTopic,
        level: HealthLevel,
    ) {
        let shards = self.health.entry(client).or_default();
        shards.insert(shard.clone(), level);
        let worst = shards.values().copied().min().unwrap_or(level);
        self.end_health_bar(now, client);
        self.begin_bar(now, Track::Client(client), BarKind::Health(worst));
    }

    fn add_outcome(&mut self, now: Duration, client: ClientId, outcome: &Outcome) {
        let dot = |style, tooltip| Dot { at: now, client, style, tooltip };
        self.dots.push(match outcome {
            Outcome::Confirmed { hash, .. } => {
                dot(DotStyle::Confirmed, format!("confirmed {hash}"))
            }
            Outcome::Accepted { hash, unconfirmed, .. } => {
                dot(DotStyle::Accepted, format!("accepted {hash}: {unconfirmed}"))
            }
            Outcome::Failed(failure) => dot(DotStyle::Failed, failure.to_string()),
            _ => return,
        });
    }

    /// Adds an item that a subscription or a query has yielded.
    pub(crate) fn add_item(&mut self, now: Duration, client: ClientId, item: &Item) {
        match item {
            Item::Message(message) => {
                let peer = message.peer();
                let style =
                    if message.is_recovered() { LineStyle::Recovered } else { LineStyle::Live };
                let tooltip = excerpt(message.payload());
                self.add_track(Track::Peer(peer));
                let hash = Some(message.hash());
                self.lines.push(Line { at: now, client, peer, hash, style, tooltip });
            }
            Item::Gap(gap) => {
                let tooltip = format!("gap in {:?}: {}", gap.content_topic, gap.cause);
                self.dots.push(Dot { at: now, client, style: DotStyle::Gap, tooltip });
            }
            _ => {}
        }
    }

    /// The client's process has ended.
    pub(crate) fn add_exit(&mut self, now: Duration, client: ClientId) {
        self.health.remove(&client);
        self.end_health_bar(now, client);
    }

    /// Ends the picture at `now`, and adds what only the world knows: the faults and the violation.
    pub(crate) fn complete(
        &mut self,
        now: Duration,
        periods: &[FaultPeriod],
        violation: Option<&Violation>,
    ) {
        for period in periods {
            self.add_fault(now, period);
        }
        self.peers.sort_by_key(|peer| NodeId::of(*peer));
        self.end = now;
        self.violation = violation.map(Violation::to_string);
    }

    /// Adds a bar for `period`, if its cause was an injected fault.
    fn add_fault(&mut self, now: Duration, period: &FaultPeriod) {
        let Some(fault) = period.fault() else { return };
        let track = match fault.scope() {
            Scope::Client(client) => Track::Client(client),
            Scope::Node(node) | Scope::Pair(_, node) => Track::Peer(node.peer_id()),
        };
        let label = match fault.scope() {
            Scope::Pair(client, _) if fault.is_choice() => format!("removed by {client}"),
            Scope::Pair(client, _) => format!("cut from {client}"),
            Scope::Client(_) | Scope::Node(_) => fault.label(),
        };
        self.add_track(track);
        let to = Some(period.to.min(now));
        self.bars.push(Bar { track, from: period.from, to, kind: BarKind::Fault(label) });
    }

    /// Makes sure that the picture has this track.
    fn add_track(&mut self, track: Track) {
        match track {
            Track::Client(client) => self.client_count = self.client_count.max(client.0 + 1),
            Track::Peer(peer) if !self.peers.contains(&peer) => self.peers.push(peer),
            Track::Peer(_) => {}
        }
    }

    fn begin_bar(&mut self, now: Duration, track: Track, kind: BarKind) {
        self.bars.push(Bar { track, from: now, to: None, kind });
    }

    /// Ends the latest bar that has not ended and that `matches`, if there is one.
    fn end_bar(&mut self, now: Duration, matches: impl Fn(&Bar) -> bool) {
        if let Some(bar) = self.bars.iter_mut().rfind(|bar| bar.to.is_none() && matches(bar)) {
            bar.to = Some(now);
        }
    }

    /// The only kind of bar that can be open on a client's track is that of its health.
    fn end_health_bar(&mut self, now: Duration, client: ClientId) {
        self.end_bar(now, |bar| bar.track == Track::Client(client));
    }
}
