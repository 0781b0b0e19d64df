//! Reduces the entries of recordings to the facts that can explain a message. No fact holds a payload.

mod exchange;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use waku_machine::proto::{
    ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage, filter,
};
use waku_machine::record::{Call, Entry, Output, RecordError};
use waku_machine::relay::{PublishId, RelayCommand, RelayEvent};
use waku_machine::{
    Command, ErrandId, Event, Item, Network, Notification, Outgoing, Progress, QueryId, Received,
    SendId, SubscriptionId, channel,
};

pub(super) use self::exchange::{Answer, Exchange, Question};
use super::silence::{Silence, Silences};
use crate::names::ClientId;
use crate::recordings::{Moment, Recordings};
use crate::tap::{Body, Seen};

/// A fact, with where and when it became known.
#[derive(Clone, Debug)]
pub(super) struct Dated {
    pub(super) client: ClientId,
    pub(super) at: Duration,
    /// How many facts came before it. This orders those of one instant.
    pub(super) number: u64,
    pub(super) fact: Fact,
}

#[derive(Clone, Debug)]
pub(super) enum Fact {
    Queued(Queued),
    Cancelled(SendId),
    Progress(SendId, Progress),
    /// A message of ours has been given to a peer, to gossipsub or to the prover under this hash.
    Leaving(MessageHash, Content),
    /// A request has ended.
    Exchange(Rc<Exchange>),
    /// A message has come by Filter or by relay.
    Pushed(Arrival),
    Taken(Taken),
    Channel(channel::Step),
    /// Something that is about the client, and not about one message.
    Change(Change),
}

/// A digest of a message's content topic and payload, which do not change with its timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Content(u64);

impl Content {
    fn of(message: &WakuMessage) -> Self {
        Self(FxBuildHasher.hash_one((message.content_topic().as_str(), message.payload())))
    }
}

/// The client has accepted a send.
#[derive(Clone, Debug)]
pub(super) struct Queued {
    pub(super) send: SendId,
    pub(super) content: Content,
    pub(super) topic: ContentTopic,
    pub(super) shard: Option<PubsubTopic>,
    pub(super) payload_len: usize,
    /// How many earlier sends no node had taken yet.
    pub(super) ahead: usize,
}

/// A message, as it has come from a peer.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    /// Its hash on the wire.
    pub(super) hash: MessageHash,
    pub(super) peer: Option<PeerId>,
    pub(super) topic: ContentTopic,
    pub(super) timestamp: Option<Timestamp>,
    /// How far its timestamp lay in the past by the client's clock.
    pub(super) age: Duration,
}

/// The application or a channel has taken a message from the client.
#[derive(Clone, Debug)]
pub(super) struct Taken {
    pub(super) arrival: Arrival,
    /// Its hash under its first timestamp.
    pub(super) first_hash: MessageHash,
    pub(super) is_recovered: bool,
    pub(super) is_ours: bool,
    /// When its subscription was made. For a query's message, that is the client's first one.
    pub(super) subscribed_at: Duration,
    /// When its query was opened, if it is the result of one.
    pub(super) queried_at: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) enum Change {
    /// The client has told of its peers, its health or its subscriptions, or has warned.
    Told(Notification),
    Silent(Silence),
    /// The client has not run since this time.
    Slept(Duration),
    /// A write to storage that began at this time is durable.
    Saved(Duration),
    ClockSetBack,
    Paused(bool),
    Metered(bool),
    NetworkChanged,
    ShuttingDown,
    /// The recording ends.
    End,
}

/// Gives `take` each fact of the recordings.
pub(super) fn read(
    recordings: &Recordings,
    mut take: impl FnMut(&Dated),
) -> Result<(), RecordError> {
    let mut current: Option<Reader> = None;
    let mut number = 0;
    recordings.read(|moment| {
        let reader = current.get_or_insert_with(|| Reader::new(recordings, moment.client));
        reader.read(moment);
        for fact in reader.facts.drain(..) {
            take(&Dated { client: moment.client, at: moment.at, number, fact });
            number += 1;
        }
        if moment.entry.is_none() {
            current = None;
        }
    })
}

/// Follows one client.
struct Reader {
    network: Network,
    /// When its recording starts.
    start: Duration,
    /// The sends that no node has taken yet.
    unsent: BTreeSet<SendId>,
    /// When each subscription was made.
    subscriptions: BTreeMap<SubscriptionId, Duration>,
    /// When each query that is running was opened.
    queries: BTreeMap<QueryId, Duration>,
    proofs: BTreeMap<ErrandId, Errand>,
    publishes: BTreeMap<PublishId, Errand>,
    saving_since: Option<Duration>,
    silences: Silences,
    /// The facts of the current entry.
    facts: Vec<Fact>,
}

