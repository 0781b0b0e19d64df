//! Channels through the async handle.

use std::time::Duration;

use futures::future::join_all;
use waku_adapter_smol::channel::{Channel, Config, Failure, Item, JoinError, Outcome, Progress};
use waku_adapter_smol::encryption::{Symmetric, SymmetricKey, SysRng};
use waku_adapter_smol::{Bytes, Client, Plain, Smol, StateDirectory, StreamExt, WaitError};
use waku_tests::real::{TIMEOUT, chat, network, nodes, soon, tcp, until};

fn lobby() -> Config {
    Config::new(chat(), "lobby".parse().unwrap())
}

fn cipher(key: u8) -> Symmetric<SysRng> {
    Symmetric::new(SymmetricKey::from_bytes(&[key; 32]), SysRng)
}

async fn next(channel: &mut Channel) -> Bytes {
    match soon("an item", channel.next()).await {
        Some(Item::Message(message)) => message.content().clone(),
        other => panic!("expected a message, not {other:?}"),
    }
}

#[test]
fn channel_delivers_in_order_between_a_light_and_a_relay_client_that_both_drop() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let client =
            || Client::builder(network()).peers(tcp(&nodes)).configure(|it| it.drop_rate(0.2));
        let clients = [client(), client().relay(), client()].map(|it| it.spawn().unwrap());
        let alice = clients[0].join(lobby(), cipher(1)).unwrap();
        let mut bob = clients[1].join(lobby(), cipher(1)).unwrap();
        // Eve has a different key.
        let eve = clients[2].join(lobby(), cipher(2)).unwrap();
        bob.live_within(TIMEOUT).await.unwrap();

        let deliveries: Vec<_> =
            (0..50).map(|number| alice.sender().send(vec![number]).unwrap()).collect();
        for number in 0..50 {
            assert_eq!(next(&mut bob).await, vec![number]);
        }
        for outcome in soon("the outcomes", join_all(deliveries)).await {
            assert!(
                matches!(&outcome, Outcome::Confirmed { by, .. } if *by == bob.participant()),
                "{outcome:?}"
            );
        }
        assert_eq!(alice.log(), bob.log());
        until("Eve to skip some", || eve.stats().undecryptable > 0).await;
        assert_eq!(eve.log(), []);

        soon("the shutdown", clients[1].shutdown(Duration::ZERO)).await.unwrap();
        assert_eq!(bob.next().await, None);
    });
}

#[test]
fn channel_goes_on_from_storage_and_its_recording_holds_no_plaintext() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let directory = tempfile::tempdir().unwrap();
        let recording = directory.path().join("recording");
        let start = || {
            let storage = StateDirectory::open(directory.path().join("state")).unwrap();
            let file = std::fs::File::create(&recording).unwrap();
            Client::builder(network()).storage(storage).record(file).spawn().unwrap()
        };
        let alice = start();
        let channel = alice.join(lobby(), cipher(1)).unwrap();
        assert!(matches!(alice.join(lobby(), Plain), Err(JoinError::InUse)));
        let me = channel.participant();
        let mut delivery = channel.sender().send("top secret").unwrap();
        assert_eq!(soon("the save", delivery.progress()).await, Some(Progress::Durable));
        let id = delivery.id().clone();
        drop(delivery);
        soon("leaving", channel.leave()).await;
        assert_eq!(alice.join(lobby(), cipher(1)).unwrap().log().len(), 1);
        soon("the shutdown", alice.shutdown(Duration::ZERO)).await.unwrap();

        let alice = start();
        let bob = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        let [ours, mut theirs] =
            [&alice, &bob].map(|client| client.join(lobby(), cipher(1)).unwrap());
        alice.add_peer(tcp(&nodes).remove(0)).unwrap();
        let [delivery] = ours.sender().resumed().try_into().unwrap();
        assert_eq!(ours.participant(), me);
        assert_eq!(delivery.id(), &id);
        assert_eq!(next(&mut theirs).await, "top secret");
        assert!(matches!(soon("the outcome", delivery).await, Outcome::Confirmed { .. }));

        soon("the shutdown", alice.shutdown(Duration::ZERO)).await.unwrap();
        let recorded = std::fs::read(&recording).unwrap();
        assert!(recorded.len() > 1000 && !recorded.windows(10).any(|it| it == b"top secret"));
        // Compression may cut a text apart, so the decoded header and entries are searched too.
        let recording = waku_machine::record::Recording::open(recorded).unwrap();
        let entries: Vec<_> = recording.entries().collect();
        assert!(!format!("{recording:?} {entries:?}").contains("top secret"));
    });
}

#[test]
fn shutdown_gives_a_channels_sends_their_grace_and_a_newcomer_catches_up_with_them() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let [alice, bob] =
            [(); 2].map(|()| Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap());
        let ours = alice.join(lobby(), cipher(1)).unwrap();
        let contents = [vec![1], vec![2], vec![3; 300_000]];
        let deliveries = contents.clone().map(|content| ours.sender().send(content).unwrap());

        soon("the shutdown", alice.shutdown(Duration::from_secs(3600))).await.unwrap();
        for outcome in join_all(deliveries).await {
            assert!(matches!(outcome, Outcome::Accepted { .. }), "{outcome:?}");
        }

        let mut theirs = bob.join(lobby(), cipher(1)).unwrap();
        theirs.caught_up_within(TIMEOUT).await.unwrap();
        for content in contents {
            assert!(
                matches!(theirs.next_ready(), Some(Item::Message(it)) if it.content() == &content)
            );
        }
        assert_eq!(theirs.next_ready(), None);
    });
}

#[test]
fn unsent_message_can_be_cancelled_and_a_forgotten_channel_leaves_no_trace_on_disk() {
    smol::block_on(async {
        let directory = tempfile::tempdir().unwrap();
        let is_on_disk = |text: &[u8]| {
            let bytes = std::fs::read(directory.path().join("state.redb")).unwrap();
            bytes.windows(text.len()).any(|it| it == text)
        };
        let storage = StateDirectory::open(directory.path()).unwrap();
        let alice = Client::builder(network()).storage(storage).spawn().unwrap();
        let channel = alice.join(lobby(), Plain).unwrap();
        let [mut regretted, mut kept] =
            ["regretted", "top secret"].map(|text| channel.sender().send(text).unwrap());
        soon("the save", kept.durable()).await.unwrap();
        assert!(is_on_disk(b"top secret"));

        regretted.cancel();
        assert_eq!(soon("the outcome", regretted.sent()).await, Err(Failure::Cancelled));
        assert_eq!(channel.log_entries().len(), 1);
        assert_eq!(soon("no Store", channel.caught_up()).await, Err(WaitError::NoStore));

        soon("forgetting", channel.forget()).await.unwrap();
        assert!(!is_on_disk(b"top secret") && !is_on_disk(b"regretted"));
        assert_eq!(kept.await, Outcome::Failed(Failure::Closed));
        assert_eq!(alice.join(lobby(), Plain).unwrap().log(), []);
    });
}
