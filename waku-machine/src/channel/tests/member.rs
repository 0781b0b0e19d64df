//! A member on a client whose items the test chooses.

use alloc::collections::VecDeque;
use core::task::Poll;

use waku_proto::cipher::Plain;
use waku_proto::{PeerId, WakuMessage};

use super::*;
use crate::{
    Client, Interest, Network, Notification, Outgoing, Query, QueryError, QueryId, SendId,
    SubscribeError, SubscriptionId,
};

/// A client with no peers, whose subscription and queries yield what a test has put there.
pub(super) struct ScriptedClient {
    pub(super) client: Client,
    live: VecDeque<crate::Item>,
    pub(super) stored: VecDeque<crate::Item>,
    unacknowledged: usize,
}

impl ScriptedClient {
    pub(super) fn new(config: impl FnOnce(crate::Config) -> crate::Config) -> Self {
        let client = Client::new(config(crate::Config::new(Network::shard(1, 0))), 1, at(0));
        Self {
            client: client.unwrap(),
            live: VecDeque::new(),
            stored: VecDeque::new(),
            unacknowledged: 0,
        }
    }
}

impl Carrier for ScriptedClient {
    fn config(&self) -> &crate::Config {
        self.client.config()
    }

    fn send(&mut self, now: Now, message: Outgoing) -> Result<SendId, crate::SendError> {
        self.client.send(now, message)
    }

    fn cancel(&mut self, now: Now, id: SendId) {
        self.client.cancel(now, id);
    }

    fn subscribe(
        &mut self,
        now: Now,
        interest: Interest,
    ) -> Result<SubscriptionId, SubscribeError> {
        self.client.subscribe(now, interest)
    }

    fn unsubscribe(&mut self, now: Now, id: SubscriptionId) {
        self.client.unsubscribe(now, id);
    }

    fn is_live(&self, _: SubscriptionId) -> bool {
        true
    }

    fn poll_received(&mut self, _: Now, _: SubscriptionId) -> Option<crate::Item> {
        let item = self.live.pop_front()?;
        self.unacknowledged += 1;
        Some(item)
    }

    fn acknowledge(&mut self, _: Now, _: SubscriptionId) {
        self.unacknowledged = 0;
    }

    fn query(&mut self, now: Now, query: Query) -> Result<QueryId, QueryError> {
        self.client.query(now, query)
    }

    fn poll_history(&mut self, _: Now, _: QueryId) -> Poll<Option<crate::Item>> {
        Poll::Ready(self.stored.pop_front())
    }

    fn cancel_query(&mut self, now: Now, id: QueryId) {
        self.client.cancel_query(now, id);
    }
}

pub(super) fn item(message: &sds::Message) -> crate::Item {
    crate::Item::Message(crate::Received {
        message: WakuMessage::new("t".parse().unwrap(), message.to_bytes()),
        pubsub_topic: "/waku/2/rs/1/0".parse().unwrap(),
        hash: HASH,
        peer: PeerId::from_bytes(&[0, 1, 1]).unwrap(),
        recovered: false,
        ours: false,
    })
}

#[test]
fn slow_reader_leaves_messages_with_the_client_and_a_missing_one_is_fetched() {
    let mut scripted = ScriptedClient::new(|config| config);
    let channel = Channel::new(config("bob").inbox_capacity(2, 100), 1, at(0)).unwrap();
    let mut bob = Member::join(at(0), &mut scripted, channel, Plain).unwrap();
    scripted.live = [content("a", 1, &[]), content("b", 2, &[]), content("d", 4, &["c"])]
        .iter()
        .map(item)
        .collect();

    bob.drive(at(0), &mut scripted);
    scripted.stored.push_back(item(&content("c", 3, &[])));
    assert_eq!(scripted.live.len(), 1);
    assert_eq!(scripted.unacknowledged, 0);
    assert_eq!(read(bob.channel_mut()), ["a", "b"]);
    bob.drive(at(0), &mut scripted);
    bob.drive(at(500), &mut scripted);
    assert_eq!(read(bob.channel_mut()), ["c", "d"]);
    assert_eq!(bob.channel().stats().refused, 0);
}

