//! Checks what a client promises its user against what really happened.
//!
//! The oracle is told one client's calls, results and traffic, and it can read the world's own records
//! through a [`View`]. It shares nothing with the client but the wire formats.
//!
//! | Module | Promises |
//! |---|---|
//! | [`sends`] | `OneOutcome`, `TrueOutcome`, `SameBytes`, `Kept`, `NoGivingUp` |
//! | [`subscriptions`] | `Genuine`, `NoDuplicate`, `NoLoss`, `NarrowGap`, `NoGivingUp`, `Recovery`, `Progress` |
//! | [`queries`] | `History`, `Genuine`, `NoDuplicate`, `Recovery` |
//! | [`throughput`] | `Progress` |
//! | [`budgets`], [`idle`] | `Budget` |
//! | [`ids`] | `OneIdOneMessage` |
//! | [`caps`] | `Bounded` |
//! | [`leaks`] | `NoLeak` |
//! | [`restraint`] | `Restraint` |
//! | [`room`] | those of a channel, and `Bounded` |
//!
//! Each demand on the client is one `ensure!`. Where the oracle lets pass what would otherwise break a
//! promise, a comment that starts with "Exception" says why.
//!
//! Most demands hold only if a node is *sound* for the client. That means that no fault is on between
//! the two, and that the client has had the time to recover from the last one.

mod budgets;
mod caps;
mod idle;
mod ids;
mod leaks;
mod promise;
mod queries;
mod restraint;
mod room;
mod sends;
mod subscriptions;
mod throughput;
mod view;

use std::time::Duration;

use waku_machine::{Outgoing, Progress, Received, SendId, Stats};

use self::budgets::Budgets;
use self::caps::SubscriptionBytes;
pub(crate) use self::idle::{IDLE_PERIOD, check_idling};
pub(crate) use self::ids::check_id;
pub(crate) use self::leaks::check_leaks;
pub use self::promise::{Promise, Violation};
use self::queries::Queries;
pub(crate) use self::restraint::{check_command, check_connections};
pub(crate) use self::room::{ROOM_IDLE_PERIOD, ROOM_PATHS, RoomOracle};
use self::sends::Sends;
use self::subscriptions::Subscriptions;
use self::throughput::Throughput;
pub(crate) use self::view::{STALE_CONNECTION_LIFETIME, View};
use crate::ledger::{MessageRecord, excerpt};
use crate::tap::Seen;

/// How many Stores a client promises to ask for what it has missed, if it has that many.
const STORES_ASKED: usize = 3;

/// A check that has failed. The device makes a [`Violation`] of it.
#[derive(Debug)]
pub(crate) struct BrokenPromise {
    pub(crate) promise: Promise,
    /// What the client did, worded so that it can follow the client's name.
    pub(crate) detail: String,
}

pub(crate) type CheckResult<T = ()> = Result<T, BrokenPromise>;

/// Returns from a check with `$promise` broken. The other arguments format the detail.
macro_rules! fail {
    ($promise:ident, $($detail:tt)*) => {
        return Err($crate::oracle::BrokenPromise {
            promise: $crate::oracle::Promise::$promise,
            detail: format!($($detail)*),
        })
    };
}

/// Returns from a check with `$promise` broken, unless `$holds` is true.
macro_rules! ensure {
    ($holds:expr, $promise:ident, $($detail:tt)*) => {
        if !$holds {
            $crate::oracle::fail!($promise, $($detail)*);
        }
    };
}

pub(crate) use {ensure, fail};

/// How a client's process has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// It has shut down, and storage has all of its changes.
    Clean,
    /// It was killed.
    Abrupt,
}

/// How much the application has subscribed to at present.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SubscriptionCounts {
    pub(crate) subscriptions: usize,
    /// The content topics of all subscriptions together.
    pub(crate) topics: usize,
}

