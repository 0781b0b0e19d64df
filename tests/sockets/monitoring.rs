//! What an operator sees of a client: its logs and its metrics.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use futures::future::join3;
use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use smol::future::FutureExt;
use waku_adapter_smol::proto::Protocol;
use waku_adapter_smol::{Client, Notification, Smol, StreamExt};
use waku_tests::real::{chat, connected, network, nodes, soon, tcp, until};

#[test]
fn peers_health_and_warnings_are_logged_above_the_debug_level() {
    let mut nodes = smol::block_on(nodes::<Smol>(1));
    let peer = tcp(&nodes)[0].peer();
    let log = tempfile::NamedTempFile::new().unwrap();
    // With only one subscriber, `tracing` asks the thread that first reaches an event whether
    // anybody wants it, and that may be another test's thread.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    let format = tracing_subscriber::fmt().with_max_level(tracing::Level::INFO).with_ansi(false);
    let _default =
        tracing::subscriber::set_default(format.with_writer(log.reopen().unwrap()).finish());

    let builder = Client::builder(network()).peers(tcp(&nodes));
    let (client, driver) = builder.configure(|config| config.drop_rate(0.5)).build().unwrap();
    let mut notifications = client.notifications();
    let story = async {
        let subscription = client.subscribe([chat()]).unwrap();
        soon("the subscription", subscription.live()).await.unwrap();
        for number in 0..40 {
            client.send(chat(), format!("{number}")).unwrap();
        }
        until("a discarded message", || client.stats().dropped_on_purpose > 0).await;
        nodes.clear();
        while !matches!(
            soon("the loss", notifications.next()).await,
            Some(Notification::PeerLost(..))
        ) {}
    };
    smol::block_on(story.or(async { panic!("{:?}", driver.await) }));

    let log = fs::read_to_string(log).unwrap();
    for expected in [
        format!("INFO waku::status: peer ready peer={peer}"),
        format!("WARN waku::status: peer lost peer={peer} cause="),
        "INFO waku::status: health changed shard=\"/waku/2/rs/66/".into(),
        "health=minimally healthy missing=[(LightPush, 1), (Filter, 1)]".into(),
        "WARN waku::status: drop_rate is on".into(),
        "kind=\"dropping_on_purpose\"".into(),
    ] {
        assert!(log.contains(&expected), "no {expected:?} in:\n{log}");
    }
}

/// Adds up what a recorder has been given, by each series' name and labels.
#[derive(Debug, Default)]
struct Series {
    counters: BTreeMap<String, u64>,
    gauges: BTreeMap<String, f64>,
}

impl Series {
    /// A snapshot has the growth of each counter since the last one.
    fn update(&mut self, snapshotter: &Snapshotter) -> &Self {
        for (key, _, _, value) in snapshotter.snapshot().into_vec() {
            let mut name = key.key().name().to_owned();
            for label in key.key().labels() {
                name += &format!(" {}={}", label.key(), label.value());
            }
            match value {
                DebugValue::Counter(growth) => *self.counters.entry(name).or_default() += growth,
                DebugValue::Gauge(value) => drop(self.gauges.insert(name, value.0)),
                DebugValue::Histogram(_) => panic!("{name} is a histogram"),
            }
        }
        self
    }
}

#[test]
fn counters_gauges_and_traffic_reach_a_metrics_recorder() {
    let nodes = smol::block_on(nodes::<Smol>(1));
    let peer = tcp(&nodes)[0].peer();
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    let mut series = Series::default();

    let (client, driver) = Client::builder(network()).peers(tcp(&nodes)).build().unwrap();
    let export = client.export_metrics(Duration::from_millis(10), &[("client", "a")]);
    let story = async {
        connected(&client).await;
        soon("the outcome", client.send(chat(), vec![7; 5000]).unwrap())
            .await
            .into_result()
            .unwrap();
        until("the gauge", || {
            series.update(&snapshotter).gauges.get("waku_connections client=a") == Some(&1.0)
        })
        .await;
        soon("the outcome", client.send(chat(), vec![8; 5000]).unwrap())
            .await
            .into_result()
            .unwrap();
        client.shutdown(Duration::ZERO).await.unwrap();
    };
    let run = || smol::block_on(soon("the end", join3(story, export, driver)));
    metrics::with_local_recorder(&recorder, run).2.unwrap();

    let Series { counters, gauges } = series.update(&snapshotter);
    for (name, value) in client.stats().counters() {
        assert_eq!(counters[&format!("waku_{name}_total client=a")], value, "{name}");
    }
    assert_eq!(counters["waku_sends_total client=a"], 2);
    assert_eq!(gauges.len(), client.stats().gauges().count());
    assert_eq!(gauges["waku_connections client=a"], 0.0);
    let labels = format!("client=a protocol={} peer={peer}", Protocol::LightPushV3);
    assert_eq!(counters[&format!("waku_requests_sent_total {labels}")], 2);
    assert!((10_000..10_500).contains(&counters[&format!("waku_sent_bytes_total {labels}")]));
}
