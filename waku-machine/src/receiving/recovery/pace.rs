//! Decides how often a shard's feeds are compared with the Stores when nothing prompts that.
//!
//! A query names at most ten topics, so one round over thousands of them costs a megabyte even if
//! it finds nothing. The rounds are therefore spaced to keep within a budget of bytes.

use core::time::Duration;

use super::stores::ROUTINE_STORES;
use crate::peers::STORE_POOL_SIZE;
use crate::receiving::feeds::{Feed, Feeds};

/// This is just over a minute, so that two Stores cost at most two requests in any minute.
pub(super) const ROUTINE_INTERVAL: Duration = Duration::from_secs(61);
/// How often the Stores are polled for a feed that is not live. A recovery that cannot begin yet is
/// tried again at the same pace.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// What routine comparisons may cost, and what the polls of silent feeds may, in bytes a second over
/// all shards. That is as much as a telephone call, and slows nothing below some hundreds of topics.
const BUDGET: u64 = 8_000;
/// One topic's share of the bytes of a query and its empty answer, beyond its own name.
const BYTES_PER_TOPIC: usize = 20;

/// The time from one routine comparison of `compared` to the next.
pub(super) fn routine_interval<'a>(
    feeds: &Feeds,
    compared: impl Iterator<Item = &'a Feed>,
) -> Duration {
    time_within_budget(feeds, compared, ROUTINE_STORES).max(ROUTINE_INTERVAL)
}

/// The time from one poll of the silent feeds `polled` to the next.
pub(super) fn silent_poll_interval<'a>(
    feeds: &Feeds,
    polled: impl Iterator<Item = &'a Feed>,
) -> Duration {
    time_within_budget(feeds, polled, STORE_POOL_SIZE).max(POLL_INTERVAL)
}

/// How long one shard must save up to ask so many Stores about `asked`. Each has an equal share.
fn time_within_budget<'a>(
    feeds: &Feeds,
    asked: impl Iterator<Item = &'a Feed>,
    stores: usize,
) -> Duration {
    let bytes: u64 =
        asked.map(|feed| (feed.content_topic().as_str().len() + BYTES_PER_TOPIC) as u64).sum();
    let shards = feeds.shards().count() as u64;
    Duration::from_secs(bytes * stores as u64 * shards / BUDGET)
}
