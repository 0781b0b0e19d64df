//! Finds out which hashes, sends and ids name the same message, and how long each message took.

mod guesses;
mod marks;

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::channel::{self, MessageId, StepKind};
use waku_machine::proto::{ContentTopic, MessageHash, Timestamp};
use waku_machine::record::RecordError;
use waku_machine::{Outcome, Progress, SendId};

use self::guesses::Guesses;
use self::marks::Marks;
use super::Ending;
use super::facts::{self, Dated, Fact, Taken};
use crate::names::ClientId;
use crate::recordings::Recordings;

/// One name of a message. A message goes by the last kind of name in this list that it has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Hash(MessageHash),
    Send(ClientId, SendId),
    Id(MessageId),
}

/// What the first reading has found out about a message.
#[derive(Debug)]
pub(super) struct Message {
    pub(super) key: Key,
    pub(super) hash: Option<MessageHash>,
    pub(super) began: Duration,
    pub(super) ended: Duration,
    pub(super) ending: Ending,
    /// The content topic and the timestamp with which it arrived, by which Stores list it.
    pub(super) stored_as: Option<(ContentTopic, Timestamp)>,
    /// For each client whose channel held it back, the earlier message that it waited for longest.
    pub(super) blockers: Vec<(ClientId, MessageId)>,
    /// Whether it counts in an overview.
    is_listed: bool,
}

impl Message {
    pub(super) fn took(&self) -> Duration {
        self.ended.saturating_sub(self.began)
    }

    pub(super) fn id(&self) -> Option<&MessageId> {
        if let Key::Id(id) = &self.key { Some(id) } else { None }
    }
}

#[derive(Debug)]
pub(super) struct Index {
    aliases: Aliases,
    messages: BTreeMap<Key, Message>,
}

impl Index {
    pub(super) fn of(recordings: &Recordings) -> Result<Self, RecordError> {
        let mut builder = Builder::default();
        facts::read(recordings, |dated| builder.add(recordings, dated))?;
        Ok(builder.finish())
    }

    /// The message that has this name.
    pub(super) fn find(&self, key: &Key) -> Option<&Message> {
        self.messages.get(self.aliases.resolve(key))
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = &Message> {
        self.messages.values().filter(|message| message.is_listed)
    }

    pub(super) fn has_channels(&self) -> bool {
        self.messages.values().any(|message| message.id().is_some())
    }
}

/// For each name of a message, another that is closer to the one that it goes by.
#[derive(Debug, Default)]
struct Aliases(BTreeMap<Key, Key>);

impl Aliases {
    fn resolve<'a>(&'a self, mut key: &'a Key) -> &'a Key {
        while let Some(next) = self.0.get(key) {
            key = next;
        }
        key
    }

    /// Notes that a send, which has no other name yet, is one from an earlier run.
    fn continue_as(&mut self, send: Key, earlier: Key) {
        self.0.entry(send).or_insert(earlier);
    }

    /// Notes that `alias` and `name` are one message. Two ids never are, and neither are two sends,
    /// unless they carry the same id.
    fn join(&mut self, alias: &Key, name: &Key) {
        let (alias, name) = (self.resolve(alias).clone(), self.resolve(name).clone());
        match (&alias, &name) {
            _ if alias == name => None,
            (Key::Id(_), Key::Id(_)) | (Key::Send(..), Key::Send(..)) => None,
            (Key::Hash(_), _) | (Key::Send(..), Key::Id(_)) => self.0.insert(alias, name),
            _ => self.0.insert(name, alias),
        };
    }
}

#[derive(Debug, Default)]
struct Builder {
    aliases: Aliases,
    guesses: Guesses,
    marks: BTreeMap<Key, Marks>,
    /// The latest message that a channel has got or given up. Whatever a channel releases from its
    /// backlog next has waited for this one.
    last_resolved: Option<MessageId>,
    /// When the last recording ends.
    end: Duration,
}

impl Builder {
    fn add(&mut self, recordings: &Recordings, dated: &Dated) {
        let Dated { client, at, .. } = *dated;
        let start = recordings.start(client);
        self.end = self.end.max(at);
        self.guesses.add(dated);
        match &dated.fact {
            Fact::Queued(queued) => self.marks(Key::Send(client, queued.send)).queued = Some(at),
            Fact::Progress(send, progress) => {
                let key = Key::Send(client, *send);
                if !self.marks.contains_key(&key) {
                    self.add_earlier_send(recordings, client, *send);
                }
                self.add_progress(key, at, progress);
            }
            Fact::Pushed(arrival) => self.marks(Key::Hash(arrival.hash)).add_arrival(at, arrival),
            Fact::Taken(taken) => self.add_taken(at, taken),
            Fact::Channel(step) => self.add_step(client, at, start, step),
            Fact::Cancelled(_) | Fact::Leaving(..) | Fact::Exchange(_) | Fact::Change(_) => {}
        }
    }

