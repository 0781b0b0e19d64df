//! The flags that find peers, `waku peers`, and js-waku finding nodes through ours.

use serde_json::Value;
use waku_tests::dns::NameServer;
use waku_tests::proxy::Proxy;

use crate::js_waku::script;
use crate::process::{TOPIC, Waku, client, command, serve};

fn text(line: &Value, key: &str) -> String {
    line[key].as_str().unwrap().to_owned()
}

#[test]
fn peers_says_where_each_came_from() {
    let first = client("serve", &[], &[]);
    let record = text(&first.next("listening"), "record");
    let second = client("serve", std::slice::from_ref(&record), &[]);
    let address = text(&second.next("listening"), "address");

    let pasted = format!(" {address},\r\n\r\n{address} ");
    let ended = client("peers", &[pasted], &["--topic", TOPIC, "--wait", "100s"]).finish();
    let mut origins = ended.all("peer", "origin");
    origins.sort_by_key(|origin| origin.as_str());
    assert_eq!(origins, ["exchange", "user"], "{ended:?}");
    assert!(
        ended
            .all("peer", "source")
            .iter()
            .any(|it| it.as_str().is_some_and(|id| address.ends_with(id)))
    );
    assert!(ended.all("peer", "roles").iter().all(|roles| roles.as_array().unwrap().len() == 3));

    let ended = client("peers", &[address], &["--only-own", "--wait", "100s"]).finish();
    assert_eq!(ended.all("peer", "origin"), ["user"]);

    let server = NameServer::start(&[record.parse().unwrap()], 1232);
    let flags =
        ["--name-server", &server.address.to_string(), "--no-peer-exchange", "--wait", "100s"];
    let ended = client("peers", &[server.url.to_string()], &flags).finish();
    assert_eq!(ended.status, Some(0));
    assert_eq!(ended.all("peer", "source"), ["nodes.test"]);

    let ended =
        client("peers", &[server.url.to_string().replace("@nodes", "@other")], &flags).finish();
    assert_eq!(ended.status, Some(1));
    assert!(ended.stderr.contains("the tree at other.test gave no peer"), "{ended:?}");
}

#[test]
fn socks5_isolate_gives_each_connection_a_password_of_its_own() {
    let (_nodes, peers) = serve(2);
    let proxy = Proxy::start();
    let flags = ["--socks5", &proxy.address.to_string(), "--socks5-isolate", "--wait", "100s"];

    let ended = client("peers", &peers, &flags).finish();

    assert_eq!(ended.status, Some(0), "{ended:?}");
    let logins = proxy.logins();
    assert_ne!(logins[0].password, logins[1].password);
}

#[test]
fn bad_ways_to_find_peers_are_bad_usage() {
    let (_node, peers) = serve(1);
    for (flags, why) in [
        (["--network", "mainnet"], "not a known network"),
        (["--peer", "enr:AAAA"], "node record"),
        (["--peer", " , "], "names no peer"),
        (["--name-server", "dns.test"], "write an IP address"),
        (["--trust", env!("CARGO_MANIFEST_PATH")], "no certificate"),
    ] {
        let ended =
            Waku::start(command(["peers", "--peer", &peers[0]].iter().chain(&flags))).finish();
        assert!(ended.status == Some(2) && ended.stderr.contains(why), "{ended:?}");
    }
}

#[test]
fn js_waku_discovers_a_second_node_through_the_first() {
    let Some(mut command) = script("discover.ts") else { return };
    let listen = ["--listen", "/ip4/127.0.0.1/tcp/0/ws"];
    let first = client("serve", &[], &listen);
    let known = [text(&first.next("listening"), "address")];
    let second = client("serve", &known, &listen);
    let unknown = text(&second.next("listening"), "address");
    // js-waku asks again only after minutes, so the first node must know of the second by then.
    let knows_both = || client("peers", &known, &[]).finish().lines.len() == 2;
    assert!((0..100).any(|_| knows_both()));

    command.args([&known[0], "66", "8"]);
    let js = Waku::start(command);
    // `next` fails the test if js-waku stops connecting to peers before it has found that one.
    while !unknown.ends_with(&text(&js.next("connected"), "peer")) {}
}
