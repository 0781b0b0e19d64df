//! Steering and watching a running client.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use smol::future::FutureExt;
use waku_adapter_smol::{
    Client, HealthLevel, Item, Notification, Origin, Outcome, PeerKey, Plain, Query, Smol, Socks5,
    StreamExt, WaitError, Warning, blocking, channel, timestamp,
};
use waku_tests::proxy::Proxy;
use waku_tests::real::{TIMEOUT, chat, connected, network, next_message, nodes, soon, tcp, until};

/// A timeout for waits that are expected to time out.
const MOMENT: Duration = Duration::from_millis(50);

#[test]
fn peers_are_added_and_removed_while_messages_flow() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let [first, second] = tcp(&nodes).try_into().unwrap();
        let client =
            Client::builder(network()).configure(|it| it.peer_exchange(false)).spawn().unwrap();
        let mut subscription = client.subscribe([chat()]).unwrap();
        let notifications = client.notifications();
        let notifications = notifications.filter(|it| {
            std::future::ready(matches!(
                it,
                Notification::PeerReady(_) | Notification::PeerDropped(_)
            ))
        });
        let mut notifications = std::pin::pin!(notifications);

        for peer in [first, second] {
            client.add_peer(peer.clone()).unwrap();
            assert_eq!(
                soon("the notification", notifications.next()).await,
                Some(Notification::PeerReady(peer.peer()))
            );
            let [info] = &client.peers()[..] else { panic!("{:?}", client.peers()) };
            assert_eq!(info.id, peer.peer());
            assert_eq!(&info.origin, &Origin::User);
            assert_eq!(info.roles.len(), 3);

            let hash = soon("the send", client.send(chat(), "hi").unwrap().sent()).await.unwrap();
            let message = next_message(&mut subscription).await;
            assert_eq!(message.hash(), hash);
            assert_eq!(message.peer(), peer.peer());

            client.remove_peer(peer.peer());
            assert_eq!(notifications.next().await, Some(Notification::PeerDropped(peer.peer())));
        }
        assert_eq!(client.peers(), []);
    });
}

#[test]
fn waits_end_with_what_they_wait_for_or_at_their_deadline() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let shard = network().route(&chat()).unwrap();
        let client = Client::builder(network()).spawn().unwrap();
        let healthy = |time| client.wait_for_health(&shard, HealthLevel::SufficientlyHealthy, time);
        assert_eq!(healthy(MOMENT).await, Err(WaitError::TimedOut));
        for peer in tcp(&nodes) {
            client.add_peer(peer).unwrap();
        }
        assert_eq!(healthy(TIMEOUT).await.unwrap().level(), HealthLevel::SufficientlyHealthy);

        client.pause();
        let subscription = client.subscribe([chat()]).unwrap();
        assert_eq!(subscription.live_within(MOMENT).await, Err(WaitError::TimedOut));
        client.resume();
        assert_eq!(subscription.live_within(Duration::MAX).await, Ok(()));

        soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();
        assert_eq!(healthy(TIMEOUT).await, Err(WaitError::Closed));
    });
}

#[test]
fn paused_client_sends_no_byte_and_catches_up_after() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let alice = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        for relay in [false, true] {
            let proxy = Proxy::start();
            let builder = Client::builder(network()).dialer(Socks5::new(proxy.address));
            let bob = builder
                .peers(tcp(&nodes))
                .configure(|it| it.relay(relay).own_messages(false))
                .spawn()
                .unwrap();
            let mut subscription = bob.subscribe([chat()]).unwrap();
            subscription.live_within(TIMEOUT).await.unwrap();
            connected(&bob).await;

            bob.pause();
            until("the connections to close", || proxy.open() == 0).await;
            let before = (proxy.bytes_sent(), proxy.requests());
            let mut waiting = bob.send(chat(), "from the background").unwrap();
            soon("the outcome", alice.send(chat(), "missed").unwrap()).await.into_result().unwrap();
            assert_eq!((proxy.bytes_sent(), proxy.requests()), before);

            bob.resume();
            assert_eq!(next_message(&mut subscription).await.payload(), "missed");
            soon("the send", waiting.sent()).await.unwrap();
        }
    });
}

#[test]
fn fixed_key_is_the_id_that_peers_see() {
    smol::block_on(async {
        let builder = Client::builder(network()).relay();
        let listener = builder.listen("/ip4/127.0.0.1/tcp/0".parse().unwrap()).spawn().unwrap();
        let key = PeerKey::generate().unwrap();
        let builder = Client::builder(network()).key(key.clone());
        let _client = builder.peers(listener.addresses().to_vec()).spawn().unwrap();
        until("the key's id", || listener.peers().iter().any(|it| it.id == key.peer_id())).await;
    });
}