    fn marks(&mut self, key: Key) -> &mut Marks {
        self.marks.entry(key).or_default()
    }

    /// A send was queued before the client's recording began. With storage it keeps its id across a
    /// restart, and so an earlier run may show it.
    fn add_earlier_send(&mut self, recordings: &Recordings, client: ClientId, send: SendId) {
        let key = Key::Send(client, send);
        self.marks(key.clone()).queued = Some(recordings.start(client));
        let runs = std::iter::successors(Some(client), |run| recordings.previous_run(*run));
        let mut in_earlier_runs = runs.skip(1).map(|run| Key::Send(run, send));
        if !recordings.first_file(client).has_snapshot()
            && let Some(earlier) = in_earlier_runs.find(|it| self.marks.contains_key(it))
        {
            self.aliases.continue_as(key, earlier);
        }
    }

    fn add_progress(&mut self, key: Key, at: Duration, progress: &Progress) {
        let first_hash = match progress {
            Progress::Sent { hash, .. } => Some(*hash),
            Progress::Restamped { hash, .. } => {
                return self.aliases.join(&Key::Hash(*hash), &key);
            }
            Progress::Done(outcome) => {
                let ending = match outcome {
                    Outcome::Confirmed { .. } => Ending::Confirmed,
                    Outcome::Failed(_) => Ending::Failed,
                    _ => Ending::Accepted,
                };
                self.marks(key.clone()).outcome = Some((at, ending));
                outcome.hash()
            }
            _ => None,
        };
        if let Some(hash) = first_hash {
            self.aliases.join(&Key::Hash(hash), &key);
            self.marks(key).hash = Some(hash);
        }
    }

    fn add_taken(&mut self, at: Duration, taken: &Taken) {
        let key = Key::Hash(taken.first_hash);
        self.aliases.join(&Key::Hash(taken.arrival.hash), &key);
        self.marks(key).add_taken(at, taken);
    }

    fn add_step(&mut self, client: ClientId, at: Duration, start: Duration, step: &channel::Step) {
        let key = Key::Id(step.id().clone());
        if let Some(hash) = step.kind().hash() {
            self.aliases.join(&Key::Hash(hash), &key);
        }
        if let Some(send) = step.kind().send() {
            self.aliases.join(&Key::Send(client, send), &key);
        }
        let marks = self.marks.entry(key).or_default();
        marks.add_step(at, start, step.kind());
        match step.kind() {
            // A withdrawal comes in a sync message, and is then told as a step of its own.
            StepKind::Received(_) | StepKind::Lost | StepKind::Skipped(_) => {
                self.last_resolved = Some(step.id().clone());
            }
            StepKind::Waiting(_) => marks.is_held_back = true,
            StepKind::Ready if std::mem::take(&mut marks.is_held_back) => {
                let blocker = self.last_resolved.clone().filter(|id| id != step.id());
                marks.blockers.extend(blocker.map(|id| (client, id)));
            }
            _ => {}
        }
    }

    fn finish(mut self) -> Index {
        for (hash, send) in std::mem::take(&mut self.guesses).into_owners() {
            self.aliases.join(&Key::Hash(hash), &send);
            if self.aliases.resolve(&Key::Hash(hash)) == self.aliases.resolve(&send) {
                self.marks(send).hash.get_or_insert(hash);
            }
        }
        // In this order, the name that a message goes by comes before most of its others.
        let mut merged: BTreeMap<Key, Marks> = BTreeMap::new();
        for (key, marks) in self.marks.into_iter().rev() {
            let name = self.aliases.resolve(&key);
            let is_carrier = matches!(name, Key::Id(_)) && *name != key;
            merged.entry(name.clone()).or_default().merge(marks, is_carrier);
        }
        let to_message = |(key, marks): (Key, Marks)| (key.clone(), marks.finish(key, self.end));
        Index { aliases: self.aliases, messages: merged.into_iter().map(to_message).collect() }
    }
}
