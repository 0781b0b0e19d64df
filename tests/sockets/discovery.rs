//! Finding peers, secure WebSocket and proofs.

use std::collections::BTreeSet;
use std::time::Duration;

use tempfile::TempDir;
use waku_adapter_libp2p::tokio::Tokio;
use waku_adapter_libp2p::{Builder, Client, Node, PeerKey, Runtime};
use waku_adapter_smol::proto::Protocol;
use waku_adapter_smol::{
    Bootstrap, Bytes, FailureCause, NodeRecord, Origin, Outcome, PeerAddress, PeerFailure,
    PeerState, Smol, StateDirectory, Tls, TlsError,
};
use waku_tests::certificate::Certificate;
use waku_tests::dns::NameServer;
use waku_tests::nwaku::Nwaku;
use waku_tests::real::{chat, network, next_message, nodes, soon, tcp, until};

fn builder<R: Runtime + Default>() -> Builder<R> {
    Client::builder(network())
}

fn records<R>(nodes: &[Node<R>]) -> Vec<NodeRecord> {
    nodes.iter().map(|node| node.record().clone()).collect()
}

/// Where each peer came from, once `count` are ready.
async fn ready<R>(client: &Client<R>, count: usize) -> Vec<Origin> {
    let ready = || client.peers().into_iter().filter(|peer| peer.state == PeerState::Ready);
    until("the peers", || ready().count() == count).await;
    ready().map(|peer| peer.origin).collect()
}

/// Checks that a message from one client reaches the other.
async fn says_hello<R>(from: &Client<R>, to: &Client<R>) {
    let mut subscription = to.subscribe([chat()]).unwrap();
    soon("the subscription", subscription.live()).await.unwrap();
    let hash = soon("the send", from.send(chat(), "hello").unwrap().sent()).await.unwrap();
    assert_eq!(next_message(&mut subscription).await.hash(), hash);
}

async fn from_a_tree<R: Runtime + Default>() {
    let nodes = nodes::<R>(3).await;
    // The second server has room for no record in a datagram, and so must be asked over TCP.
    let servers = [1232, 100].map(|max| NameServer::start(&records(&nodes), max));
    let [alice, bob] = servers.each_ref().map(|server| {
        let builder = builder::<R>().bootstrap([Bootstrap::Tree(server.url.clone())]);
        builder
            .name_servers([server.address])
            .configure(|it| it.peer_exchange(false))
            .spawn()
            .unwrap()
    });
    says_hello(&alice, &bob).await;
    says_hello(&bob, &alice).await;
    for client in [&alice, &bob] {
        assert_eq!(ready(client, 3).await, vec![Origin::Tree("nodes.test".into()); 3]);
    }
}

#[test]
fn a_wrong_id_and_an_untrusted_certificate_are_typed_in_both_modes() {
    let Certificate { certificate, key, .. } = Certificate::generate();
    let tls = Tls::default().present(certificate.as_bytes(), key.as_bytes()).unwrap();
    let secure = standalone("/ip4/127.0.0.1/tcp/0/wss", tls).unwrap();
    for is_relay in [false, true] {
        let node = standalone("/ip4/127.0.0.1/tcp/0", Tls::default()).unwrap();
        let address = node.addresses()[0].clone();
        let start = |peer| {
            builder::<Smol>().peer(peer).configure(|config| config.relay(is_relay)).spawn().unwrap()
        };
        let first_failure = async |client: &Client<Smol>| {
            until("a failure", || client.peers()[0].last_failure.is_some()).await;
            client.peers().remove(0).last_failure.unwrap()
        };
        smol::block_on(async {
            let other_id = secure.addresses()[0].peer();
            let client = start(PeerAddress::new(address.address().clone(), other_id));
            assert_eq!(first_failure(&client).await, PeerFailure::OtherPeer(address.peer()));

            let client = start(secure.addresses()[0].clone());
            assert_eq!(first_failure(&client).await, PeerFailure::UntrustedCertificate);
        });
    }
}

#[test]
fn tree_alone_is_enough_on_smol() {
    smol::block_on(from_a_tree::<Smol>());
}

#[test]
fn tree_alone_is_enough_on_tokio() {
    tokio::runtime::Runtime::new().unwrap().block_on(from_a_tree::<Tokio>());
}

