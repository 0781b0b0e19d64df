//! Checks that a client's tables and subscriptions hold no more than their caps allow.

use waku_machine::{Item, Stats};

use super::{CheckResult, View, ensure};

/// The most connections that the settings can allow.
const MAX_CONNECTIONS: u64 = 32;
/// The most streams on one connection, which is rust-yamux's default limit.
const MAX_STREAMS_PER_CONNECTION: u64 = 512;
/// Store pages that were asked for while a subscription had room are still taken when they come. They
/// may bring this many messages beyond its cap.
const MESSAGES_IN_FLIGHT: usize = 1000;
/// They may also bring this many bytes beyond its cap. That is the largest that the budget which all
/// pages share can be.
const BYTES_IN_FLIGHT: usize = 4 << 20;

/// Checks the sizes that the client reports in `stats`. The numbers of `pending_sends` and of
/// `subscriptions` are the simulator's own.
pub(super) fn check_table_sizes(
    view: View,
    stats: &Stats,
    pending_sends: usize,
    subscriptions: usize,
) -> CheckResult {
    let (outbox_messages, outbox_bytes) = view.config.get_outbox_capacity();
    // Exception: an empty outbox takes a message of any size that the network allows.
    let outbox_bytes = outbox_bytes.max(view.config.network().max_message_size());
    // Live messages and recovered messages each have the whole capacity of a subscription.
    let (subscription_messages, _) = view.config.get_subscription_capacity();
    let queued_messages = subscriptions * (2 * subscription_messages + MESSAGES_IN_FLIGHT);

    check_cap("connections", stats.connections, MAX_CONNECTIONS)?;
    check_cap("streams", stats.streams, stats.connections * MAX_STREAMS_PER_CONNECTION)?;
    check_cap("outbox_messages", stats.outbox_messages, pending_sends as u64)?;
    check_cap("the number of pending sends", pending_sends as u64, outbox_messages as u64)?;
    check_cap("outbox_bytes", stats.outbox_bytes, outbox_bytes as u64)?;
    check_cap("queued_messages", stats.queued_messages, queued_messages as u64)?;
    check_cap("dedup_entries", stats.dedup_entries, view.config.get_dedup_capacity() as u64)
}

fn check_cap(name: &str, value: u64, cap: u64) -> CheckResult {
    ensure!(value <= cap, Bounded, "has {name} at {value}, above {cap}");
    Ok(())
}

/// Counts the bytes that have been read from one subscription since it was last empty.
///
/// This does not rely on the client's own counters. The device reads a subscription until it is empty,
/// and nothing arrives meanwhile, so what it reads is all that the client was holding.
#[derive(Debug, Default)]
pub(crate) struct SubscriptionBytes {
    live: usize,
    recovered: usize,
}

impl SubscriptionBytes {
    /// The application has read `item`.
    pub(crate) fn read(&mut self, view: View, item: &Item) -> CheckResult {
        let Item::Message(received) = item else { return Ok(()) };
        let (_, capacity) = view.config.get_subscription_capacity();
        let limit = if received.is_recovered() { capacity + BYTES_IN_FLIGHT } else { capacity };
        let held = if received.is_recovered() { &mut self.recovered } else { &mut self.live };
        // Exception: a message is taken while there is any room, so the last one may exceed the cap.
        ensure!(*held < limit, Bounded, "took a message while it held {held} bytes of {capacity}");
        *held += received.payload().len() + received.message().rate_limit_proof().len();
        Ok(())
    }

    /// The application has found the subscription empty.
    pub(crate) fn emptied(&mut self) {
        *self = Self::default();
    }
}
