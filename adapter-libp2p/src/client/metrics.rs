//! Sends a client's counters, gauges and traffic out through the `metrics` crate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use metrics::{Label, counter, gauge};
use waku_machine::proto::{PeerId, Protocol};
use waku_machine::{Stats, Traffic};

use super::Client;
use crate::shared::state::State;

/// A shorter interval would only keep the client's lock busy.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// A recorder keeps each series for ever, so only this many peers get their own.
const MAX_LABELLED_PEERS: usize = 256;
/// The value of the label `peer` for all other traffic.
const OTHER_PEERS: &str = "other";

/// A metric's name, and how to read its value.
type TrafficCounter = (&'static str, fn(&Traffic) -> u64);

const TRAFFIC_COUNTERS: [TrafficCounter; 4] = [
    ("waku_requests_sent_total", Traffic::requests_sent),
    ("waku_requests_received_total", Traffic::requests_received),
    ("waku_sent_bytes_total", Traffic::bytes_sent),
    ("waku_received_bytes_total", Traffic::bytes_received),
];

impl<R> Client<R> {
    /// Returns a future that gives the client's figures to the recorder of the [`metrics`] crate,
    /// once each `interval` and once more when the client has closed. Spawn one for each client. It
    /// does not keep the client running.
    ///
    /// A [counter](Stats::counters) is named `waku_NAME_total`, and a [gauge](Stats::gauges)
    /// `waku_NAME`. The [traffic](Self::traffic) goes to `waku_requests_sent_total`,
    /// `waku_requests_received_total`, `waku_sent_bytes_total` and `waku_received_bytes_total`, with
    /// the labels `protocol` and `peer`. After the first 256 peers, `peer` is `other`.
    ///
    /// `labels` are added to every series, to tell the clients of one process apart.
    pub fn export_metrics(
        &self,
        interval: Duration,
        labels: &[(&str, &str)],
    ) -> impl Future<Output = ()> + Send + use<R> {
        let shared = self.shared.0.clone();
        let labels =
            labels.iter().map(|&(key, value)| Label::new(key.to_owned(), value.to_owned()));
        let mut exporter = Exporter { labels: labels.collect(), ..Exporter::default() };
        async move {
            loop {
                let (stats, traffic, is_closed) = shared.with(|state| {
                    let client = state.endpoint.client();
                    (client.stats(), client.traffic(), state.is_closed)
                });
                exporter.export_stats(stats);
                exporter.export_traffic(&traffic);
                if is_closed {
                    return;
                }
                let closed = shared.wait(|state: &State| state.is_closed.then_some(Ok(())));
                let _closed_or_due = shared.within(interval.max(MIN_INTERVAL), closed).await;
            }
        }
    }
}

/// Remembers what has been exported. Counters are raised by their growth, and not set, so that they
/// go on rising when one client takes the place of another.
#[derive(Default)]
struct Exporter {
    labels: Vec<Label>,
    last_stats: Stats,
    labelled_peers: BTreeSet<PeerId>,
    last_traffic: Readings,
}

/// The traffic at one time, by the name of its metric and the protocol.
type Readings = BTreeMap<(&'static str, Protocol), Reading>;

#[derive(Default)]
struct Reading {
    total: u64,
    /// The shares of those peers that have a label.
    by_peer: BTreeMap<PeerId, u64>,
}

impl Exporter {
    fn export_stats(&mut self, stats: Stats) {
        for ((name, value), (_, last)) in stats.counters().zip(self.last_stats.counters()) {
            let growth = value.saturating_sub(last);
            counter!(format!("waku_{name}_total"), self.labels.clone()).increment(growth);
        }
        for (name, value) in stats.gauges() {
            gauge!(format!("waku_{name}"), self.labels.clone()).set(value as f64);
        }
        self.last_stats = stats;
    }

    /// When the client forgets a peer, it moves that peer's counts to a row without a peer. They
    /// must not be exported twice, so the other peers get only what is left of the total's growth.
    fn export_traffic(&mut self, traffic: &[Traffic]) {
        let readings = self.read(traffic);
        for (&(name, protocol), reading) in &readings {
            let last = self.last_traffic.remove(&(name, protocol)).unwrap_or_default();
            let mut growth_left = reading.total - last.total;
            for (peer, &value) in &reading.by_peer {
                let last_value = last.by_peer.get(peer).copied().unwrap_or(0);
                // A peer that was forgotten and has come back counts from zero again.
                let growth = value.checked_sub(last_value).unwrap_or(value).min(growth_left);
                growth_left -= growth;
                self.add_traffic(name, protocol, &peer.to_string(), growth);
            }
            self.add_traffic(name, protocol, OTHER_PEERS, growth_left);
        }
        self.last_traffic = readings;
    }

    fn read(&mut self, traffic: &[Traffic]) -> Readings {
        let mut readings = Readings::new();
        for row in traffic {
            if self.labelled_peers.len() < MAX_LABELLED_PEERS {
                self.labelled_peers.extend(row.peer());
            }
            let labelled_peer = row.peer().filter(|peer| self.labelled_peers.contains(peer));
            for (name, read_value) in TRAFFIC_COUNTERS {
                let reading = readings.entry((name, row.protocol())).or_default();
                reading.total += read_value(row);
                if let Some(peer) = labelled_peer {
                    reading.by_peer.insert(peer, read_value(row));
                }
            }
        }
        readings
    }

    /// A series is made only once it has something to show.
    fn add_traffic(&self, name: &'static str, protocol: Protocol, peer: &str, growth: u64) {
        if growth > 0 {
            let mut labels = self.labels.clone();
            labels.push(Label::new("protocol", protocol.id()));
            labels.push(Label::new("peer", peer.to_owned()));
            counter!(name, labels).increment(growth);
        }
    }
}

#[cfg(test)]
mod tests {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    use waku_machine::proto::{Bytes, Timestamp};
    use waku_machine::relay::{ReceivedId, RelayEvent};
    use waku_machine::{Config, Event, Instant, Network, Now};

    use super::*;

    #[test]
    fn series_are_bounded_and_add_up_when_the_client_forgets_peers() {
        let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1));
        let config = Config::new(Network::shard(66, 0)).relay(true);
        let mut client = waku_machine::Client::new(config, 1, now).unwrap();
        let recorder = DebuggingRecorder::new();
        let mut exporter = Exporter::default();
        // The first peers are forgotten, and then come back.
        for number in (0..600u16).chain(0..100) {
            let [high, low] = number.to_be_bytes();
            let event = RelayEvent::Received {
                id: ReceivedId::new(number.into()),
                peer: PeerId::from_bytes(&[0, 2, high, low]).unwrap(),
                topic: "t".parse().unwrap(),
                data: Bytes::from_static(b"ten bytes."),
            };
            client.handle(now, Event::Relay(event));
            if number % 50 == 49 {
                let traffic = client.traffic();
                metrics::with_local_recorder(&recorder, || exporter.export_traffic(&traffic));
            }
        }

        let mut series = Vec::new();
        for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
            if let ("waku_received_bytes_total", DebugValue::Counter(bytes)) =
                (key.key().name(), value)
            {
                series.push(bytes);
            }
        }
        assert_eq!(series.len(), MAX_LABELLED_PEERS + 1);
        assert_eq!(series.iter().sum::<u64>(), 7000);
        assert_eq!(series.iter().filter(|bytes| **bytes == 20).count(), 100);
    }
}
