//! Decides when a connected peer is asked again what it offers. A node announces neither a new shard
//! nor a new service, and one that has just started may have answered before it had them all.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, Protocol, PubsubTopic};

use super::setup::our_metadata;
use super::shard::{Links, ShardPeers};
use crate::backoff::Backoff;
use crate::context::Context;
use crate::request::Purpose;
use crate::time::{Instant, earliest};

const FIRST_WAIT: Duration = Duration::from_secs(5);
/// While nobody at all does the job.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// While a pool has a member, and only lacks a second.
const LONGEST_WAIT_FOR_A_SPARE: Duration = Duration::from_secs(300);

/// When one peer was last asked.
#[derive(Debug)]
pub(super) struct Refresh {
    asked_at: Instant,
    wait: Duration,
    backoff: Backoff,
}

impl Refresh {
    pub(super) fn new(now: Instant) -> Self {
        Self { asked_at: now, wait: FIRST_WAIT, backoff: Backoff::default() }
    }
}

/// Asks the peers that are due and would fill a short pool if they had changed. Returns when to
/// come back.
pub(super) fn drive(
    cx: &mut Context,
    shards: &BTreeMap<PubsubTopic, ShardPeers>,
    links: &mut Links,
) -> Option<Instant> {
    let mut lacking = Vec::new();
    for (topic, shard) in shards {
        let short =
            cx.config.services().into_iter().filter(|it| shard.lacks(cx, topic, links, *it));
        lacking.extend(
            short.map(|it| (topic, it, !links.values().any(|conn| conn.serves(topic, it)))),
        );
    }
    let (now, mut next) = (cx.now.mono, None);
    for conn in links.values_mut().filter(|conn| !conn.id.is_inbound()) {
        let (mut lacks_shard, mut lacks_service, mut is_urgent) = (false, false, false);
        for (topic, service, is_unserved) in lacking.iter().filter(|it| !conn.serves(it.0, it.1)) {
            lacks_shard |= !conn.profile.shards.carry(topic);
            lacks_service |= conn.protocol(*service).is_none();
            is_urgent |= is_unserved;
        }
        if !lacks_shard && !lacks_service {
            continue;
        }
        let longest = if is_urgent { LONGEST_WAIT } else { LONGEST_WAIT_FOR_A_SPARE };
        if conn.refresh.asked_at + conn.refresh.wait.min(longest) <= now {
            conn.refresh.asked_at = now;
            conn.refresh.wait =
                conn.refresh.backoff.next(&mut cx.rng, FIRST_WAIT * 2, LONGEST_WAIT_FOR_A_SPARE);
            if lacks_shard {
                cx.stats.metadata_asked += 1;
                cx.ask(conn, Protocol::Metadata, our_metadata(cx, shards), Purpose::Metadata);
            }
            if lacks_service {
                cx.ask(conn, Protocol::Identify, Bytes::new(), Purpose::Identify);
            }
        }
        next = earliest([next, Some(conn.refresh.asked_at + conn.refresh.wait.min(longest))]);
    }
    next
}
