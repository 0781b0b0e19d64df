//! A topic that is bound to its cipher, and waiting for its past.

use std::time::{Duration, SystemTime};

use futures::FutureExt;
use waku_adapter_smol::encryption::{Ecies, Symmetric, SymmetricKey, SysRng};
use waku_adapter_smol::proto::cipher::{CipherError, Opened, Sealed};
use waku_adapter_smol::{
    Bytes, Cipher, Client, Decrypted, Interest, Smol, StreamExt, TopicSendError, WaitError,
    timestamp,
};
use waku_tests::real::{TIMEOUT, chat, network, nodes, soon, tcp};

fn cipher(key: u8) -> impl Cipher {
    Symmetric::new(SymmetricKey::from_bytes(&[key; 32]), SysRng)
}

#[track_caller]
fn plaintext(item: Option<Decrypted>) -> Bytes {
    match item {
        Some(Decrypted::Message(_, opened)) => opened.plaintext,
        other => panic!("expected a message, not {other:?}"),
    }
}

fn a_minute_back(interest: Interest) -> Interest {
    interest.since(timestamp(SystemTime::now() - Duration::from_secs(60)))
}

/// A cipher that turns every payload into the number of times that it has been used.
struct Counter(u8);

impl Cipher for Counter {
    fn seal(&mut self, _: Bytes) -> Result<Sealed, CipherError> {
        self.0 += 1;
        Ok(Sealed::new(self.0.to_string(), 0))
    }

    fn open(&mut self, _: &Sealed) -> Result<Opened, CipherError> {
        self.0 += 1;
        Ok(Opened::new(self.0.to_string(), None))
    }

    fn overhead(&self) -> usize {
        3
    }
}

#[tokio::test]
async fn topic_encrypts_what_it_sends_and_decrypts_live_and_stored_messages() {
    let nodes = nodes::<Smol>(1).await;
    let start = || Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
    let alice = start().topic(chat(), cipher(1));
    let bob = start().topic(chat(), cipher(1));
    let mut messages = bob.subscribe().unwrap();
    messages.live_within(TIMEOUT).await.unwrap();

    soon("the outcome", alice.send("one").unwrap()).await.into_result().unwrap();
    let Some(Decrypted::Message(wire, opened)) = soon("a message", messages.next()).await else {
        panic!("no message")
    };
    assert_eq!(opened.plaintext, "one");
    assert_eq!(wire.message().version(), 1);
    assert_ne!(wire.payload(), "one");
    let delivery = soon("room", alice.send_when_room("two")).await.unwrap();
    soon("the outcome", delivery).await.into_result().unwrap();

    let stored = bob.history().unwrap().map(|item| plaintext(Some(item))).collect::<Vec<_>>();
    assert_eq!(soon("the history", stored).await, ["one", "two"]);
}

#[tokio::test]
async fn clones_and_streams_of_a_topic_share_its_cipher() {
    let nodes = nodes::<Smol>(1).await;
    let client = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
    let topic = client.topic(chat(), Counter(0));
    let clone = topic.clone();
    let mut messages = topic.subscribe().unwrap();

    assert_eq!(clone.seal("").unwrap().get_message().payload(), "1");
    topic.send("").unwrap();
    assert_eq!(plaintext(soon("a message", messages.next()).await), "3");
}

#[test]
fn message_that_the_cipher_refuses_is_not_queued() {
    let client = Client::builder(network()).spawn().unwrap();
    let without_recipient = client.topic(chat(), Ecies::new(SysRng));

    let result = without_recipient.send("hello");

    assert!(matches!(result, Err(TopicSendError::Cipher(CipherError::NoKey(_)))), "{result:?}");
}

#[tokio::test]
async fn whole_past_is_ready_to_be_read_once_a_subscription_has_caught_up() {
    let nodes = nodes::<Smol>(1).await;
    let start = || Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
    let alice = start();
    for (key, text) in [(1, "one"), (2, "for another key"), (1, "two")] {
        let delivery = alice.topic(chat(), cipher(key)).send(text).unwrap();
        soon("the outcome", delivery).await.into_result().unwrap();
    }
    let mut messages = start().topic(chat(), cipher(1)).subscribe_with(a_minute_back).unwrap();

    // In a task of its own, the wait is polled only when the client wakes it.
    soon("the past", smol::spawn(messages.caught_up())).await.unwrap();

    assert_eq!(plaintext(messages.next_ready()), "one");
    assert_eq!(plaintext(messages.next_ready()), "two");
    assert_eq!(messages.next_ready(), None);
}

#[tokio::test]
async fn wait_for_the_past_ends_with_its_time_or_with_the_client() {
    let client = Client::builder(network()).spawn().unwrap();
    client.pause();
    let from_now = client.subscribe([chat()]).unwrap();
    let from_before = client.subscribe(a_minute_back(Interest::new([chat()]))).unwrap();

    assert_eq!(from_now.caught_up().now_or_never(), Some(Ok(())));
    assert_eq!(from_before.caught_up_within(Duration::ZERO).await, Err(WaitError::TimedOut));
    let waiting = smol::spawn(from_before.caught_up());
    soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();
    assert_eq!(soon("the wait", waiting).await, Err(WaitError::Closed));
}
