//! Tells the life of a message from recordings, and why it took as long as it did.
//!
//! ```
//! use waku_sim::explain::Ending;
//! use waku_sim::{ALICE, CHAT, ClientSpec, Fault, World, secs, seed};
//!
//! let mut world = World::new(seed(1)).nodes(3).with_client(ClientSpec::new().recorded(true));
//! world.inject_for(Fault::Paused(ALICE), secs(30));
//! let send = world.send(ALICE, CHAT, "hello");
//! world.run_for(secs(60));
//!
//! let hash = world.outcome(ALICE, send).unwrap().hash().unwrap();
//! let explanation = world.explain(hash)?;
//! assert_eq!(explanation.ending(), Ending::Confirmed);
//! assert_eq!(explanation.cause(), "the application had paused the client");
//! println!("{explanation}");
//! # Ok::<(), waku_sim::explain::ExplainError>(())
//! ```
//!
//! For a real client, start from [`Recordings`].

// The recordings are read twice, each time as the `facts` that their entries show. The first reading
// makes the `index` of all messages. The second collects the `life` of the chosen ones, and the
// `conditions` of each client. `waits` then gives each stretch of a life its `reason`, and `story`
// puts it all into words.
mod conditions;
mod facts;
mod index;
mod life;
mod reason;
mod silence;
mod story;
mod waits;
mod wording;

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use waku_machine::channel::MessageId;
use waku_machine::proto::{MessageHash, PeerId};
use waku_machine::record::RecordError;

use self::index::{Index, Key, Message};
use self::life::Lives;
use crate::names::peer_name;
use crate::recordings::Recordings;

/// Names the message to explain. It is made from a [`MessageHash`], or from the [`MessageId`] of a
/// channel's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject(Key);

impl From<MessageHash> for Subject {
    fn from(hash: MessageHash) -> Self {
        Self(Key::Hash(hash))
    }
}

impl From<MessageId> for Subject {
    fn from(id: MessageId) -> Self {
        Self(Key::Id(id))
    }
}

/// Why nothing could be explained.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExplainError {
    /// A recording cannot be read to its end.
    #[error(transparent)]
    Record(#[from] RecordError),
    /// There is no recording.
    #[error("there is no recording: a simulated client keeps one with ClientSpec::recorded")]
    NoRecording,
    /// No recorded client has sent or received a message with this hash.
    #[error("no message with the hash {0} was sent or received while the recording was made")]
    UnknownHash(MessageHash),
    /// No channel of a recorded client knew a message with this id.
    #[error("no channel knew a message with the id {:?} while the recording was made", .0.as_str())]
    UnknownId(MessageId),
    /// A message was named by its id, but the recordings have no step of any channel.
    #[error(
        "the recording has no step of a channel: the client was in none, or its version did not record them, so name the message by its hash"
    )]
    NoChannelSteps,
}

/// How far a message came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// A recorded client, other than its sender, delivered it to the application.
    Delivered,
    /// A witness had it, or a participant of its channel acknowledged it.
    Confirmed,
    /// A node took it, but it was not confirmed.
    Accepted,
    /// Its send failed.
    Failed,
    /// A channel knew of it, could not get it, and gave it up.
    Lost,
    /// It reached the client or was named to it, but was not meant to be delivered or was not read.
    Undelivered,
    /// It was still on its way when the recording ended.
    Unfinished,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Delivered => "delivered",
            Self::Confirmed => "confirmed",
            Self::Accepted => "accepted",
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Undelivered => "undelivered",
            Self::Unfinished => "unfinished",
        })
    }
}

/// One thing that happened to a message, or to a client while the message was on its way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    at: Duration,
    client: String,
    kind: &'static str,
    what: String,
    peer: Option<PeerId>,
}

impl Step {
    /// When it happened, since the start of the earliest recording or of the world.
    pub fn at(&self) -> Duration {
        self.at
    }

    /// The name of the client at which it happened.
    pub fn client(&self) -> &str {
        &self.client
    }

    /// A word for the kind of step, such as `request` or `peer_lost`, for a program to match.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// What happened, for a person to read. Control characters from peers are escaped.
    pub fn what(&self) -> &str {
        &self.what
    }

    /// The peer that it concerns, if there is one and the recording names it.
    pub fn peer(&self) -> Option<PeerId> {
        self.peer
    }
}

