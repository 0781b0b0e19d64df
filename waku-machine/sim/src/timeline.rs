//! What happened when, on a lane for each client and peer.

mod recorded;
mod scale;
mod svg;

use std::time::Duration;

use waku_machine::proto::{PeerId, PubsubTopic, Status, WakuMessage};
use waku_machine::{ConnectionId, HealthLevel, Item, Notification, Outcome, Progress};

use crate::names::{ClientId, NodeId};
use crate::oracle::{Violation, excerpt};
use crate::tap::{Body, Seen};
use crate::weather::Spell;

/// A picture of a run: a lane for each client and peer, with faults, connections, health and the way
/// of each message.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// In order of appearance.
    peers: Vec<PeerId>,
    clients: usize,
    bars: Vec<Bar>,
    lines: Vec<Line>,
    dots: Vec<Dot>,
    /// The level of each shard, as each client last reported it.
    health: Vec<(ClientId, PubsubTopic, HealthLevel)>,
    end: Duration,
    /// What ended the run, if it ended badly.
    verdict: Option<String>,
    /// Whether the one client is a real one, which has no name.
    is_recorded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    Client(ClientId),
    Peer(PeerId),
}

/// Something that lasts.
#[derive(Clone, Debug)]
struct Bar {
    lane: Lane,
    from: Duration,
    /// `None` until it ends.
    to: Option<Duration>,
    kind: BarKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum BarKind {
    Connection(ClientId, ConnectionId),
    Health(HealthLevel),
    Fault(String),
}

/// A message between a client and a peer.
#[derive(Clone, Debug)]
struct Line {
    at: Duration,
    client: ClientId,
    peer: PeerId,
    style: Style,
    title: String,
}

/// The outcome of a send, or a gap.
#[derive(Clone, Debug)]
struct Dot {
    at: Duration,
    client: ClientId,
    style: Style,
    title: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Style {
    Taken,
    NotTaken,
    Live,
    Recovered,
    Confirmed,
    Accepted,
    Failed,
    Gap,
}

impl Timeline {
    pub(crate) fn add_seen(&mut self, now: Duration, client: ClientId, seen: &Seen) {
        self.clients = self.clients.max(client.0 + 1);
        match seen {
            Seen::Dialled(peer) => self.add_peer(*peer),
            Seen::Connected(peer, id) => {
                let kind = BarKind::Connection(client, *id);
                self.bars.push(Bar { lane: Lane::Peer(*peer), from: now, to: None, kind });
            }
            Seen::Closed(id) => {
                self.end_bar(now, |bar| bar.kind == BarKind::Connection(client, *id))
            }
            Seen::Answered(request, ..) | Seen::Unanswered(request) => {
                let Body::LightPush(push) = &request.body else { return };
                let status =
                    if let Seen::Answered(_, status, _) = seen { Some(*status) } else { None };
                let style = if status.is_some_and(Status::is_success) {
                    Style::Taken
                } else {
                    Style::NotTaken
                };
                let answer = status.map_or("no answer".into(), |status| status.to_string());
                let title = format!("{}: {answer}", excerpt(push.message.payload()));
                self.lines.push(Line { at: request.at, client, peer: request.peer, style, title });
            }
            _ => {}
        }
    }

    pub(crate) fn add_publish(
        &mut self,
        now: Duration,
        client: ClientId,
        peers: impl Iterator<Item = PeerId>,
        message: &WakuMessage,
    ) {
        let title = format!("{}: handed to gossipsub", excerpt(message.payload()));
        let line = |peer| Line { at: now, client, peer, style: Style::Taken, title: title.clone() };
        self.lines.extend(peers.map(line));
    }

    pub(crate) fn add_notification(
        &mut self,
        now: Duration,
        client: ClientId,
        notification: &Notification,
    ) {
        match notification {
            Notification::Health(topic, health) => {
                self.health.retain(|(other, shard, _)| (*other, shard) != (client, topic));
                self.health.push((client, topic.clone(), health.level()));
                let levels = self.health.iter().filter(|(other, ..)| *other == client);
                let worst = levels.map(|(.., level)| *level).min().unwrap_or(health.level());
                self.end_health(now, client);
                let kind = BarKind::Health(worst);
                self.bars.push(Bar { lane: Lane::Client(client), from: now, to: None, kind });
            }
            Notification::Delivery(_, Progress::Done(outcome)) => {
                let (style, title) = match outcome {
                    Outcome::Confirmed { hash, .. } => {
                        (Style::Confirmed, format!("confirmed {hash}"))
                    }
                    Outcome::Accepted { unconfirmed, .. } => {
                        (Style::Accepted, unconfirmed.to_string())
                    }
                    Outcome::Failed(failure) => (Style::Failed, failure.to_string()),
                    _ => return,
                };
                self.dots.push(Dot { at: now, client, style, title });
            }
            _ => {}
        }
    }

    pub(crate) fn add_item(&mut self, now: Duration, client: ClientId, item: &Item) {
        match item {
            Item::Message(message) => {
                let style = if message.is_recovered() { Style::Recovered } else { Style::Live };
                self.add_peer(message.peer());
                let title = excerpt(message.payload());
                self.lines.push(Line { at: now, client, peer: message.peer(), style, title });
            }
            Item::Gap(gap) => {
                let title = format!("gap in {:?}: {}", gap.content_topic, gap.cause);
                self.dots.push(Dot { at: now, client, style: Style::Gap, title });
            }
            _ => {}
        }
    }

    /// The client's process has ended.
    pub(crate) fn add_exit(&mut self, now: Duration, client: ClientId) {
        self.health.retain(|(other, ..)| *other != client);
        self.end_health(now, client);
    }

    /// Adds what only the world knows.
    pub(crate) fn complete(
        &mut self,
        now: Duration,
        spells: &[Spell],
        violation: Option<&Violation>,
    ) {
        for spell in spells {
            let Some(fault) = spell.fault else { continue };
            let (lane, label) = match fault.scope() {
                (Some(client), Some(node)) => {
                    let how = if fault.is_choice() { "removed by" } else { "cut from" };
                    (Lane::Peer(node.peer_id()), format!("{how} {client}"))
                }
                (Some(client), None) => (Lane::Client(client), fault.label()),
                (None, Some(node)) => (Lane::Peer(node.peer_id()), fault.label()),
                (None, None) => continue,
            };
            match lane {
                Lane::Peer(peer) => self.add_peer(peer),
                Lane::Client(client) => self.clients = self.clients.max(client.0 + 1),
            }
            let to = Some(spell.to.min(now));
            self.bars.push(Bar { lane, from: spell.from, to, kind: BarKind::Fault(label) });
        }
        self.peers.sort_by_key(|peer| NodeId::of(*peer));
        (self.end, self.verdict) = (now, violation.map(Violation::to_string));
    }

    fn add_peer(&mut self, peer: PeerId) {
        if !self.peers.contains(&peer) {
            self.peers.push(peer);
        }
    }

    fn end_health(&mut self, now: Duration, client: ClientId) {
        self.end_bar(now, |bar| bar.lane == Lane::Client(client));
    }

    fn end_bar(&mut self, now: Duration, is_it: impl Fn(&Bar) -> bool) {
        if let Some(bar) = self.bars.iter_mut().rfind(|bar| bar.to.is_none() && is_it(bar)) {
            bar.to = Some(now);
        }
    }
}
