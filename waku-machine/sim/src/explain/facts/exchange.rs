//! One request, from when it was made until it was answered or given up.

use std::ops::RangeInclusive;
use std::time::Duration;

use waku_machine::proto::{ContentTopic, MessageHash, PeerId, Status, Timestamp, filter, store};
use waku_machine::record::{Call, Output};
use waku_machine::{Command, Event, StreamError};

use crate::recordings::Moment;
use crate::tap::{Body, Seen};

/// How much of a peer's description of an error is kept. That is enough for a sentence.
const MAX_DESCRIPTION_CHARS: usize = 200;
/// The length of a Store's page if the request sets none.
const DEFAULT_PAGE_LEN: u64 = 20;

#[derive(Clone, Debug)]
pub(in crate::explain) struct Exchange {
    pub(in crate::explain) at: Duration,
    pub(in crate::explain) until: Duration,
    pub(in crate::explain) peer: Option<PeerId>,
    pub(in crate::explain) question: Question,
    pub(in crate::explain) answer: Answer,
}

#[derive(Clone, Debug)]
pub(in crate::explain) enum Question {
    LightPush(MessageHash),
    /// The message is handed to gossipsub.
    Publish(MessageHash),
    /// The application is asked for the message's RLN proof.
    Proof(MessageHash),
    /// A Store is asked for these hashes.
    Lookup {
        hashes: Vec<MessageHash>,
        wants_data: bool,
    },
    /// A Store is asked for a page of the messages of some topics and times.
    Range {
        topics: Vec<ContentTopic>,
        times: RangeInclusive<Timestamp>,
        wants_data: bool,
    },
    Filter(filter::Action, Vec<ContentTopic>),
}

#[derive(Clone, Debug)]
pub(in crate::explain) enum Answer {
    /// The request has succeeded.
    Done,
    /// A Store has these messages. If the page is whole, it has no other that was asked for.
    Page { hashes: Vec<MessageHash>, is_whole: bool },
    /// The peer has answered with an error, and with this description.
    Refused(Status, String),
    /// Gossipsub or the prover has failed, as the text says.
    Declined(String),
    /// No answer has come. The text says what ended the wait.
    None(&'static str),
}

impl Exchange {
    /// The request that `seen` ends, if it ends one.
    pub(super) fn of(moment: &Moment, seen: &Seen) -> Option<Self> {
        let (request, answer) = match seen {
            Seen::Answered(request, status, _, description) if !status.is_success() => {
                let description = description.chars().take(MAX_DESCRIPTION_CHARS).collect();
                (request, Answer::Refused(*status, description))
            }
            Seen::Answered(request, _, entries, _) => match &request.body {
                Body::Store(query) => (request, page(query, entries)),
                _ => (request, Answer::Done),
            },
            Seen::Unanswered(request) => (request, Answer::None(end_of_wait(moment))),
            _ => return None,
        };
        let question = match &request.body {
            Body::LightPush(it) => Question::LightPush(it.message.hash(it.pubsub_topic.as_ref()?)),
            Body::Store(it) if it.hashes.is_empty() => Question::Range {
                topics: it.content_topics.clone(),
                times: it.time_start.unwrap_or(Timestamp::MIN)
                    ..=it.time_end.unwrap_or(Timestamp::MAX),
                wants_data: it.include_data,
            },
            Body::Store(it) => {
                Question::Lookup { hashes: it.hashes.clone(), wants_data: it.include_data }
            }
            Body::Filter(it) => Question::Filter(it.action, it.content_topics.clone()),
            Body::Other => return None,
        };
        Some(Self { at: request.at, until: moment.at, peer: Some(request.peer), question, answer })
    }

    /// The hashes that the request names.
    pub(in crate::explain) fn asked(&self) -> &[MessageHash] {
        match &self.question {
            Question::LightPush(hash) | Question::Publish(hash) | Question::Proof(hash) => {
                std::slice::from_ref(hash)
            }
            Question::Lookup { hashes, .. } => hashes,
            Question::Range { .. } | Question::Filter(..) => &[],
        }
    }

    /// The hashes that a Store's answer lists.
    pub(in crate::explain) fn listed(&self) -> &[MessageHash] {
        if let Answer::Page { hashes, .. } = &self.answer { hashes } else { &[] }
    }

    pub(in crate::explain) fn is_to_store(&self) -> bool {
        matches!(self.question, Question::Lookup { .. } | Question::Range { .. })
    }

    /// Whether it asks a Store only whether it has certain messages.
    pub(in crate::explain) fn is_presence_check(&self) -> bool {
        matches!(self.question, Question::Lookup { wants_data: false, .. })
    }

    /// Whether it hands a message of ours to the network.
    pub(in crate::explain) fn is_transmission(&self) -> bool {
        matches!(self.question, Question::LightPush(_) | Question::Publish(_))
    }

    /// Whether it asks a Store for whole messages, and not only for their hashes.
    pub(in crate::explain) fn wants_data(&self) -> bool {
        matches!(
            self.question,
            Question::Lookup { wants_data: true, .. } | Question::Range { wants_data: true, .. }
        )
    }

    pub(in crate::explain) fn has_succeeded(&self) -> bool {
        matches!(self.answer, Answer::Done | Answer::Page { .. })
    }

    pub(in crate::explain) fn status(&self) -> Option<Status> {
        if let Answer::Refused(status, _) = self.answer { Some(status) } else { None }
    }

    pub(in crate::explain) fn is_open_at(&self, time: Duration) -> bool {
        (self.at..self.until).contains(&time)
    }

    pub(in crate::explain) fn took(&self) -> Duration {
        self.until.saturating_sub(self.at)
    }
}

fn page(query: &store::Request, entries: &[store::Entry]) -> Answer {
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_LEN);
    let is_only_page = query.cursor.is_none() && (entries.len() as u64) < limit;
    let hashes = entries.iter().map(|entry| entry.hash).collect();
    Answer::Page { hashes, is_whole: is_only_page || !query.hashes.is_empty() }
}

/// What has ended a request that has no answer.
fn end_of_wait(moment: &Moment) -> &'static str {
    let Some(entry) = moment.entry else { return "the recording ends" };
    match (&entry.call, &entry.output) {
        (Call::Handle(Event::Closed { .. }), _) => "the connection ends",
        (Call::Handle(Event::Failed { error: StreamError::Unsupported, .. }), _) => {
            "the peer refuses the protocol"
        }
        (Call::Handle(_), _) => "the peer ends the stream",
        (_, Some(Output::Command(Command::Disconnect { .. }))) => "the client drops the connection",
        _ => "the client stops waiting",
    }
}
