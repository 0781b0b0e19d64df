//! A client with a dialer of its own.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use waku_adapter_smol::proto::Host;
use waku_adapter_smol::{
    Bootstrap, Builder, Client, Error, Listener, NetworkDescription, Notification, Runtime, Smol,
    Socket, Socks5, StreamExt, Warning,
};
use waku_tests::dns::NameServer;
use waku_tests::proxy::{Login, Proxy, hidden};
use waku_tests::real::{
    chat, connected, network, next_message, nodes, soon, tcp, until, websocket,
};

/// smol, with a list of every call that reaches the network. The adapter has no socket and no
/// resolver but its runtime's.
#[derive(Clone, Default)]
struct WatchedRuntime(Arc<Mutex<Vec<String>>>);

impl Runtime for WatchedRuntime {
    fn spawn(&self, future: BoxFuture<'static, ()>) {
        Smol.spawn(future);
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Smol.sleep_until(deadline)
    }

    fn dial(&self, host: Host, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.0.lock().unwrap().push(format!("dial {host:?} {port}"));
        Smol.dial(host, port)
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        self.0.lock().unwrap().push(format!("listen {address}"));
        Smol.listen(address)
    }

    fn exchange_datagram(
        &self,
        server: SocketAddr,
        request: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Vec<u8>>> {
        self.0.lock().unwrap().push(format!("datagram {server}"));
        Smol.exchange_datagram(server, request)
    }
}

#[test]
fn no_socket_and_no_lookup_goes_around_the_dialer() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(3).await;
        let names = NameServer::start(&[nodes[2].record().clone()], 1232);
        for relay in [false, true] {
            let runtime = WatchedRuntime::default();
            let proxy = Proxy::start();
            let client = Builder::new(runtime.clone(), network())
                .dialer(Socks5::new(proxy.address))
                .peers([hidden(&tcp(&nodes)[0]), hidden(&websocket(&nodes)[1])])
                .bootstrap([Bootstrap::Tree(names.url.clone())])
                .name_servers([names.address])
                .configure(|config| config.relay(relay).peer_exchange(false))
                .spawn()
                .unwrap();
            let mut subscription = client.subscribe([chat()]).unwrap();
            until("the tree's peer", || client.peers().len() == 3).await;
            connected(&client).await;
            client.send(chat(), "hello").unwrap();
            assert_eq!(next_message(&mut subscription).await.payload(), "hello");
            soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();

            let to_proxy =
                format!("dial {:?} {}", Host::Ip(proxy.address.ip()), proxy.address.port());
            let calls = runtime.0.lock().unwrap();
            assert!(calls.iter().all(|call| *call == to_proxy), "{calls:?}");
            let requests = proxy.requests();
            for (host, port) in [
                ("node.invalid", tcp(&nodes)[0].address().port()),
                ("node.invalid", websocket(&nodes)[1].address().port()),
                ("127.0.0.1", names.address.port()),
            ] {
                assert!(requests.contains(&(host.into(), port)), "{requests:?}");
            }
        }
    });
}

#[test]
fn tree_is_refused_unless_its_lookups_go_the_same_way() {
    let names = NameServer::start(&[], 1232);
    let proxy = Proxy::start();
    let builder = || {
        let builder = Client::builder(network()).dialer(Socks5::new(proxy.address));
        builder.bootstrap([Bootstrap::Tree(names.url.clone())])
    };
    assert!(matches!(builder().spawn(), Err(Error::Conflict(text)) if text.contains("DNS tree")));

    let asked = Arc::<Mutex<Vec<String>>>::default();
    let log = asked.clone();
    let resolve = move |name| {
        log.lock().unwrap().push(name);
        async { Ok(Vec::new()) }
    };
    let _client = builder().resolver(resolve).spawn().unwrap();
    smol::block_on(until("the lookup", || asked.lock().unwrap().contains(&"nodes.test".into())));
    assert_eq!(proxy.requests(), []);
}