#[test]
fn copy_waits_for_room_in_the_clients_outbox() {
    let mut client = ScriptedClient::new(|config| config.outbox_capacity(1, 1 << 20)).client;
    let plain = client.send(at(0), Outgoing::new("t".parse().unwrap(), "plain")).unwrap();
    let mut alice = Member::join(at(0), &mut client, channel("alice"), Plain).unwrap();
    alice.channel_mut().send(at(0), "hi").unwrap();
    alice.drive(at(0), &mut client);
    assert!(client.pending_sends().eq([plain]));

    client.cancel(at(0), plain);
    for notification in from_fn(|| client.poll_notification()) {
        let is_claimed = alice.handle_notification(at(0), &notification);
        assert!(!is_claimed || !matches!(notification, Notification::Delivery(..)));
    }
    alice.drive(at(0), &mut client);
    assert!(client.pending_sends().map(|send| send != plain).eq([true]));
}

#[test]
fn full_outbox_is_tried_again_at_the_members_deadline() {
    let mut client = ScriptedClient::new(|config| config.outbox_capacity(1, 1 << 20)).client;
    let plain = client.send(at(0), Outgoing::new("t".parse().unwrap(), "plain")).unwrap();
    // No sync message and no query falls due before the retry.
    let config = config("alice").answer_wait(Duration::from_secs(60)).look_back(Duration::ZERO);
    let channel = Channel::new(config, 1, at(0)).unwrap();
    let mut alice = Member::join(at(0), &mut client, channel, Plain).unwrap();
    alice.channel_mut().send(at(0), "hi").unwrap();
    alice.drive(at(0), &mut client);
    // Alice is not shown the outcome that makes room.
    client.cancel(at(0), plain);

    let retry = at(0) + core::time::Duration::from_secs(1);
    assert_eq!(alice.poll_timeout(), Some(retry.monotonic()));
    assert_ne!(alice.channel().poll_timeout(), alice.poll_timeout());
    alice.drive(retry, &mut client);
    assert_eq!(client.pending_sends().count(), 1);
    assert!(alice.poll_timeout().is_none_or(|next| next > retry.monotonic()));
}

#[test]
fn longest_content_fits_the_network_and_a_small_network_is_refused() {
    let mut client = ScriptedClient::new(|config| config.proofs(true)).client;
    let mut alice = Member::join(at(0), &mut client, channel("alice"), Plain).unwrap();
    for id in 0..500 {
        receive(alice.channel_mut(), 0, &content(&format!("{id:0256}"), 1, &[]));
    }
    let limit = alice.channel().max_content_len();
    let too_large = alice.channel_mut().send(at(0), alloc::vec![0; limit + 1]);
    assert_eq!(too_large, Err(SendError::TooLarge { size: limit + 1, limit: 16 << 20 }));

    // An ephemeral message is not split, so its limit is that of one piece.
    let Err(SendError::TooLarge { limit: piece, .. }) =
        alice.channel_mut().send_ephemeral(at(0), alloc::vec![0; limit])
    else {
        panic!("it was not refused")
    };
    assert_eq!(piece / 1024, 132);
    let id = alice.channel_mut().send(at(0), alloc::vec![0; piece]).unwrap();
    alice.drive(at(0), &mut client);
    assert_eq!((id.as_str().len(), client.pending_sends().count()), (64, 1));

    let small = crate::Config::new(Network::shard(1, 0).with_max_message_size(40_000));
    let joined = Member::join(at(0), &mut ScriptedClient::new(|_| small), channel("bob"), Plain);
    assert!(matches!(joined, Err(JoinError::SmallMessages { limit: 40_000, .. })));
}
