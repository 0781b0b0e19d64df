//! What the machine is told while a large frame crosses a slow link.

use std::fs::{self, File};
use std::time::Duration;

use tempfile::TempDir;
use waku_adapter_smol::machine::Event;
use waku_adapter_smol::machine::record::{Call, Recording};
use waku_adapter_smol::{Builder, Client, HealthLevel, Interest, Smol, Socks5};
use waku_tests::proxy::Proxy;
use waku_tests::real::{
    TIMEOUT, chat, connected, network, next_message, nodes, soon, tcp, websocket,
};

/// The length of a payload that fits in one frame of yamux and one of Noise, so that neither shows
/// any part of it before it is whole.
const LARGE: usize = 15_000;
const SLOW_BYTES_PER_SECOND: usize = 10_000;

/// A subscriber whose machine is recorded.
struct RecordedSubscriber {
    client: Client,
    directory: TempDir,
}

impl RecordedSubscriber {
    fn start(builder: Builder<Smol>) -> Self {
        let directory = TempDir::new().unwrap();
        let file = File::create(directory.path().join("run")).unwrap();
        Self { client: builder.record(file).spawn().unwrap(), directory }
    }

    /// Receives what `sender` sends, one message at a time, and returns the length in each
    /// `Event::Arriving` that the machine was given. `when_live` is called before the first
    /// message.
    async fn reports(
        self,
        sender: &Client,
        payloads: Vec<Vec<u8>>,
        when_live: impl Fn(),
    ) -> Vec<usize> {
        let interest = Interest::new([chat()]).recovery(Duration::ZERO);
        let mut subscription = self.client.subscribe(interest).unwrap();
        subscription.live_within(TIMEOUT).await.unwrap();
        let shard = network().route(&chat()).unwrap();
        sender.wait_for_health(&shard, HealthLevel::MinimallyHealthy, TIMEOUT).await.unwrap();
        connected(&self.client).await;
        when_live();
        for payload in payloads {
            sender.send(chat(), payload.clone()).unwrap();
            assert_eq!(next_message(&mut subscription).await.payload(), &payload);
        }
        soon("the shutdown", self.client.shutdown(Duration::ZERO)).await.unwrap();

        let file = fs::read(self.directory.path().join("run")).unwrap();
        let calls = Recording::open(file).unwrap().entries().map(|entry| entry.unwrap().call);
        let lengths = calls.filter_map(|call| match call {
            Call::Handle(Event::Arriving { len, .. }) => Some(len),
            _ => None,
        });
        lengths.collect()
    }
}

fn assert_progress_was_shown(reports: &[usize]) {
    // The proxy delivers eleven packets. A busy machine reads some of them together.
    assert!(reports.len() >= 4, "{reports:?}");
    assert!(reports.iter().all(|len| *len >= 512), "{reports:?}");
    let total: usize = reports.iter().sum();
    assert!((LARGE / 2..LARGE + 2000).contains(&total), "{reports:?}");
}

#[test]
fn a_large_message_on_a_slow_link_is_reported_while_it_arrives() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let sender = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        for builder in [
            Client::builder(network()).peers(tcp(&nodes)),
            Client::builder(network()).peers(websocket(&nodes)),
            Client::builder(network()).peers(tcp(&nodes)).relay(),
        ] {
            let proxy = Proxy::start();
            let subscriber = RecordedSubscriber::start(builder.dialer(Socks5::new(proxy.address)));
            let slow_down = || proxy.limit_downlink(SLOW_BYTES_PER_SECOND);
            assert_progress_was_shown(
                &subscriber.reports(&sender, vec![vec![7; LARGE]], slow_down).await,
            );
        }
    });
}

#[test]
fn small_messages_on_a_fast_link_cause_no_reports() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let sender = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        let builder = || Client::builder(network()).peers(tcp(&nodes));
        for builder in [builder(), builder().relay()] {
            let payloads = (0..40).map(|number| vec![number; 1000]).collect();
            let reports =
                RecordedSubscriber::start(builder).reports(&sender, payloads, || ()).await;
            // The negotiations of a new connection can add up to one report.
            assert!(reports.len() <= 1, "{reports:?}");
        }
    });
}
