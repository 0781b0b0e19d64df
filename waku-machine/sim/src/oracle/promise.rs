//! The promises that the oracle checks, and how a broken one is reported.

use std::fmt;
use std::time::Duration;

use crate::names::Seed;

/// Something that a client promises its user, and that the simulator checks in every run.
///
/// A node is *sound* for a client if no fault is on between the two, and the client has had the time
/// to recover from the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Promise {
    /// Every queued message ends in exactly one outcome, no later than its time to live allows. A send
    /// that was reported as durable is still there after a restart.
    #[error("every send ends in exactly one outcome, within its time to live")]
    OneOutcome,
    /// What the client says about a send is true. A confirmed message has reached its witness, a node
    /// has taken an accepted one, and a failure has the cause that it names. A message that is said not
    /// to have gone out never does.
    #[error("an outcome is true")]
    TrueOutcome,
    /// One send never becomes two messages. It first leaves with a fresh timestamp, and is
    /// re-timestamped only where that is allowed, and only a few times.
    #[error("a retry is the same message")]
    SameBytes,
    /// A subscription or a query yields each message only once. After a crash, a subscription may
    /// repeat what it delivered in the last ten seconds.
    #[error("no message is delivered twice")]
    NoDuplicate,
    /// The client delivers only messages that somebody has published on a topic that was asked for, and
    /// says truly whether each came live and whether it is its own. It relays nothing undecodable.
    #[error("only what was sent and asked for is delivered, and is described truly")]
    Genuine,
    /// A message that has reached the client, or that it could have fetched from a sound Store, is
    /// either delivered or lies within a reported gap.
    #[error("a message that was pushed or stored is delivered, or its gap is reported")]
    NoLoss,
    /// A send does not expire or wait for long while a sound node would take it, and is confirmed if
    /// a second sound node could do that. No gap is reported that a sound Store could fill.
    #[error("nothing is given up that a reachable, honest node could have done")]
    NoGivingUp,
    /// The outbox, the subscriptions and the client's other tables hold no more than their caps allow.
    #[error("state stays within its caps")]
    Bounded,
    /// The client closes the streams and connections that it no longer uses, and counts the others
    /// correctly. It gives a verdict on every relayed message.
    #[error("no stream or connection is leaked")]
    NoLeak,
    /// The machines never panic, and never ask for a timeout at a time that they have already handled.
    /// A client can start again from what it has saved.
    #[error("no deadline lies in the past, and no input panics")]
    Sound,
    /// The client dials a node and opens streams to it no more often than its work calls for. When it
    /// is idle, it makes only a few requests a minute.
    #[error("requests stay within their budget")]
    Budget,
    /// While enough nodes are sound, messages arrive live. What the client has missed in a short outage
    /// of its own is fetched soon afterwards, and every query comes to an end.
    #[error("service resumes once faults stop")]
    Recovery,
    /// A paused client sends nothing and keeps no connection. A metered one fetches nothing from a Store
    /// that the application has not asked for. A removed peer is disconnected, and is not dialled.
    #[error(
        "a paused client sends no byte, a metered one fetches nothing, and a removed peer is left alone"
    )]
    Restraint,
    /// While a rate limit or a slow link holds it back, the client still uses most of what the nodes
    /// allow or the link carries.
    #[error("under a rate limit or on a slow link, the client uses most of what there is")]
    Progress,
    /// A query yields the messages that the Stores hold for its topics and range, in order, and no
    /// others. It reports a gap for what it cannot fetch, but not while a Store is sound.
    #[error("a query yields what the Stores hold, in order, or reports a gap")]
    History,
    /// A reported gap does not begin long before the fault that caused it, and does not end in the
    /// future.
    #[error("a gap is no wider than its cause")]
    NarrowGap,
    /// With storage, a shutdown keeps every pending send that no Store has yet. The next start takes up
    /// exactly the sends whose outcomes said that they were kept.
    #[error("with storage, a send that a shutdown leaves unconfirmed is kept for the next start")]
    Kept,
    /// A channel's message goes out only under the key that was current when it was sent, whoever
    /// publishes it and however late.
    #[error("a channel's message goes out under its own key only")]
    OneKey,
    /// What a channel delivers was sent, by that author and with that whole content.
    #[error("a channel delivers only what was sent, whole")]
    ChannelGenuine,
    /// A participant gets each message once. A crash may repeat those of which the disk did not yet know
    /// that the application had acknowledged them.
    #[error("a channel delivers no message twice")]
    ChannelOnce,
    /// What the author of a message had in its log is delivered first, unless it has been withdrawn, or
    /// reported as lost or in a gap. A small message need not follow a large one that had not left.
    #[error("a channel delivers in causal order")]
    CausalOrder,
    /// Each send in a channel has one outcome, and a durable one survives a crash. A participant that is
    /// said to have a message has got it.
    #[error("every send in a channel ends in exactly one outcome, which is true")]
    ChannelOutcome,
    /// A channel's message that is said not to have gone out is never delivered.
    #[error("what a channel has withdrawn is never delivered")]
    Withdrawn,
    /// In the end no message is held back. One that sound Stores hold, and that a member wants and can
    /// open, has been delivered or reported.
    #[error("a channel delivers or reports what the Stores hold")]
    ChannelComplete,
    /// A channel does not keep uploading what the Stores hold, and syncs rarely when it is idle.
    #[error("a channel publishes no more than it needs to")]
    ChannelBudget,
    /// Storage holds no record of a channel that has been forgotten.
    #[error("a forgotten channel leaves no record")]
    Forgotten,
    /// An async application returns no error, unless it has been made to quit, and lets time pass.
    #[error("the application neither fails nor spins")]
    Application,
    /// An RLN member uses only ids below its limit, and none of them for two messages in one epoch,
    /// which would give away its secret. This holds across crashes and jumps of the clock.
    #[error("no RLN message id is used for two messages")]
    OneIdOneMessage,
}

/// A promise that was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The seed of the world in which it happened.
    pub seed: Seed,
    /// How long that world had run when the oracle noticed it.
    pub at: Duration,
    /// The promise that the client did not keep.
    pub promise: Promise,
    /// A sentence that says which client did what, for a person to read.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, at, promise, detail } = self;
        write!(f, "seed {seed} breaks \"{promise}\" at {:.3} s: {detail}", at.as_secs_f64())
    }
}

impl std::error::Error for Violation {}
