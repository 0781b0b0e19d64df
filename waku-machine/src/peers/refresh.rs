//! Decides when a connected peer is asked again what it offers.
//!
//! A node announces neither a new shard nor a new service, and one that has just started may have
//! answered before it had them all. So while a shard is short of peers, we ask those that do not
//! serve it whether that has changed. Any Store may fill a hole in the others, so while a shard's Store
//! pool has room, we also ask the Stores of other shards.

use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, Protocol};

use super::connection::{Connection, ReadyConnections};
use super::need::{Shortage, shortages};
use super::shard::{STORE_POOL_SIZE, ShardsInUse, our_metadata};
use super::timing::BackoffRange;
use crate::backoff::Backoff;
use crate::context::Context;
use crate::peer_info::Service;
use crate::request::Purpose;
use crate::time::{Instant, earliest};

/// The wait after the connection has become ready. It is short, for a node that is still starting.
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// The waits after that, which go on doubling.
const LATER_WAITS: BackoffRange = BackoffRange::from_secs(10, 300);
/// No wait is longer than this while no connected peer at all offers the service on the shard.
const LONGEST_URGENT_WAIT: Duration = Duration::from_secs(30);

/// When one peer may be asked again.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RefreshTimer {
    asked_at: Instant,
    wait: Duration,
    backoff: Backoff,
}

impl RefreshTimer {
    pub(super) fn new(now: Instant) -> Self {
        Self { asked_at: now, wait: FIRST_WAIT, backoff: Backoff::default() }
    }

    pub(super) fn make_due(&mut self, now: Instant) {
        self.asked_at = now;
        self.wait = Duration::ZERO;
    }

    fn due_at(&self, missing: Missing) -> Instant {
        let wait = if missing.is_urgent { self.wait.min(LONGEST_URGENT_WAIT) } else { self.wait };
        self.asked_at + wait
    }

    fn restart(&mut self, now: Instant, rng: &mut Rng) {
        self.asked_at = now;
        self.wait = LATER_WAITS.next_wait(&mut self.backoff, rng);
    }
}

/// What keeps one peer from helping with the shortages.
#[derive(Clone, Copy, Debug, Default)]
struct Missing {
    /// It does not relay a shard that is short of peers. Metadata would show a change.
    shard: bool,
    /// It does not offer a service that is short of peers. Identify would show a change.
    service: bool,
    /// No other connected peer helps with one of these shortages either.
    is_urgent: bool,
}

impl Missing {
    /// Returns `None` if the peer already offers all that is short.
    fn of(conn: &Connection, shards: &ShardsInUse, shortages: &[Shortage<'_>]) -> Option<Self> {
        let mut missing = Self { shard: lacks_only_the_shard(conn, shards), ..Self::default() };
        for shortage in shortages {
            if !conn.serves(shortage.topic, shortage.service) {
                missing.shard |= !conn.profile.shards.cover(shortage.topic);
                missing.service |= conn.protocol(shortage.service).is_none();
                missing.is_urgent |= shortage.is_unserved;
            }
        }
        (missing.shard || missing.service).then_some(missing)
    }
}

/// Whether `conn` is a Store, and would join the pool of a shard in use if it relayed that.
fn lacks_only_the_shard(conn: &Connection, shards: &ShardsInUse) -> bool {
    let mut with_room =
        shards.iter().filter(|(_, shard)| shard.members(Service::Store).len() < STORE_POOL_SIZE);
    conn.protocol(Service::Store).is_some()
        && with_room.any(|(topic, _)| !conn.profile.shards.cover(topic))
}

/// Asks the peers that are due, and that could help with a shortage if they had changed. Returns
/// when the next one is due.
pub(super) fn drive(
    cx: &mut Context,
    shards: &ShardsInUse,
    ready: &mut ReadyConnections,
) -> Option<Instant> {
    let now = cx.now.mono;
    let shortages = shortages(cx, shards, ready, &cx.config.services());
    let mut next_due = None;
    for conn in ready.values_mut().filter(|conn| !conn.id.is_inbound()) {
        let Some(missing) = Missing::of(conn, shards, &shortages) else { continue };
        if conn.refresh.due_at(missing) <= now {
            conn.refresh.restart(now, &mut cx.rng);
            ask_again(cx, shards, conn, missing);
        }
        next_due = earliest([next_due, Some(conn.refresh.due_at(missing))]);
    }
    next_due
}

fn ask_again(cx: &mut Context, shards: &ShardsInUse, conn: &Connection, missing: Missing) {
    if missing.shard {
        cx.stats.metadata_asked += 1;
        cx.ask(conn, Protocol::Metadata, our_metadata(cx, shards), Purpose::Metadata);
    }
    if missing.service {
        cx.ask(conn, Protocol::Identify, Bytes::new(), Purpose::Identify);
    }
}
