//! A client with a dialer of its own.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use waku_adapter_smol::proto::Host;
use waku_adapter_smol::{
    Bootstrap, Builder, Client, Error, Listener, Notification, Runtime, Smol, Socket, Socks5,
    StreamExt,
};
use waku_tests::dns::NameServer;
use waku_tests::proxy::{Proxy, hidden};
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