#[test]
fn refusal_by_the_proxy_is_the_peers_reason() {
    smol::block_on(async {
        let proxy = Proxy::start();
        let mut nodes = nodes::<Smol>(1).await;
        let gone = hidden(&tcp(&nodes)[0]);
        nodes.remove(0).stop().await;
        let client = Client::builder(network()).dialer(Socks5::new(proxy.address)).spawn().unwrap();
        let mut notifications = client.notifications();
        client.add_peer(gone).unwrap();
        let Some(Notification::PeerLost(_, failure)) =
            soon("the notification", notifications.next()).await
        else {
            panic!()
        };
        let expected =
            format!("through the SOCKS5 proxy at {}: the connection was refused", proxy.address);
        assert_eq!(failure.to_string(), expected);
    });
}

#[test]
fn network_with_fixed_addresses_works_without_its_tree_and_says_so() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let names = NameServer::start(&[], 1232);
        let proxy = Proxy::start();
        let peers = format!("peer = {}\npeer = {}", names.url, hidden(&tcp(&nodes)[0]));
        let description: NetworkDescription =
            format!("cluster = 0\nshards = 1\n{peers}").parse().unwrap();
        let (client, driver) = Client::builder(network())
            .configure(|config| config.description(&description))
            .dialer(Socks5::new(proxy.address))
            .build()
            .unwrap();
        let mut notifications = client.notifications();
        let subscription = client.subscribe([chat()]).unwrap();
        let _driver = smol::spawn(driver);

        soon("the subscription", subscription.live()).await.unwrap();
        let warning = loop {
            let notification = soon("the warning", notifications.next()).await.unwrap();
            if let Notification::Warning(warning @ Warning::BadTree { .. }) = notification {
                break warning.to_string();
            }
        };
        assert!(warning.contains("would go around the proxy"), "{warning}");
        assert!(proxy.requests().iter().all(|(host, _)| host == "node.invalid"));
    });
}

#[test]
fn credentials_open_a_proxy_that_wants_them_and_wrong_ones_are_the_peers_reason() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let proxy = Proxy::start();
        proxy.require_password("secret");
        let builder = || Client::builder(network()).peers(tcp(&nodes));
        let login = |password| Socks5::with_credentials(proxy.address, "alice", password).unwrap();

        connected(&builder().dialer(login("secret")).spawn().unwrap()).await;
        assert_eq!(proxy.logins(), [Login { user: "alice".into(), password: "secret".into() }]);

        for (builder, reason) in [
            (builder().dialer(login("guess")), "it refused the user name or the password"),
            (builder().dialer(Socks5::new(proxy.address)), "it wants a password"),
        ] {
            let client = builder.spawn().unwrap();
            until("the refusal", || client.peers()[0].last_failure.is_some()).await;
            let failure = client.peers().remove(0).last_failure.unwrap().to_string();
            assert!(failure.ends_with(reason), "{failure}");
        }
    });
}

#[test]
fn isolated_client_never_repeats_a_password_not_even_for_the_same_node() {
    smol::block_on(async {
        let nodes = nodes::<Smol>(2).await;
        let proxy = Proxy::start();
        let builder = Client::builder(network()).dialer(Socks5::isolated(proxy.address));
        let client = builder.peers(tcp(&nodes)).spawn().unwrap();
        connected(&client).await;

        proxy.set_down(true);
        until("the outage", || proxy.open() == 0).await;
        proxy.set_down(false);
        until("the new connections", || proxy.logins().len() >= 4).await;

        let logins = proxy.logins();
        let passwords: BTreeSet<_> = logins.iter().map(|login| &login.password).collect();
        assert_eq!(passwords.len(), logins.len());
    });
}

#[test]
fn dial_timeout_outside_its_range_is_refused_by_name() {
    let builder = Client::builder(network()).configure(|it| it.dial_timeout(Duration::ZERO));
    let error = builder.spawn().unwrap_err().to_string();
    assert_eq!(error, "dial_timeout in ms is 0, but must be from 1000 to 600000");
}
