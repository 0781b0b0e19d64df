//! Collects the facts about the chosen messages, at each client.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use waku_machine::channel::StepKind;
use waku_machine::proto::{MessageHash, Status};
use waku_machine::record::RecordError;
use waku_machine::{Progress, SendId};

use super::conditions::Conditions;
use super::facts::{self, Answer, Dated, Exchange, Fact, Question, Queued, Taken};
use super::index::{Index, Key, Message};
use crate::names::ClientId;
use crate::recordings::Recordings;

/// All that the second reading has kept.
pub(super) struct Lives<'a> {
    pub(super) recordings: &'a Recordings,
    pub(super) index: &'a Index,
    /// The conditions of each client, in the order of their ids.
    conditions: Vec<Conditions>,
    /// The facts about each chosen message, by the name that it goes by.
    facts: BTreeMap<&'a Key, Vec<Dated>>,
}

impl<'a> Lives<'a> {
    /// Reads the lives of `chosen`, and of the earlier messages that a channel held them back for.
    pub(super) fn collect(
        recordings: &'a Recordings,
        index: &'a Index,
        chosen: &[&'a Message],
    ) -> Result<Self, RecordError> {
        let blockers = chosen.iter().flat_map(|message| &message.blockers);
        let blockers = blockers.filter_map(|(_, id)| index.find(&Key::Id(id.clone())));
        let wanted: Vec<&Message> = chosen.iter().copied().chain(blockers).collect();

        let clients = (0..recordings.names().len()).map(ClientId);
        let new_conditions = |it| Conditions::new(recordings.first_file(it), recordings.start(it));
        let mut conditions: Vec<_> = clients.map(new_conditions).collect();
        let mut facts: BTreeMap<_, _> = wanted.iter().map(|it| (&it.key, Vec::new())).collect();
        facts::read(recordings, |dated| {
            conditions[dated.client.0].add(dated);
            let named = names_in(dated).into_iter().filter_map(|key| index.find(&key));
            let searched = wanted.iter().copied().filter(|it| is_searched_for(dated, it));
            let concerned: BTreeSet<&Key> = named.chain(searched).map(|it| &it.key).collect();
            for key in concerned {
                if let Some(facts) = facts.get_mut(key) {
                    facts.push(dated.clone());
                }
            }
        })?;
        Ok(Self { recordings, index, conditions, facts })
    }

    /// The life of a chosen message at each client that had to do with it.
    pub(super) fn of(&'a self, message: &'a Message) -> Vec<Life<'a>> {
        let facts = self.facts.get(&message.key).map_or(&[][..], Vec::as_slice);
        let to_life = |facts: &'a [Dated]| {
            let client = facts[0].client;
            Life {
                client,
                message,
                index: self.index,
                facts,
                conditions: &self.conditions[client.0],
            }
        };
        let lives = facts.chunk_by(|a, b| a.client == b.client).map(to_life);
        // A client may have asked a Store for that time without ever meeting the message.
        let has_met =
            |life: &Life| life.facts.iter().any(|it| !matches!(it.fact, Fact::Exchange(_)));
        lives.filter(has_met).collect()
    }
}

/// The names of messages that a fact has.
fn names_in(dated: &Dated) -> Vec<Key> {
    match &dated.fact {
        Fact::Queued(Queued { send, .. }) | Fact::Cancelled(send) | Fact::Progress(send, _) => {
            vec![Key::Send(dated.client, *send)]
        }
        Fact::Exchange(exchange) => {
            exchange.asked().iter().chain(exchange.listed()).copied().map(Key::Hash).collect()
        }
        Fact::Pushed(arrival) | Fact::Taken(Taken { arrival, .. }) => vec![Key::Hash(arrival.hash)],
        Fact::Channel(step) => vec![Key::Id(step.id().clone())],
        Fact::Leaving(..) | Fact::Change(_) => Vec::new(),
    }
}

