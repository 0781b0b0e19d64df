//! What the client has done, and how much it holds.

macro_rules! stats {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Counters and latencies since the client was made, and the present size of its tables.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Stats {
            /// Every field with its name, for export to a metrics system.
            pub fn fields(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)*].into_iter()
            }
        }
    };
}

stats! {
    /// Dials started.
    dials,
    /// Dials that did not lead to a usable connection.
    dials_failed,
    /// Usable connections that ended without our asking.
    connections_lost,
    /// Those of them that missed three pings.
    connections_dead,
    /// Those of them that a node closed soon after it had closed the one before.
    evictions,
    /// Subscriptions that were ended under an old identity.
    identities_retired,
    /// Connections dropped for being on another cluster.
    other_clusters,
    /// Metadata requests of ours.
    metadata_asked,
    /// Metadata requests that we answered.
    metadata_answered,
    /// Peer exchange requests.
    peer_exchanges,
    /// Those that were answered with success, if only with an empty list.
    peer_exchanges_answered,
    /// Requests for a TXT record of a DNS tree.
    dns_lookups,
    /// Offered records that were new, or newer.
    records_taken,
    /// Offered records that were forged, of no use, or not to be dialled.
    records_refused,
    /// libp2p pings of ours.
    pings,
    /// Requests that were not answered in time.
    timeouts,
    /// Oversized, truncated or undecodable frames.
    malformed_frames,
    /// Times that a peer was found at fault.
    peers_blamed,
    /// Pool members that gave way to a better peer.
    peers_replaced,
    /// Times that the device slept or its clock was set.
    clock_jumps,
    /// Times that the client corrected the time that it goes by, from what Stores hold.
    clock_corrections,
    /// Messages queued.
    sends,
    /// LightPush requests, of either version.
    pushes,
    /// Those in version 2.
    pushes_v2,
    /// Those that used a stream which was opened ahead.
    pushes_ahead,
    /// Messages handed to gossipsub.
    publishes,
    /// Those in another encoding, to get past the caches of what has been seen.
    republishes,
    /// Streams opened ahead that the peer ended, or answered unasked.
    stale_streams,
    /// Further rounds for a message that no peer had taken.
    retries,
    /// Further rounds for a message that was accepted but absent from Store.
    resends,
    /// Messages stamped anew.
    restamps,
    /// Responses that said 429, in any protocol.
    rate_limited,
    /// Sends confirmed by a Filter echo.
    confirmed_by_echo,
    /// Sends confirmed by a Store.
    confirmed_by_store,
    /// Sends that ended accepted but unconfirmed.
    accepted,
    /// Sends that failed.
    failed,
    /// Filter requests that add or repeat topics.
    filter_subscribes,
    /// Filter requests that remove topics.
    filter_unsubscribes,
    /// Filter pings.
    filter_pings,
    /// Times that a Filter peer had forgotten us.
    filter_renewals,
    /// Messages that a Filter peer did not push though others had them.
    missed_pushes,
    /// Pushes that matched no subscription.
    stray_pushes,
    /// Relayed messages that were let through.
    relayed,
    /// Relayed messages that did not decode, and were not forwarded.
    relay_rejected,
    /// Messages queued for a subscription as they were pushed or relayed.
    received_live,
    /// Messages queued for a subscription from a Store.
    received_recovered,
    /// Further copies, which were dropped.
    duplicates,
    /// New messages that [`Config::drop_rate`](crate::Config::drop_rate) discarded.
    dropped_on_purpose,
    /// Live messages that found their subscription full.
    overflows,
    /// Store requests, for any purpose.
    store_requests,
    /// Times that a topic fell into doubt.
    gaps_opened,
    /// Gaps that were reported to the application.
    gaps_reported,
    /// Notifications about health and peers that were dropped, because nobody polled them.
    notifications_dropped,
    /// Now: connections and dials.
    connections,
    /// Now: known peers that the user did not name.
    found_peers,
    /// Now: DNS trees being read, and one more while peers are being asked for records.
    searches,
    /// Now: open streams.
    streams,
    /// Now: messages without an outcome.
    outbox_messages,
    /// Now: their payload bytes.
    outbox_bytes,
    /// Now: messages that wait in subscriptions.
    queued_messages,
    /// Now: remembered hashes.
    dedup_entries,
    /// Now: ranges being fetched from Stores.
    recoveries,
    /// Now: notifications that wait.
    notifications,
    /// Now: the round-trip time to the nearest peer, or zero without one.
    round_trip_ms,
    /// Now: how far the device's clock has been found ahead of the network's.
    clock_ahead_ms,
    /// Now: how far it has been found behind.
    clock_behind_ms,
    /// Now: how many bytes a second the link is taken to carry out.
    uplink_bytes_per_second,
    /// Now: how many it is taken to carry in.
    downlink_bytes_per_second,
    /// From `send` until a node first took the message: the median. Percentiles err upwards by at most an eighth.
    sent_p50_ms,
    /// The 95th percentile of that.
    sent_p95_ms,
    /// The longest.
    sent_max_ms,
    /// From `send` until the message was confirmed: the median.
    confirmed_p50_ms,
    /// The 95th percentile of that.
    confirmed_p95_ms,
    /// The longest.
    confirmed_max_ms,
}
