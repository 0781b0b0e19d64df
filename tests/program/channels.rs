//! `--channel`, with itself and with js-waku.

use std::collections::BTreeSet;

use crate::js_waku::{script, websocket_node};
use crate::process::{TOPIC, Waku, client, serve};

#[test]
fn channel_delivers_all_in_order_though_a_tenth_is_dropped() {
    let (_nodes, peers) = serve(2);
    let flags = ["--topic", TOPIC, "--channel", "lobby", "--drop-rate", "0.1"];
    let subscriber = client("subscribe", &peers, &flags);
    subscriber.next("subscribed");
    let mut publisher = client("publish", &peers, &flags);
    for number in 0..100 {
        publisher.write(format!("{number}\n"));
    }

    let mut ids = Vec::new();
    for number in 0..100 {
        let line = subscriber.next("message");
        assert_eq!(line["payload"], number.to_string());
        ids.push(line["id"].clone());
    }
    let published = publisher.finish();
    let mut confirmed: Vec<_> =
        published.lines.iter().filter(|it| it["event"] == "confirmed").collect();
    confirmed.sort_by_key(|line| line["line"].as_u64());
    assert!(confirmed.iter().map(|line| &line["id"]).eq(&ids), "{published:?}");
    assert_eq!(published.status, Some(0));

    let ended = subscriber.kill();
    assert!(
        ended.all("message", "id").is_empty() && ended.all("lost", "id").is_empty(),
        "{ended:?}"
    );
    assert!(ended.stderr.contains("10 % of received messages are discarded"), "{ended:?}");
}

#[test]
fn js_wakus_reliable_channel_and_ours_exchange_and_acknowledge_both_ways() {
    let Some(mut command) = script("channel.ts") else { return };
    let (_node, peers) = websocket_node();
    command.args([&peers[0], "66", "8", TOPIC, "lobby", "js", "1000"]);
    let mut js = Waku::start(command);
    js.next("subscribed");
    let flags = ["--topic", TOPIC, "--channel", "lobby"];

    let subscriber = client("subscribe", &peers, &flags);
    subscriber.next("subscribed");
    let from_js = ["js one", "js two", "js three"];
    for text in from_js {
        js.write(format!("{text}\n"));
    }
    for text in from_js {
        let line = subscriber.next("message");
        assert_eq!(line["payload"], text);
        assert_eq!(line["sender"], "js");
    }
    let mut unacknowledged = BTreeSet::from(from_js);
    while !unacknowledged.is_empty() {
        unacknowledged.remove(js.next("acknowledged")["payload"].as_str().unwrap());
    }

    // Only js-waku is left to acknowledge.
    drop(subscriber);
    let mut publisher = client("publish", &peers, &flags);
    publisher.write("rust one\nrust two\n");
    let published = publisher.finish();
    assert_eq!(published.all("confirmed", "by"), ["js", "js"], "{published:?}");
    let ended = js.finish();
    for text in ["rust one", "rust two"] {
        assert!(ended.all("message", "payload").contains(&&text.into()), "{ended:?}");
    }
    for id in published.all("confirmed", "id") {
        assert!(ended.all("delivered", "id").contains(&id), "{ended:?}");
    }
}