#[test]
#[ignore = "it needs namespaces of its own: docs/platforms.md has the command"]
fn tree_is_read_by_the_systems_resolver() {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap();
    assert_eq!(settings, "nameserver 127.0.0.1\n", "a real name server would be asked");
    smol::block_on(async {
        let nodes = nodes::<Smol>(3).await;
        let server = NameServer::start_on_port(53, &records(&nodes), 1232);
        let builder = builder::<Smol>().bootstrap([Bootstrap::Tree(server.url.clone())]);
        let client = builder.configure(|it| it.peer_exchange(false)).spawn().unwrap();
        says_hello(&client, &client).await;
        assert_eq!(ready(&client, 3).await, vec![Origin::Tree("nodes.test".into()); 3]);
    });
}

#[test]
fn client_outlives_the_one_node_that_it_was_given() {
    smol::block_on(async {
        let mut nodes = nodes::<Smol>(3).await;
        let [alice, bob] =
            [(); 2].map(|()| builder::<Smol>().peers(tcp(&nodes[..1])).spawn().unwrap());
        let mut subscription = bob.subscribe([chat()]).unwrap();
        alice.send(chat(), vec![0]).unwrap();
        for client in [&alice, &bob] {
            let learnt =
                ready(client, 3).await.into_iter().filter(|it| matches!(it, Origin::Exchange(_)));
            assert_eq!(learnt.count(), 2);
        }

        for number in 1..60 {
            alice.send(chat(), vec![number]).unwrap();
            smol::Timer::after(Duration::from_millis(5)).await;
            if number == 20 {
                nodes.remove(0).stop().await;
            }
        }
        let mut received = BTreeSet::new();
        while received.len() < 60 {
            let number = next_message(&mut subscription).await.payload()[0];
            let is_new = received.insert(number);
            assert!(is_new, "message {number} came twice");
        }
    });
}

#[test]
fn restart_needs_no_bootstrap() {
    smol::block_on(async {
        let mut nodes = nodes::<Smol>(3).await;
        let directory = TempDir::new().unwrap();
        let first = tcp(&nodes[..1]);
        let start = || {
            let storage = StateDirectory::open(directory.path()).unwrap();
            builder::<Smol>().peers(first.clone()).storage(storage).spawn().unwrap()
        };
        let before = start();
        let held = before.subscribe([chat()]).unwrap();
        ready(&before, 3).await;
        soon("the shutdown", before.shutdown(Duration::ZERO)).await.unwrap();
        drop(held);
        nodes.remove(0).stop().await;

        let after = start();
        assert_eq!(ready(&after, 2).await, [Origin::Saved, Origin::Saved]);
        says_hello(&after, &after).await;
    });
}

/// A node that accepts messages though it has no relay peer.
fn standalone(listen: &str, tls: Tls) -> Result<Node<Smol>, waku_adapter_smol::Error> {
    let builder = Node::builder(network()).listen(listen.parse().unwrap()).tls(tls);
    builder.configure(|config| config.standalone(true)).spawn()
}

/// Starts a client, and returns why its first peer failed.
async fn refusal(builder: Builder<Smol>) -> String {
    let client = builder.spawn().unwrap();
    until("the refusal", || client.peers()[0].last_failure.is_some()).await;
    client.peers()[0].last_failure.as_ref().unwrap().to_string()
}

#[test]
fn secure_websocket_needs_a_trusted_certificate() {
    let Certificate { authority, certificate, key } = Certificate::generate();
    let tls = Tls::default().present(certificate.as_bytes(), key.as_bytes()).unwrap();
    let node = standalone("/ip4/127.0.0.1/tcp/0/wss", tls).unwrap();
    let by_ip = node.addresses()[0].clone();
    let by_name = by_ip.to_string().replace("ip4/127.0.0.1", "dns4/localhost").parse().unwrap();
    let trusting = Tls::default().trust(authority.as_bytes()).unwrap();
    smol::block_on(async {
        let [alice, bob] = [by_ip.clone(), by_name]
            .map(|peer| builder::<Smol>().peer(peer).tls(trusting.clone()).spawn().unwrap());
        says_hello(&alice, &bob).await;
        let reason = refusal(builder().peer(by_ip)).await;
        assert!(reason.contains("its certificate is not trusted"), "{reason}");

        let named =
            |name| node.addresses()[0].to_string().replace("/wss", &format!("/tls/sni/{name}/ws"));
        let dial = |name| builder().peer(named(name).parse().unwrap()).tls(trusting.clone());
        says_hello(&dial("localhost").spawn().unwrap(), &bob).await;
        let reason = refusal(dial("other.test")).await;
        assert!(reason.contains("its certificate is not for other.test"), "{reason}");
    });
}

