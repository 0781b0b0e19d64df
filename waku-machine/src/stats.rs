//! The figures by which an application can see what the client has done, and how much it holds.

/// Declares [`Stats`] from the lists of its counters and gauges, so that its methods cannot miss a
/// field.
macro_rules! stats {
    (
        counters { $($(#[$counter_doc:meta])* $counter:ident,)* }
        gauges { $($(#[$gauge_doc:meta])* $gauge:ident,)* }
    ) => {
        /// A snapshot of the client's figures, from [`Client::stats`](crate::Client::stats).
        ///
        /// A field that *counts* starts at zero when the client is made, and only grows. A field
        /// that *shows* is a gauge, which may also fall. The latencies cover every send since the
        /// client was made.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$counter_doc])* pub $counter: u64,)*
            $($(#[$gauge_doc])* pub $gauge: u64,)*
        }

        impl Stats {
            /// Lists the name and the value of every field, for export to a metrics system.
            pub fn fields(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                self.counters().chain(self.gauges())
            }

            /// Lists the name and the value of every field that only grows.
            pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($counter), self.$counter),)*].into_iter()
            }

            /// Lists the name and the value of every field that may also fall.
            pub fn gauges(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($gauge), self.$gauge),)*].into_iter()
            }
        }
    };
}

stats! {
    counters {
        /// Counts the dials that were started.
        dials,
        /// Counts the dials that did not lead to a usable connection.
        dials_failed,
        /// Counts the usable connections that ended without the client asking for it.
        connections_lost,
        /// Counts the connections that were dropped because they had missed three pings.
        connections_dead,
        /// Counts the connections that a node closed soon after it had closed the previous one, as
        /// a node does when it has too many peers.
        evictions,
        /// Counts the Filter subscriptions that an earlier identity of the client had left at a
        /// node, and that the client then ended.
        identities_retired,
        /// Counts the connections that were dropped because the peer is on another cluster.
        other_clusters,
        /// Counts the Metadata requests that the client sent.
        metadata_asked,
        /// Counts the Metadata requests of peers that the client answered.
        metadata_answered,
        /// Counts the peer exchange requests that the client sent.
        peer_exchanges,
        /// Counts the peer exchange requests that were answered with success, even if the list of
        /// peers was empty.
        peer_exchanges_answered,
        /// Counts the requests for a TXT record of a DNS tree.
        dns_lookups,
        /// Counts the discovered node records that were taken, because they were new or newer than
        /// the known one.
        records_taken,
        /// Counts the discovered node records that were refused, because they were forged, were of
        /// no use, or named addresses that may not be dialled.
        records_refused,
        /// Counts the libp2p pings that the client sent.
        pings,
        /// Counts the requests, other than pings, that were not answered in time.
        timeouts,
        /// Counts the received frames that were oversized, truncated or undecodable.
        malformed_frames,
        /// Counts the times that a peer was penalized for a failure. Requests that fail together
        /// count once.
        peers_blamed,
        /// Counts the times that a member of a pool gave way to a better peer.
        peers_replaced,
        /// Counts the times that the device slept, the process was suspended, or the wall clock was
        /// set.
        clock_jumps,
        /// Counts the times that the client corrected the time that it goes by, after comparing it
        /// with the timestamps in Stores.
        clock_corrections,
        /// Counts the messages that were queued for sending.
        sends,
        /// Counts the LightPush requests that were sent, in either version of the protocol.
        pushes,
        /// Counts the LightPush requests that were sent in version 2 of the protocol.
        pushes_v2,
        /// Counts the LightPush requests that used a stream which had been opened ahead of them.
        pushes_ahead,
        /// Counts the times that a message was handed to gossipsub.
        publishes,
        /// Counts the times that a message was handed to gossipsub again in another encoding, to
        /// get past the peers' caches of seen messages.
        republishes,
        /// Counts the streams that were opened ahead of a LightPush request, and that the peer
        /// ended or answered without being asked.
        stale_streams,
        /// Counts the further rounds of transmission for messages that no peer had accepted.
        retries,
        /// Counts the further rounds of transmission for messages that a peer had accepted, but
        /// that were absent from the Stores.
        resends,
        /// Counts the times that a message was re-timestamped.
        restamps,
        /// Counts the responses with status 429, too many requests, in any protocol.
        rate_limited,
        /// Counts the sends that were confirmed because a peer pushed or relayed the message back
        /// to the client.
        confirmed_by_echo,
        /// Counts the sends that were confirmed because a Store had the message.
        confirmed_by_store,
        /// Counts the sends that ended as accepted by a peer, but without a confirmation.
        accepted,
        /// Counts the sends that ended in a failure.
        failed,
        /// Counts the Filter requests that added topics to a subscription, or repeated them.
        filter_subscribes,
        /// Counts the Filter requests that removed topics from a subscription.
        filter_unsubscribes,
        /// Counts the Filter pings that the client sent.
        filter_pings,
        /// Counts the times that a Filter peer turned out to have forgotten the client's
        /// subscription.
        filter_renewals,
        /// Counts the messages that a Filter peer did not push, though another peer or a Store had
        /// them.
        missed_pushes,
        /// Counts the Filter pushes that matched no subscription.
        stray_pushes,
        /// Counts the messages from gossipsub that were accepted for forwarding.
        relayed,
        /// Counts the messages from gossipsub that could not be decoded, and were not forwarded.
        relay_rejected,
        /// Counts the messages that were queued for a subscription as they were pushed or relayed.
        received_live,
        /// Counts the messages that were queued for a subscription after being fetched from a
        /// Store.
        received_recovered,
        /// Counts the copies that were dropped because their subscription had received the message
        /// already.
        duplicates,
        /// Counts the new messages that were discarded because of
        /// [`Config::drop_rate`](crate::Config::drop_rate).
        dropped_on_purpose,
        /// Counts the pushed or relayed messages that found their subscription's queue full.
        overflows,
        /// Counts the Store requests that were sent, for any purpose.
        store_requests,
        /// Counts the times that a gap was suspected in a subscribed topic, as after a lost
        /// connection. A suspected gap is then filled from Stores if possible.
        gaps_opened,
        /// Counts the gaps that could not be filled, and were reported to the application.
        gaps_reported,
        /// Counts the notifications about health and peers that were dropped, because the
        /// application did not poll them.
        notifications_dropped,
    }
    gauges {
        /// Shows how many connections there are now, including dials that are under way.
        connections,
        /// Shows how many of the peers that are known now were discovered, and not named by the
        /// user.
        found_peers,
        /// Shows how many DNS trees are being read now, plus one if peers are being asked for node
        /// records.
        searches,
        /// Shows how many streams are open now.
        streams,
        /// Shows how many messages are in the outbox now, which holds each send until its outcome.
        outbox_messages,
        /// Shows how many bytes of payload are in the outbox now.
        outbox_bytes,
        /// Shows how many messages are waiting in the queues of subscriptions now.
        queued_messages,
        /// Shows how many message hashes are remembered now, so that duplicates can be recognized.
        dedup_entries,
        /// Shows how many ranges of time are being fetched from Stores for subscriptions now.
        recoveries,
        /// Shows how many notifications are waiting to be polled now.
        notifications,
        /// Shows the present round-trip time to the nearest connected peer in milliseconds, or zero
        /// if there is none.
        round_trip_ms,
        /// Shows by how many milliseconds the device's clock has been found to be ahead of the
        /// network's time, or zero if it has not.
        clock_ahead_ms,
        /// Shows by how many milliseconds the device's clock has been found to be behind the
        /// network's time, or zero if it has not.
        clock_behind_ms,
        /// Shows the present estimate of how many bytes a second the device's link can send.
        uplink_bytes_per_second,
        /// Shows the present estimate of how many bytes a second the device's link can receive.
        downlink_bytes_per_second,
        /// Shows the median time from `send` until a node first accepted the message, in
        /// milliseconds. It may be too high by up to an eighth.
        sent_p50_ms,
        /// Shows the 95th percentile of the time from `send` until a node first accepted the
        /// message, in milliseconds. It may be too high by up to an eighth.
        sent_p95_ms,
        /// Shows the longest time from `send` until a node first accepted the message, in
        /// milliseconds.
        sent_max_ms,
        /// Shows the median time from `send` until the message was confirmed, in milliseconds. It
        /// may be too high by up to an eighth.
        confirmed_p50_ms,
        /// Shows the 95th percentile of the time from `send` until the message was confirmed, in
        /// milliseconds. It may be too high by up to an eighth.
        confirmed_p95_ms,
        /// Shows the longest time from `send` until the message was confirmed, in milliseconds.
        confirmed_max_ms,
    }
}
