//! Checks what a client promises its user, against what really happened.
//!
//! It sees one client's calls, results and bytes, and the world's own records. It shares nothing
//! with the client but the wire formats.

mod conduct;
mod held;
mod history;
mod progress;
mod receipts;
mod restraint;
mod sends;

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{PubsubTopic, Status, Timestamp};
use waku_machine::{Config, Service};

pub(crate) use self::conduct::{Conduct, IDLE, check_idling, check_leaks};
use self::held::Held;
use self::history::Queries;
use self::progress::Throughput;
pub(crate) use self::receipts::{Receipts, excerpt, is_everything};
pub(crate) use self::restraint::{check_command, check_connections};
pub(crate) use self::sends::{Sends, proof_of};
use crate::env::Outside;
use crate::fault::Fault;
use crate::names::{ClientId, NodeId, Seed, secs};
use crate::tap::{Body, Seen};
use crate::weather::{LONGEST_RECOVERY, Spell};

/// How long a node may hold a dead connection, and refuse its peer id or push into it.
const SHADOW: Duration = secs(20 * 60);
/// How many Stores a client promises to ask for what it has missed, if it has that many.
const STORES_ASKED: usize = 3;

/// What a client promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Promise {
    /// Promise 2.
    #[error("every send ends in exactly one outcome, within its time to live")]
    OneOutcome,
    /// Promise 2.
    #[error("an outcome is true")]
    TrueOutcome,
    /// Promise 3.
    #[error("a retry is the same message")]
    SameBytes,
    /// Promise 4.
    #[error("no message is delivered twice")]
    NoDuplicate,
    /// Promises 4 and 6.
    #[error("only what was sent and asked for is delivered, and is described truly")]
    Genuine,
    /// Promises 4 and 5.
    #[error("a message that was pushed or stored is delivered, or its gap is reported")]
    NoLoss,
    /// Promises 2 and 4.
    #[error("nothing is given up that a reachable, honest node could have done")]
    NoGivingUp,
    /// Promise 5.
    #[error("state stays within its caps")]
    Bounded,
    /// Promise 5.
    #[error("no stream or connection is leaked")]
    NoLeak,
    /// The boundary's rule.
    #[error("no deadline lies in the past, and no input panics")]
    Sound,
    /// The nodes' limits.
    #[error("requests stay within their budget")]
    Budget,
    /// Promise 7.
    #[error("service resumes once faults stop")]
    Recovery,
    /// What pausing, metering and removing a peer mean.
    #[error(
        "a paused client sends no byte, a metered one fetches nothing, and a removed peer is left alone"
    )]
    Restraint,
    /// Promise 8.
    #[error("under a rate limit or on a slow link, the client uses most of what there is")]
    Progress,
    /// Promise 6.
    #[error("a query yields what the Stores hold, in order, or reports a gap")]
    History,
    /// Promise 5.
    #[error("a gap is no wider than its cause")]
    NarrowGap,
    /// Promise 2.
    #[error("with storage, a send that a shutdown leaves unconfirmed is kept for the next start")]
    Kept,
}

/// A promise that was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Of the world in which it happened.
    pub seed: Seed,
    /// How long that world had run.
    pub at: Duration,
    /// Which.
    pub promise: Promise,
    /// Who did what.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, at, promise, detail } = self;
        write!(f, "seed {seed} breaks \"{promise}\" at {:.3} s: {detail}", at.as_secs_f64())
    }
}

impl std::error::Error for Violation {}

/// A broken promise, and how.
pub(crate) type Verdict = Result<(), (Promise, String)>;

/// Returns a [`Verdict`] that breaks `$promise` unless `$holds`.
macro_rules! ensure {
    ($holds:expr, $promise:ident, $($detail:tt)*) => {
        if !$holds {
            return Err(($crate::oracle::Promise::$promise, format!($($detail)*)));
        }
    };
}
pub(crate) use ensure;

/// What the checks may look at.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) out: &'a Outside,
    pub(crate) client: ClientId,
    pub(crate) config: &'a Config,
    /// The nodes whose addresses the client has.
    pub(crate) known: &'a [NodeId],
    /// Whether the client saves its state.
    pub(crate) has_storage: bool,
    /// The [choices](Fault::is_choice) that the client has been told of.
    pub(crate) choices: &'a [Fault],
    /// What the client's wall clock reads.
    pub(crate) wall: Timestamp,
}