/// A message that the prover or gossipsub has been given.
struct Errand {
    hash: MessageHash,
    at: Duration,
}

impl Reader {
    fn new(recordings: &Recordings, client: ClientId) -> Self {
        Self {
            network: recordings.first_file(client).config().network().clone(),
            start: recordings.start(client),
            unsent: BTreeSet::new(),
            subscriptions: BTreeMap::new(),
            queries: BTreeMap::new(),
            proofs: BTreeMap::new(),
            publishes: BTreeMap::new(),
            saving_since: None,
            silences: Silences::new(recordings.start(client)),
            facts: Vec::new(),
        }
    }

    fn read(&mut self, moment: &Moment) {
        if let Some(since) = moment.asleep_since {
            self.change(Change::Slept(since));
        }
        if moment.is_clock_set_back {
            self.change(Change::ClockSetBack);
        }
        for silence in self.silences.read(moment) {
            self.change(Change::Silent(silence));
        }
        for seen in moment.seen {
            self.read_traffic(moment, seen);
        }
        match moment.entry {
            Some(entry) => {
                self.read_call(moment.at, entry);
                self.read_output(moment.at, entry);
            }
            None => {
                for proof in std::mem::take(&mut self.proofs).into_values() {
                    let answer = Answer::None("the recording ends");
                    self.end_errand(proof.at, moment.at, Question::Proof(proof.hash), answer);
                }
                self.change(Change::End);
            }
        }
    }

    fn change(&mut self, change: Change) {
        self.facts.push(Fact::Change(change));
    }

    fn read_traffic(&mut self, moment: &Moment, seen: &Seen) {
        match seen {
            Seen::Asked(request) => {
                if let Body::LightPush(request) = &request.body
                    && let Some(hash) =
                        request.pubsub_topic.as_ref().map(|it| request.message.hash(it))
                {
                    self.facts.push(Fact::Leaving(hash, Content::of(&request.message)));
                }
            }
            Seen::Pushed(push) => self.facts.extend(self.pushed(moment, push)),
            _ => self.facts.extend(Exchange::of(moment, seen).map(|it| Fact::Exchange(it.into()))),
        }
    }

    /// Returns `None` for a relay client's own message, which the sniffer counts as a push too.
    fn pushed(&self, moment: &Moment, push: &filter::Push) -> Option<Fact> {
        let entry = moment.entry?;
        let peer = match &entry.call {
            Call::Handle(Event::Received { stream, .. }) => {
                moment.sniffer.peer_of(stream.connection())
            }
            Call::Handle(Event::Relay(RelayEvent::Received { peer, .. })) => Some(*peer),
            _ => return None,
        };
        let shard = self.shard(push.pubsub_topic.as_ref(), &push.message)?;
        Some(Fact::Pushed(arrival(entry, &push.message, &shard, peer)))
    }

    fn shard(&self, named: Option<&PubsubTopic>, message: &WakuMessage) -> Option<PubsubTopic> {
        named.cloned().or_else(|| self.network.route(message.content_topic()).ok())
    }

    fn read_call(&mut self, at: Duration, entry: &Entry) {
        match &entry.call {
            Call::Handle(Event::Proved { errand, proof }) => {
                let Some(asked) = self.proofs.remove(errand) else { return };
                let answer = match proof {
                    Some(_) => Answer::Done,
                    None => Answer::Declined("the prover gave no proof".into()),
                };
                self.end_errand(asked.at, at, Question::Proof(asked.hash), answer);
            }
            Call::Handle(Event::ProofFailed { errand, reason }) => {
                let Some(asked) = self.proofs.remove(errand) else { return };
                let answer = Answer::Declined(format!("the prover failed: {reason}"));
                self.end_errand(asked.at, at, Question::Proof(asked.hash), answer);
            }
            Call::Handle(Event::Relay(RelayEvent::Published { id, result })) => {
                let Some(asked) = self.publishes.remove(id) else { return };
                let answer = match result {
                    Ok(_) => Answer::Done,
                    Err(error) => Answer::Declined(format!("gossipsub did not send it: {error:?}")),
                };
                self.end_errand(asked.at, at, Question::Publish(asked.hash), answer);
            }
            Call::Cancel(send) => self.facts.push(Fact::Cancelled(*send)),
            Call::Note(note) => {
                self.facts.extend(channel::Step::from_note(note).map(Fact::Channel))
            }
            Call::CancelQuery(query) => {
                self.queries.remove(query);
            }
            Call::HandleSaved => {
                if let Some(since) = self.saving_since.take() {
                    self.change(Change::Saved(since));
                }
            }
            Call::Pause => self.change(Change::Paused(true)),
            Call::Resume | Call::BeginShortSync(_) => self.change(Change::Paused(false)),
            Call::SetMetered(on) => self.change(Change::Metered(*on)),
            Call::NetworkChanged => self.change(Change::NetworkChanged),
            Call::Shutdown(_) => self.change(Change::ShuttingDown),
            _ => {}
        }
    }

