//! What the async handles promise, beyond what the machine does.

use std::io::Read;
use std::net::TcpListener;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use waku_adapter_smol::{
    Client, Error, FailureCause, HealthLevel, Node, Notification, Outcome, Outgoing, PeerAddress,
    PeerKey, Progress, SendError, Smol, StreamExt, WaitError,
};
use waku_tests::real::{TIMEOUT, chat, network, next_message, nodes, soon, tcp, until};

fn cause(outcome: Outcome) -> FailureCause {
    let Outcome::Failed(failure) = outcome else { panic!("{outcome:?}") };
    failure.cause()
}

#[test]
fn a_full_outbox_refuses_at_once_and_a_cancel_makes_room() {
    let builder = Client::builder(network()).configure(|config| config.outbox_capacity(1, 1000));
    let client = builder.spawn().unwrap();
    let first = client.send(chat(), "first").unwrap();
    assert_eq!(client.send(chat(), "second").unwrap_err(), SendError::Full);

    let waiter = client.clone();
    let mut second = pin!(waiter.send_when_room(Outgoing::new(chat(), "second")));
    assert!(second.as_mut().now_or_never().is_none());
    smol::block_on(async {
        let cancel = async {
            first.cancel();
            first.await
        };
        let (second, first) = soon("room", futures::future::join(second, cancel)).await;
        assert_eq!(cause(first), FailureCause::Cancelled);
        second.unwrap();
    });
}

#[test]
fn a_delivery_tells_every_step_however_late_it_is_asked() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let client = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        let mut delivery = client.send(chat(), "hello").unwrap();
        let outcome = soon("the outcome", &mut delivery).await;

        let hash = delivery.sent().await.unwrap();
        assert!(
            matches!(delivery.progress().await, Some(Progress::Sent { hash: h, .. }) if h == hash)
        );
        assert_eq!(delivery.progress().await, Some(Progress::Done(outcome)));
        assert_eq!(delivery.progress().await, None);
    });
}

#[test]
fn nothing_waits_for_ever_on_a_dropped_driver() {
    let (client, driver) = Client::builder(network()).build().unwrap();
    let delivery = client.send(chat(), "hello").unwrap();
    let mut subscription = client.subscribe([chat()]).unwrap();
    drop(driver);

    assert_eq!(cause(delivery.now_or_never().unwrap()), FailureCause::ShutDown);
    assert_eq!(subscription.live().now_or_never(), Some(Err(WaitError::Closed)));
    smol::block_on(soon("the end of the stream", (&mut subscription).count()));
    assert_eq!(client.send(chat(), "late").unwrap_err(), SendError::ShutDown);
    assert!(matches!(client.closed().now_or_never(), Some(Err(Error::DriverDropped))));
}

#[test]
fn a_dropped_client_sends_what_it_has_queued_and_then_ends() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let bob = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        let mut subscription = bob.subscribe([chat()]).unwrap();
        let (alice, driver) = Client::builder(network()).peers(tcp(&nodes)).build().unwrap();
        alice.send(chat(), "goodbye").unwrap();
        drop(alice);

        soon("the driver's end", driver).await.unwrap();
        assert_eq!(next_message(&mut subscription).await.payload(), "goodbye");
    });
}

#[test]
fn dropping_a_subscription_unsubscribes() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let client = Client::builder(network()).peers(tcp(&nodes)).spawn().unwrap();
        let subscription = client.subscribe([chat()]).unwrap();
        soon("the subscription", subscription.live()).await.unwrap();
        assert_eq!(client.stats().filter_unsubscribes, 0);
        drop(subscription);
        until("the request", || client.stats().filter_unsubscribes == 1).await;
    });
}

#[test]
fn notifications_follow_a_node_that_dies_and_comes_back() {
    smol::block_on(async {
        let node = nodes::<Smol>(1).await.remove(0);
        let address = node.addresses()[0].clone();
        let key = node.key().clone();
        let (client, driver) = Client::builder(network()).peer(address.clone()).build().unwrap();
        let mut notifications = client.notifications();
        let _subscription = client.subscribe([chat()]).unwrap();
        let _driver = smol::spawn(driver);
        let mut reach = async |level| {
            let has_level = async |notification| matches!(notification, Notification::Health(_, h) if h.level() == level);
            assert!(soon("a change of health", (&mut notifications).any(has_level)).await);
        };

        reach(HealthLevel::MinimallyHealthy).await;
        node.stop().await;
        reach(HealthLevel::Unhealthy).await;
        let _node =
            Node::builder(network()).listen(address.address().clone()).key(key).spawn().unwrap();
        reach(HealthLevel::MinimallyHealthy).await;
    });
}

#[test]
fn giving_up_a_dial_closes_its_socket() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = mute.local_addr().unwrap().port();
    let id = PeerKey::generate().unwrap().peer_id();
    let address = format!("/ip4/127.0.0.1/tcp/{port}/p2p/{id}").parse().unwrap();
    let client = Client::builder(network()).peer(address).spawn().unwrap();
    let (mut socket, _) = mute.accept().unwrap();

    client.network_changed();

    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.read_to_end(&mut Vec::new()).expect("the socket was left open");
    smol::block_on(client.shutdown(Duration::ZERO)).unwrap();
}

#[test]
fn a_node_with_another_id_is_named_and_not_used() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let real = &nodes[0].addresses()[0];
        let wrong =
            PeerAddress::new(real.address().clone(), PeerKey::generate().unwrap().peer_id());
        let client = Client::builder(network()).peer(wrong).spawn().unwrap();
        until("the failure", || client.peers()[0].last_failure.is_some()).await;
        let reason = client.peers().remove(0).last_failure.unwrap().to_string();
        assert!(reason.contains(&real.peer().to_string()), "{reason}");
    });
}

#[test]
fn a_port_for_the_other_transport_is_pointed_out() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let wrong = tcp(&nodes)[0].to_string().replace("/p2p", "/ws/p2p").parse().unwrap();
        let client = Client::builder(network()).peer(wrong).spawn().unwrap();
        until("the failure", || client.peers()[0].last_failure.is_some()).await;
        let reason = client.peers().remove(0).last_failure.unwrap().to_string();
        assert!(reason.contains("is the port for this transport?"), "{reason}");
    });
}

#[test]
fn a_port_in_use_is_named() {
    let nodes = smol::block_on(nodes::<Smol>(1));
    for taken in nodes[0].addresses() {
        let error = Node::builder(network()).listen(taken.address().clone()).spawn().unwrap_err();
        let text = error.to_string();
        assert!(text.contains(&taken.address().to_string()) && text.contains("in use"), "{text}");
    }
}

/// The compiler checks that the handles can be shared between threads.
const _: () = {
    use waku_adapter_smol as waku;
    const fn shared<T: Send + Sync + Clone + 'static>() {}
    const fn owned<T: Send + Sync + Unpin + 'static>() {}
    shared::<(Client, waku::blocking::Client, waku::channel::Sender, Error)>();
    owned::<(waku::Subscription, waku::Delivery, waku::History, waku::Notifications)>();
    owned::<(waku::channel::Channel, waku::channel::Delivery, Node)>();
};