impl View<'_> {
    fn now(&self) -> Duration {
        self.out.env.now
    }

    /// The known nodes that offer `service` on `topic` when nothing is wrong with them.
    fn offering(&self, service: Service, topic: &PubsubTopic) -> impl Iterator<Item = NodeId> {
        let known = self.known.iter().copied();
        known.filter(move |node| self.out.nodes[node.0].serves(service, topic))
    }

    /// The service that the client uses in place of `service`.
    fn or_relay(&self, service: Service) -> Service {
        if self.config.get_relay() { Service::Relay } else { service }
    }

    /// What a fixed identity adds to the time that the client has to get over a fault.
    fn extra_recovery(&self) -> Duration {
        if self.config.get_fixed_identity() { SHADOW } else { Duration::ZERO }
    }

    /// The longest time that the client has to get over a fault.
    fn longest_recovery(&self) -> Duration {
        LONGEST_RECOVERY + self.extra_recovery()
    }

    /// Whether `spell`, or the time to get over it, overlaps the time from `from` to `to`.
    fn is_felt(&self, spell: &Spell, from: Duration, to: Duration) -> bool {
        spell.from <= to && from <= spell.recovered_by().saturating_add(self.extra_recovery())
    }

    /// Whether `service` has worked between the client and `node` from `from` to `to`, and for long
    /// enough before that.
    fn could_rely_on(&self, node: NodeId, service: Service, from: Duration, to: Duration) -> bool {
        let mut spells = self.out.weather.between(self.client, node);
        !spells.any(|spell| spell.harms(Some(service)) && self.is_felt(spell, from, to))
    }

    /// Whether the client's wall clock has been wrong at any time so far.
    fn had_a_wrong_clock(&self) -> bool {
        self.saw_clock_move(Duration::ZERO)
    }

    /// Whether the client's wall clock has been set at any time from `from` on.
    fn saw_clock_move(&self, from: Duration) -> bool {
        let mut spells = self.out.weather.spells().iter();
        spells.any(|spell| {
            let has_moved = spell.from >= from || (from..Duration::MAX).contains(&spell.to);
            spell.is_a_wrong_clock() && spell.concerns(self.client) && has_moved
        })
    }

    /// The latest time that the client may have gone by. It adds what it has found its clock to be behind,
    /// and takes a later step towards the right time for sleep.
    fn latest_own_time(&self) -> Timestamp {
        let spells = self.out.weather.spells().iter().filter(|spell| spell.concerns(self.client));
        spells.fold(self.wall, |time, spell| match spell.fault {
            Some(Fault::ClockBehind(_, by) | Fault::ClockAhead(_, by)) => time + by,
            _ => time,
        })
    }

    /// An application that allows fewer connections than it has nodes may have ruled out a witness,
    /// or a second Store.
    fn may_connect_to_all(&self) -> bool {
        self.config.get_max_connections() >= self.known.len()
    }

    fn could_rely_on_all(&self, from: Duration, to: Duration) -> bool {
        let mut spells =
            self.known.iter().flat_map(|node| self.out.weather.between(self.client, *node));
        !spells.any(|spell| self.is_felt(spell, from, to))
    }
}

/// The checks on one client, through all its restarts.
#[derive(Debug, Default)]
pub(crate) struct Oracle {
    pub(crate) sends: Sends,
    pub(crate) receipts: Receipts,
    pub(crate) queries: Queries,
    pub(crate) held: Held,
    pub(crate) conduct: Conduct,
    pub(crate) throughput: Throughput,
}

impl Oracle {
    pub(crate) fn audit_sends(&mut self, view: View) -> Verdict {
        self.sends.check_bytes(view)?;
        self.throughput.audit(view, |shard| self.receipts.listens_on(shard))
    }

    pub(crate) fn observe(&mut self, view: View, seen: &Seen) -> Verdict {
        ensure!(!matches!(seen, Seen::ForwardedJunk), Genuine, "relayed what is no message");
        restraint::check_metering(view, seen, self.queries.is_any_open())?;
        self.conduct.observe(view, seen)?;
        self.receipts.observe(view, seen, self.queries.is_any_open());
        self.sends.observe(view, seen)
    }
}

/// The client has said that Stores do not keep its messages.
pub(crate) fn check_clock_warning(view: View) -> Verdict {
    let is_groundless = view.could_rely_on_all(Duration::ZERO, view.now());
    ensure!(!is_groundless, TrueOutcome, "warned of its clock, though nothing was ever wrong");
    Ok(())
}

/// The node that has just told a client to slow down.
pub(crate) fn rate_limiter(seen: &Seen) -> Option<NodeId> {
    let Seen::Answered(request, Status::TooManyRequests, _) = seen else { return None };
    NodeId::of(request.peer)
}

/// The node to which a client has just written a message that takes seconds on a slow link.
pub(crate) fn large_upload(seen: &Seen) -> Option<NodeId> {
    const LARGE: usize = 16_000;
    let Seen::Asked(request) = seen else { return None };
    let Body::LightPush(push) = &request.body else { return None };
    NodeId::of(request.peer).filter(|_| push.message.payload().len() >= LARGE)
}