/// Whether the fact is a query by time that should have listed the message.
fn is_searched_for(dated: &Dated, message: &Message) -> bool {
    let Fact::Exchange(exchange) = &dated.fact else { return false };
    let Question::Range { topics, times, .. } = &exchange.question else { return false };
    let Some((topic, timestamp)) = &message.stored_as else { return false };
    let is_one_page_of_many = matches!(exchange.answer, Answer::Page { is_whole: false, .. });
    let has_topic = topics.is_empty() || topics.contains(topic);
    has_topic && times.contains(timestamp) && exchange.at >= message.began && !is_one_page_of_many
}

/// The facts about one message at one client.
#[derive(Clone, Copy)]
pub(super) struct Life<'a> {
    pub(super) client: ClientId,
    pub(super) message: &'a Message,
    pub(super) facts: &'a [Dated],
    pub(super) conditions: &'a Conditions,
    index: &'a Index,
}

/// One of the client's sends of the message. A channel's message can have many.
pub(super) struct Send<'a> {
    /// It is `None` if the send is older than the recording.
    pub(super) queued: Option<&'a Queued>,
    pub(super) queued_at: Duration,
    /// When a node first took it, or else when it ended.
    pub(super) unsent_until: Duration,
    pub(super) done_at: Option<Duration>,
}

impl<'a> Life<'a> {
    pub(super) fn is_in_channel(&self) -> bool {
        self.message.id().is_some()
    }

    pub(super) fn exchanges(&self) -> impl DoubleEndedIterator<Item = &'a Exchange> + use<'a> {
        self.facts.iter().filter_map(|dated| match &dated.fact {
            Fact::Exchange(exchange) => Some(&**exchange),
            _ => None,
        })
    }

    /// The times of the channel's steps of which `is_wanted` is true.
    pub(super) fn steps(
        &self,
        is_wanted: fn(&StepKind) -> bool,
    ) -> impl DoubleEndedIterator<Item = Duration> + use<'a> {
        let is_match =
            move |it: &&Dated| matches!(&it.fact, Fact::Channel(step) if is_wanted(step.kind()));
        self.facts.iter().filter(is_match).map(|dated| dated.at)
    }

    /// Each time that the client gave out the message as one of another client.
    pub(super) fn takings(
        &self,
    ) -> impl DoubleEndedIterator<Item = (Duration, &'a Taken)> + use<'a> {
        self.facts.iter().filter_map(|dated| match &dated.fact {
            Fact::Taken(taken) if !taken.is_ours => Some((dated.at, taken)),
            _ => None,
        })
    }

    pub(super) fn sends(&self) -> Vec<Send<'a>> {
        let mut sends: BTreeMap<SendId, Send> = BTreeMap::new();
        let new = |queued, queued_at| Send {
            queued,
            queued_at,
            unsent_until: Duration::MAX,
            done_at: None,
        };
        for Dated { at, fact, .. } in self.facts {
            match fact {
                Fact::Queued(queued) => {
                    sends.insert(queued.send, new(Some(queued), *at));
                }
                Fact::Progress(id, progress @ (Progress::Sent { .. } | Progress::Done(_))) => {
                    let send = sends.entry(*id).or_insert(new(None, self.conditions.start));
                    send.unsent_until = send.unsent_until.min(*at);
                    if let Progress::Done(_) = progress {
                        send.done_at = Some(*at);
                    }
                }
                _ => {}
            }
        }
        sends.into_values().collect()
    }

    /// Whether a Store's answer lists the message.
    pub(super) fn is_listed_in(&self, exchange: &Exchange) -> bool {
        let is_ours = |hash: &MessageHash| {
            self.index.find(&Key::Hash(*hash)).is_some_and(|it| it.key == self.message.key)
        };
        exchange.listed().iter().any(is_ours)
    }

    /// Whether a refusal probably means only that the node had the message already. nwaku answers
    /// 505 then, as well as when it has nobody to relay to.
    pub(super) fn is_duplicate(&self, refused: &Exchange) -> bool {
        let may_have_relayed = |other: &Exchange| {
            other.is_transmission()
                && other.asked() == refused.asked()
                && other.at <= refused.until
                && other.status().is_none()
        };
        refused.status() == Some(Status::NoPeers) && self.exchanges().any(may_have_relayed)
    }
}