/// The life of one message. It is displayed as a table of its steps, and then its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    hash: Option<MessageHash>,
    id: Option<MessageId>,
    began: Duration,
    took: Duration,
    ending: Ending,
    cause: String,
    peers: Vec<PeerId>,
    steps: Vec<Step>,
}

impl Explanation {
    /// The message's hash. A message that never left has none.
    pub fn hash(&self) -> Option<MessageHash> {
        self.hash
    }

    /// The message's id, if it belongs to a channel.
    pub fn id(&self) -> Option<&MessageId> {
        self.id.as_ref()
    }

    /// When it was queued. If its sender was not recorded, this is the time of its timestamp, or of
    /// the subscription if that came later.
    pub fn began(&self) -> Duration {
        self.began
    }

    /// The time from [`Self::began`] to its delivery, or else to its outcome, or else to the end of
    /// the recording.
    pub fn took(&self) -> Duration {
        self.took
    }

    /// How far it came.
    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// The main reason why it took that long, or failed. It is worked out from the traffic.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The peers that the cause is about.
    pub fn peers(&self) -> &[PeerId] {
        &self.peers
    }

    /// All that happened, in order of time.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(id) = &self.id {
            writeln!(f, "id   {}", id.as_str().escape_debug())?;
        }
        if let Some(hash) = self.hash {
            writeln!(f, "hash {hash}")?;
        }
        let has_several_clients = self.steps.iter().any(|it| it.client != self.steps[0].client);
        let name_width = self.steps.iter().map(|it| it.client.chars().count()).max().unwrap_or(0);
        for Step { at, client, what, peer, .. } in &self.steps {
            write!(f, "{:9.3} s  ", at.as_secs_f64())?;
            if has_several_clients {
                write!(f, "{client:name_width$}  ")?;
            }
            writeln!(f, "{:7}  {what}", peer.map(peer_name).unwrap_or_default())?;
        }
        let Self { ending, took, cause, .. } = self;
        write!(f, "{ending} after {:.3} s; main cause: {cause}", took.as_secs_f64())
    }
}

/// The messages that most need explaining.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overview {
    /// How many messages were sent or received. Sync messages and the results of queries do not
    /// count.
    pub message_count: usize,
    /// How many of them failed or were lost.
    pub failed_count: usize,
    /// The first of those that failed or were lost, in order of time.
    pub failed: Vec<Explanation>,
    /// The slowest of the others, with the slowest first.
    pub slowest: Vec<Explanation>,
}

/// Explaining messages. Each call reads the recordings twice, and keeps no payload.
impl Recordings {
    /// Tells the life of one message. The hash of any of its copies names it, and that of a Waku
    /// message which carries a channel's message names the latter.
    pub fn explain(&self, subject: impl Into<Subject>) -> Result<Explanation, ExplainError> {
        let Subject(key) = subject.into();
        let index = self.index()?;
        let Some(message) = index.find(&key) else {
            return Err(match key {
                Key::Hash(hash) => ExplainError::UnknownHash(hash),
                Key::Id(id) if index.has_channels() => ExplainError::UnknownId(id),
                _ => ExplainError::NoChannelSteps,
            });
        };
        let lives = Lives::collect(self, &index, &[message])?;
        Ok(story::tell(&lives, message))
    }

    /// Explains up to `limit` messages that failed or were lost, and the `limit` slowest others.
    pub fn overview(&self, limit: usize) -> Result<Overview, ExplainError> {
        let index = self.index()?;
        let has_failed = |it: &&Message| matches!(it.ending, Ending::Failed | Ending::Lost);
        let (mut failed, mut slowest): (Vec<_>, Vec<_>) = index.listed().partition(has_failed);
        let failed_count = failed.len();
        let message_count = failed_count + slowest.len();
        failed.sort_by_key(|message| message.began);
        failed.truncate(limit);
        slowest.sort_by_key(|message| (Reverse(message.took()), message.began));
        slowest.truncate(limit);

        let lives = Lives::collect(self, &index, &[&failed[..], &slowest[..]].concat())?;
        let tell = |chosen: Vec<_>| chosen.into_iter().map(|it| story::tell(&lives, it)).collect();
        Ok(Overview { message_count, failed_count, failed: tell(failed), slowest: tell(slowest) })
    }

    fn index(&self) -> Result<Index, ExplainError> {
        if self.names().len() == 0 {
            return Err(ExplainError::NoRecording);
        }
        Ok(Index::of(self)?)
    }
}