#[test]
fn unusable_certificates_and_keys_are_refused_when_given() {
    let Certificate { certificate, key, .. } = Certificate::generate();
    assert_eq!(Tls::default().trust(key.as_bytes()).unwrap_err(), TlsError::NoCertificate);
    let present = |key: &str| Tls::default().present(certificate.as_bytes(), key.as_bytes());
    assert_eq!(present(&certificate).unwrap_err(), TlsError::NoKey);
    let garbled = certificate.replace("CERTIFICATE", "PRIVATE KEY");
    for key in [garbled, Certificate::generate().key] {
        assert!(
            matches!(present(&key), Err(TlsError::Unusable(why)) if why.starts_with("the private key is"))
        );
    }
    let error = standalone("/ip4/127.0.0.1/tcp/0/wss", Tls::default()).unwrap_err().to_string();
    assert!(error.contains("certificate"), "{error}");
}

#[test]
fn node_on_ipv6_is_reached_by_its_record_and_only_under_its_own_id() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return waku_tests::skip("this machine has no IPv6 loopback");
    }
    for listen in ["/ip6/::1/tcp/0", "/ip6/::1/tcp/0/ws"] {
        let node = standalone(listen, Tls::default()).unwrap();
        let record = node.record().to_string().parse().unwrap();
        let client = builder::<Smol>().bootstrap([record]).spawn().unwrap();
        smol::block_on(says_hello(&client, &client));

        let address = &node.addresses()[0];
        let wrong =
            PeerAddress::new(address.address().clone(), PeerKey::generate().unwrap().peer_id());
        let reason = smol::block_on(refusal(builder().peer(wrong)));
        assert!(reason.contains(&address.peer().to_string()), "{reason}");
    }
}

#[test]
fn provers_proof_travels_with_the_timestamp_that_it_was_made_for() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let builder = builder::<Smol>().peers(tcp(&nodes)).prover(|topic, message| async move {
            let proof = Bytes::copy_from_slice(message.hash(&topic).as_bytes());
            (message.payload() != "over the limit").then_some(proof)
        });
        let client = builder.spawn().unwrap();
        let mut subscription = client.subscribe([chat()]).unwrap();
        soon("the subscription", subscription.live()).await.unwrap();

        let outcome = soon("the outcome", client.send(chat(), "over the limit").unwrap()).await;
        assert!(matches!(outcome, Outcome::Failed(it) if it.cause() == FailureCause::NotProved));
        client.send(chat(), "hello").unwrap();
        let received = next_message(&mut subscription).await;
        assert_eq!(received.message().rate_limit_proof()[..], received.hash().as_bytes()[..]);
    });
}

#[test]
fn nwaku_is_reached_by_its_record_and_by_secure_websocket_and_answers_peer_exchange() {
    let certificate = Certificate::generate();
    let directory = TempDir::new().unwrap();
    let file = |flag: &str, pem: &str| {
        let path = directory.path().join(flag);
        std::fs::write(&path, pem).unwrap();
        format!("--websocket-secure-{flag}-path={}", path.display())
    };
    let flags = [
        "--peer-exchange=true".into(),
        "--websocket-secure-support=true".into(),
        file("key", &certificate.key),
        file("cert", &certificate.certificate),
    ];
    let Some([node, _relay]) = &Nwaku::fleet_with(&flags) else { return };
    let secure = node.websocket.to_string().replace("/ws/", "/wss/").parse().unwrap();
    let tls = Tls::default().trust(certificate.authority.as_bytes()).unwrap();
    smol::block_on(async {
        let by_record =
            builder::<Smol>().bootstrap([node.record().parse().unwrap()]).spawn().unwrap();
        let by_wss = builder::<Smol>().peer(secure).tls(tls).spawn().unwrap();
        says_hello(&by_record, &by_wss).await;
        assert_eq!(by_record.peers()[0].id, node.tcp.peer());
        assert!(by_wss.peers()[0].protocols.contains(&Protocol::PeerExchange));
        until("an answer", || by_wss.stats().peer_exchanges_answered > 0).await;
    });
}