/// The checks on one client, through all its restarts.
#[derive(Debug)]
pub(crate) struct Oracle {
    pub(crate) sends: Sends,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) subscription_bytes: SubscriptionBytes,
    pub(crate) queries: Queries,
    pub(crate) budgets: Budgets,
    throughput: Throughput,
}

impl Oracle {
    pub(crate) fn new(has_storage: bool) -> Self {
        Self {
            sends: Sends::default(),
            subscriptions: Subscriptions::new(has_storage),
            subscription_bytes: SubscriptionBytes::default(),
            queries: Queries::default(),
            budgets: Budgets::default(),
            throughput: Throughput::default(),
        }
    }

    /// A new process of the client has started, and has taken up the `resumed` sends from storage.
    pub(crate) fn started(&mut self, view: View, resumed: &[SendId]) -> CheckResult {
        self.subscriptions.started(view.now());
        self.budgets.forget_dials();
        self.throughput = Throughput::default();
        self.sends.started(view, resumed)
    }

    /// The client's process has ended. It last ran without sleeping from `awake_since` to `last_ran`.
    pub(crate) fn exited(&mut self, exit: Exit, awake_since: Duration, last_ran: Duration) {
        self.subscriptions.exited(exit, awake_since, last_ran);
        self.sends.exited(exit);
        self.queries = Queries::default();
    }

    /// The client has queued a message.
    pub(crate) fn queued(&mut self, view: View, id: SendId, outgoing: &Outgoing) -> CheckResult {
        self.budgets.add_pending_send();
        self.throughput.queued(view, id, outgoing);
        self.sends.queued(view, id, outgoing)
    }

    /// The client has reported a step of a send.
    pub(crate) fn progress(&mut self, view: View, id: SendId, progress: &Progress) -> CheckResult {
        self.throughput.progress(id, self.sends.payload_size(id), progress);
        self.sends.progress(view, id, progress)
    }

    /// Takes one piece of the client's traffic.
    pub(crate) fn observe(&mut self, view: View, seen: &Seen) -> CheckResult {
        ensure!(!matches!(seen, Seen::ForwardedJunk), Genuine, "relayed what is no message");
        restraint::check_metering(view, seen, &self.queries)?;
        self.budgets.observe(view, seen)?;
        self.subscriptions.observe(view, seen, &self.queries);
        self.sends.observe(view, seen)
    }

    /// The checks of sizes and rates. To be called about once a second while the client is busy, when
    /// it has nothing left to report.
    pub(crate) fn check_periodically(
        &mut self,
        view: View,
        stats: &Stats,
        counts: SubscriptionCounts,
    ) -> CheckResult {
        self.sends.check_outbox_bytes(view)?;
        self.throughput.check(view, &self.subscriptions)?;
        self.budgets.set_workload(self.sends.pending(), counts.topics);
        caps::check_table_sizes(view, stats, self.sends.pending(), counts.subscriptions)
    }
}

/// The client has warned that Stores do not keep its messages, and that its clock may be off. That is
/// false if every node has been sound from the start.
pub(crate) fn check_clock_warning(view: View) -> CheckResult {
    let is_groundless = view.are_all_nodes_sound(Duration::ZERO, view.now());
    ensure!(!is_groundless, TrueOutcome, "warned of its clock, though nothing was ever wrong");
    Ok(())
}

/// Checks that somebody has published what the client delivers, and that the client gives it the hash
/// of its first timestamp. Returns the ledger's record of it.
fn check_genuine<'a>(view: View<'a>, received: &Received) -> CheckResult<&'a MessageRecord> {
    let ledger = view.ledger();
    let copy = ledger.find_copy(received.message().hash(received.pubsub_topic()));
    match copy.map(|copy| ledger.message_of(copy)) {
        Some(message) if message.hash == received.hash() => Ok(message),
        _ => fail!(Genuine, "delivered {}, which nobody sent", excerpt(received.payload())),
    }
}
