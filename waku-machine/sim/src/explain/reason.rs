//! Why a message waited, and which of several reasons is the main one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use waku_machine::Service;
use waku_machine::channel::MessageId;
use waku_machine::proto::{PeerId, Status};

use crate::names::{millis, peer_name};

/// Trouble is the main cause in place of a longer routine wait if it took this long, and at least
/// one part in [`MIN_TROUBLE_SHARE`] of the whole time.
const MIN_TROUBLE: Duration = millis(250);
const MIN_TROUBLE_SHARE: u32 = 10;
/// How many characters of a channel's id name its message in a sentence.
const SHORT_ID_CHARS: usize = 12;

/// What a message waited for, with the peers that this is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Reason {
    pub(super) kind: Kind,
    pub(super) peers: BTreeSet<PeerId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Asleep,
    /// The time between two runs of the client.
    Down,
    Paused,
    Metered,
    Saving,
    Proving,
    NoQuota,

    /// A request was on its way, and was answered in good time.
    RoundTrip(Service),
    SlowAnswer(Service),
    NoAnswer(Service),
    Refused(Service, Status),
    /// Gossipsub or the prover failed, as the text says.
    Declined(String),

    /// No peer was connected. The peers are those that had been lost.
    NoPeer,
    NoWayOut,
    RateLimit,
    /// It was behind this many other sends. The peers are those that were silent.
    Queue(usize),
    /// The routine wait before a witness is asked.
    Confirming,
    NoWitness,
    Absent,
    /// A node had taken a copy, but the receiver got only a later one.
    SentAgain,

    BeforeSubscription,
    Query,
    NoFilterPeer,
    FilterSilent,
    NotPushed,
    /// It was pushed, but not taken from the push.
    Overflow,
    /// It came live, and this is the time since it left.
    Network,
    Unread,

    ChannelQueue,
    Acknowledging,
    /// A channel knew of it, and no copy could be had.
    Unavailable,
    ChannelBusy,
    /// It was held back for an earlier message, which is named if the recording shows it.
    Earlier(Option<MessageId>),
}

impl Kind {
    pub(super) fn about(self, peers: impl IntoIterator<Item = PeerId>) -> Reason {
        Reason { kind: self, peers: peers.into_iter().collect() }
    }

    /// Whether a message waits for this even when nothing is wrong.
    fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::RoundTrip(_)
                | Self::Confirming
                | Self::Acknowledging
                | Self::Network
                | Self::BeforeSubscription
                | Self::Query
        )
    }
}

impl From<Kind> for Reason {
    fn from(kind: Kind) -> Self {
        kind.about([])
    }
}

/// A stretch of a message's life that has one reason.
#[derive(Clone, Debug)]
pub(super) struct Wait {
    pub(super) from: Duration,
    pub(super) to: Duration,
    pub(super) reason: Reason,
}

/// The reason that the waits have most time of, with the peers of all those waits. Trouble comes
/// before routine unless it is slight, and for a message that failed even then. If there was more
/// than one trouble, the second follows.
pub(super) fn main_reasons(waits: &[Wait], has_failed: bool) -> Vec<Reason> {
    let mut totals: Vec<(Reason, Duration)> = Vec::new();
    for Wait { from, to, reason } in waits {
        let length = to.saturating_sub(*from);
        match totals.iter_mut().find(|(other, _)| other.kind == reason.kind) {
            Some((other, total)) => {
                other.peers.extend(&reason.peers);
                *total += length;
            }
            None => totals.push((reason.clone(), length)),
        }
    }
    let whole: Duration = totals.iter().map(|(_, total)| *total).sum();
    let is_trouble = |reason: &Reason, total: Duration| {
        !reason.kind.is_routine() && total >= MIN_TROUBLE.max(whole / MIN_TROUBLE_SHARE)
    };
    totals.sort_by_key(|(reason, total)| {
        let comes_first = is_trouble(reason, *total) || has_failed && !reason.kind.is_routine();
        Reverse((comes_first, *total))
    });
    let has_second = totals.get(1).is_some_and(|(reason, total)| is_trouble(reason, *total));
    totals.truncate(if has_second { 2 } else { 1 });
    totals.into_iter().map(|(reason, _)| reason).collect()
}