#[test]
fn replaced_clock_timestamps_messages_and_is_reported_when_it_is_far_off() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let hour = Duration::from_secs(3600);
        let builder = Client::builder(network()).wall_clock(move || SystemTime::now() + hour);
        let client = builder.peers(tcp(&nodes)).spawn().unwrap();
        let mut subscription = client.subscribe([chat()]).unwrap();
        let mut notifications = client.notifications();
        subscription.live_within(TIMEOUT).await.unwrap();
        connected(&client).await;

        client.send(chat(), "from the future").unwrap();
        let sent_at = next_message(&mut subscription).await.message().timestamp().unwrap();
        assert!(sent_at.since(timestamp(SystemTime::now())) > hour - TIMEOUT);

        // Without a subscription no echo confirms it, so Stores are asked.
        drop(subscription);
        client.send(chat(), "too").unwrap();
        let warning = Notification::Warning(Warning::ClockMayBeOff);
        let is_warning = async |notification| notification == warning;
        assert!(soon("the warning", (&mut notifications).any(is_warning)).await);
    });
}

#[test]
fn blocking_handle_sends_receives_and_reads_history() {
    let nodes = smol::block_on(nodes::<Smol>(2));
    let shard = network().route(&chat()).unwrap();
    let client = blocking::Client::start(Client::builder(network()).peers(tcp(&nodes))).unwrap();
    client.wait_for_health(&shard, HealthLevel::SufficientlyHealthy, TIMEOUT).unwrap();
    let mut subscription = client.subscribe([chat()]).unwrap();
    assert_eq!(subscription.receive(MOMENT), Err(WaitError::TimedOut));

    let Outcome::Confirmed { hash, .. } = client.send(chat(), "hello").unwrap().wait() else {
        panic!()
    };
    let is_ours = |item| matches!(item, Item::Message(message) if message.hash() == hash);
    assert!(is_ours(subscription.receive(TIMEOUT).unwrap()));
    assert_eq!(
        client.history(Query::new([chat()])).unwrap().map(is_ours).collect::<Vec<_>>(),
        [true]
    );

    let stats = serde_json::to_value(client.handle().stats()).unwrap();
    assert_eq!(stats["sends"], 1);
    assert_eq!(stats["outbox_messages"], 0);
    assert!(stats["sent_max_ms"].as_u64().unwrap() <= stats["confirmed_max_ms"].as_u64().unwrap());

    client.shutdown(Duration::ZERO).unwrap();
    assert_eq!(subscription.receive(TIMEOUT), Err(WaitError::Closed));
}

/// Collects what a `tracing` subscriber writes.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn log_follows_a_message_by_its_hash_and_shows_no_payload() {
    let log = Log::default();
    let nodes = smol::block_on(nodes::<Smol>(2));
    // With only one subscriber, `tracing` asks the thread that first reaches an event whether
    // anybody wants it. That may be another test's thread, and the event would then stay off for
    // this one.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    let writer = log.clone();
    let format = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let _default =
        tracing::subscriber::set_default(format.with_writer(move || writer.clone()).finish());

    let (client, driver) = Client::builder(network()).peers(tcp(&nodes)).build().unwrap();
    let exchange = async {
        let mut subscription = client.subscribe([chat()]).unwrap();
        connected(&client).await;
        soon("the outcome", client.send(chat(), "top secret").unwrap())
            .await
            .into_result()
            .unwrap();

        let hash = next_message(&mut subscription).await.hash().to_string();

        let lobby = channel::Config::new(chat(), "lobby".parse().unwrap());
        let lobby = client.join(lobby, Plain).unwrap();
        let mut delivery = lobby.sender().send("top secret").unwrap();
        let step = soon("a node to take it", delivery.progress()).await;
        let Some(channel::Progress::Sent { hash: carrier, .. }) = step else { panic!("{step:?}") };
        (hash, delivery.id().to_string(), carrier.to_string())
    };
    let (hash, id, carrier) = smol::block_on(exchange.or(async { panic!("{:?}", driver.await) }));

    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    for step in ["sent", "confirmed", "delivered"] {
        assert!(log.lines().any(|line| line.contains(step) && line.contains(&hash)), "no {step}");
    }
    let of_channel: Vec<_> = log.lines().filter(|line| line.contains(&id)).collect();
    assert!(of_channel[0].contains("waku::message") && of_channel[0].contains("queued"));
    assert!(of_channel.iter().any(|line| line.contains("sent") && line.contains(&carrier)));
    for secret in ["top secret", &hex::encode("top secret"), "116, 111, 112, 32"] {
        assert!(!log.contains(secret), "{secret}");
    }
}