    fn read_output(&mut self, at: Duration, entry: &Entry) {
        let Some(output) = &entry.output else { return };
        match (&entry.call, output) {
            (Call::Send(message), Output::Queued(send)) => self.read_send(*send, message),
            (_, Output::Subscribed(subscription)) => {
                self.subscriptions.insert(*subscription, at);
            }
            (_, Output::Queried(query)) => {
                self.queries.insert(*query, at);
            }
            (Call::PollHistory(query), Output::End) => {
                self.queries.remove(query);
            }
            (_, Output::Item(Item::Message(received))) => self.read_item(entry, received),
            (_, Output::Save(_)) => self.saving_since = Some(at),
            (_, Output::Command(command)) => self.read_command(at, command),
            (_, Output::Notification(Notification::Delivery(send, progress))) => {
                if let Progress::Sent { .. } | Progress::Done(_) = progress {
                    self.unsent.remove(send);
                }
                self.facts.push(Fact::Progress(*send, progress.clone()));
            }
            (
                _,
                Output::Notification(Notification::Readable(_) | Notification::HistoryReadable(_)),
            ) => {}
            (_, Output::Notification(told)) => self.change(Change::Told(told.clone())),
            _ => {}
        }
    }

    fn read_send(&mut self, send: SendId, outgoing: &Outgoing) {
        let message = outgoing.get_message();
        self.facts.push(Fact::Queued(Queued {
            send,
            content: Content::of(message),
            topic: message.content_topic().clone(),
            shard: self.shard(outgoing.get_pubsub_topic(), message),
            payload_len: message.payload().len(),
            ahead: self.unsent.len(),
        }));
        self.unsent.insert(send);
    }

    fn read_item(&mut self, entry: &Entry, received: &Received) {
        let (subscribed_at, queried_at) = match &entry.call {
            Call::PollHistory(query) => {
                let queried_at = self.queries.get(query).copied().unwrap_or(self.start);
                (self.subscriptions.values().next(), Some(queried_at))
            }
            Call::PollReceived(subscription) => (self.subscriptions.get(subscription), None),
            _ => return,
        };
        let peer = Some(received.peer());
        self.facts.push(Fact::Taken(Taken {
            arrival: arrival(entry, received.message(), received.pubsub_topic(), peer),
            first_hash: received.hash(),
            is_recovered: received.is_recovered(),
            is_ours: received.is_ours(),
            subscribed_at: subscribed_at.copied().unwrap_or(self.start),
            queried_at,
        }));
    }

    fn read_command(&mut self, at: Duration, command: &Command) {
        match command {
            Command::Prove { errand, topic, message } => {
                let hash = message.hash(topic);
                self.proofs.insert(*errand, Errand { hash, at });
                self.facts.push(Fact::Leaving(hash, Content::of(message)));
            }
            Command::ProveWithId { errand, request } => {
                let hash = request.message().hash(request.topic());
                self.proofs.insert(*errand, Errand { hash, at });
                self.facts.push(Fact::Leaving(hash, Content::of(request.message())));
            }
            Command::Abandon { errand } => {
                let Some(asked) = self.proofs.remove(errand) else { return };
                let answer = Answer::None("the client stops waiting");
                self.end_errand(asked.at, at, Question::Proof(asked.hash), answer);
            }
            Command::Relay(RelayCommand::Publish { id, topic, data }) => {
                let Ok(message) = WakuMessage::from_bytes(data.clone()) else { return };
                let hash = message.hash(topic);
                self.publishes.insert(*id, Errand { hash, at });
                self.facts.push(Fact::Leaving(hash, Content::of(&message)));
            }
            _ => {}
        }
    }

    fn end_errand(&mut self, at: Duration, until: Duration, question: Question, answer: Answer) {
        let exchange = Exchange { at, until, peer: None, question, answer };
        self.facts.push(Fact::Exchange(exchange.into()));
    }
}

fn arrival(
    entry: &Entry,
    message: &WakuMessage,
    shard: &PubsubTopic,
    peer: Option<PeerId>,
) -> Arrival {
    let timestamp = message.timestamp();
    let age = timestamp.map(|timestamp| entry.now.wall().since(timestamp)).unwrap_or_default();
    let topic = message.content_topic().clone();
    Arrival { hash: message.hash(shard), peer, topic, timestamp, age }
}