/// The start of an id, which is enough to tell it from others in a sentence.
pub(super) fn short_id(id: &MessageId) -> String {
    match id.as_str().char_indices().nth(SHORT_ID_CHARS) {
        Some((end, _)) => format!("{}…", &id.as_str()[..end]),
        None => id.to_string(),
    }
}

/// The names of peers as a list in a sentence, or "a peer" if none is known.
pub(super) fn names(peers: &BTreeSet<PeerId>) -> String {
    let mut names: Vec<_> = peers.iter().copied().map(peer_name).collect();
    names.sort();
    match names.split_last() {
        None => "a peer".into(),
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peers = names(&self.peers);
        let has_peers = !self.peers.is_empty();
        match &self.kind {
            Kind::Asleep => write!(f, "the client did not run, or its clock was set ahead"),
            Kind::Down => write!(f, "the client had ended, and was not started again yet"),
            Kind::Paused => write!(f, "the application had paused the client"),
            Kind::Metered => write!(f, "the client was metered, and so did not ask Stores"),
            Kind::Saving => write!(f, "it had to be written to storage first"),
            Kind::Proving => write!(f, "its RLN proof was being made"),
            Kind::NoQuota => write!(f, "it waited for an epoch with RLN quota left"),
            Kind::RoundTrip(Service::Relay) => write!(f, "gossipsub was sending it"),
            Kind::RoundTrip(service) => write!(f, "a {service} request to {peers} was on its way"),
            Kind::SlowAnswer(service) => {
                write!(f, "the {service} answer of {peers} was slow, for the node or for the link")
            }
            Kind::NoAnswer(service) => write!(f, "{peers} did not answer {service}"),
            Kind::Refused(service, status) => write!(f, "{peers} answered {service} with {status}"),
            Kind::Declined(text) => f.write_str(text),
            Kind::NoPeer => write!(f, "no peer was connected"),
            Kind::NoWayOut => write!(f, "no connected peer would take messages for its shard"),
            Kind::RateLimit => write!(f, "the client kept to the rate limit of {peers}"),
            Kind::Queue(ahead) => {
                match ahead {
                    0 => write!(f, "the client held it until a peer or the link had room")?,
                    1 => write!(f, "it was queued behind another message")?,
                    _ => write!(f, "it was queued behind {ahead} other messages")?,
                }
                if has_peers { write!(f, ", while nothing came from {peers}") } else { Ok(()) }
            }
            Kind::Confirming => write!(f, "the client left it the usual time to reach a witness"),
            Kind::NoWitness => write!(f, "no witness was left, as nothing came from {peers}"),
            Kind::Absent => write!(f, "{peers} did not have it in Store"),
            Kind::SentAgain => {
                write!(f, "the first copy did not reach the receiver, so it went out again")
            }
            Kind::BeforeSubscription => {
                write!(f, "it is older than the subscription, and had to come from a Store")
            }
            Kind::Query => write!(f, "its query was running"),
            Kind::NoFilterPeer => write!(f, "no Filter peer held the subscription"),
            Kind::FilterSilent => write!(f, "nothing came from {peers}, which served Filter"),
            Kind::NotPushed if has_peers => {
                write!(f, "{peers} did not push it, so it had to come from a Store")
            }
            Kind::NotPushed => write!(f, "it did not come live, and had to come from a Store"),
            Kind::Overflow => write!(
                f,
                "its push was dropped, for a full subscription or by drop_rate, so it had to come from a Store"
            ),
            Kind::Network => write!(
                f,
                "it was on its way from the sender through the network, if the two clocks agree"
            ),
            Kind::Unread => write!(f, "the application did not read it"),
            Kind::ChannelQueue => write!(f, "it waited in the channel's outbox"),
            Kind::Acknowledging => write!(f, "it waited for another participant to acknowledge it"),
            Kind::Unavailable => write!(f, "neither a Store nor a participant gave a copy"),
            Kind::ChannelBusy => write!(f, "the channel was reading the past, or had no room"),
            Kind::Earlier(Some(id)) => {
                write!(f, "it was held back for the earlier message {}", short_id(id))
            }
            Kind::Earlier(None) => write!(f, "it was held back for an earlier message"),
        }
    }
}
