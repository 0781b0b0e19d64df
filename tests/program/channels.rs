//! `--channel`, with itself and with js-waku.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::js_waku::{script, websocket_node};
use crate::process::{Ended, TOPIC, Waku, client, file, publish, serve};

/// Starts `verb` in the channel of most tests.
fn in_lobby(verb: &str, peers: &[String], more: &[&str]) -> Waku {
    client(verb, peers, &[&["--topic", TOPIC, "--channel", "lobby"], more].concat())
}

/// Writes a line, and returns its id once a node has taken it.
fn say(publisher: &mut Waku, text: &str) -> Value {
    publisher.write(format!("{text}\n"));
    publisher.next("sent")["id"].clone()
}

/// A time that is after all that has been written so far, and before all that follows. A channel's
/// times have only milliseconds, so a few of those must pass on each side.
fn moment_between_lines() -> String {
    thread::sleep(Duration::from_millis(20));
    let moment = jiff::Timestamp::now();
    thread::sleep(Duration::from_millis(20));
    moment.to_string()
}

/// Runs `history` in the lobby, which must succeed.
fn history(peers: &[String], more: &[&str]) -> Ended {
    let ended = in_lobby("history", peers, more).finish();
    assert_eq!(ended.status, Some(0), "{ended:?}");
    ended
}

/// The messages, gaps and losses that come before the `caught_up` line.
fn until_caught_up(subscriber: &Waku) -> Vec<Value> {
    let lines = std::iter::repeat_with(|| subscriber.line().expect("it has not caught up"));
    let before = lines.take_while(|line| line["event"] != "caught_up");
    before.filter(|line| line["event"] != "subscribed" && line["event"] != "health").collect()
}

/// The payload of each message, and the event of each other line.
fn summary(lines: &[Value]) -> Vec<&str> {
    lines
        .iter()
        .map(|line| line.get("payload").unwrap_or(&line["event"]).as_str().unwrap())
        .collect()
}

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

#[test]
fn history_of_a_channel_is_in_order_and_keeps_to_its_range_and_limit() {
    let (_node, peers) = serve(1);
    let mut publisher = in_lobby("publish", &peers, &[]);
    let mut ids = Vec::new();
    let mut after = Vec::new();
    for text in ["a", "b", "c", "d"] {
        ids.push(say(&mut publisher, text));
        after.push(moment_between_lines());
    }
    drop(publisher);

    let whole = history(&peers, &[]);
    assert_eq!(summary(&whole.lines), ["a", "b", "c", "d"]);
    assert!(whole.all("message", "id").into_iter().eq(&ids), "{whole:?}");
    for (flags, expected) in [
        (&["--since", &after[1]][..], &["c", "d"][..]),
        (&["--until", &after[1]], &["a", "b"]),
        (&["--limit", "3"], &["a", "b", "c"]),
        (&["--since", &after[0], "--until", &after[2]], &["b", "c"]),
        (&["--since", &after[0], "--limit", "1"], &["b"]),
        (&["--since", &after[3]], &[]),
    ] {
        assert_eq!(summary(&history(&peers, flags).lines), expected, "{flags:?}");
    }
}

#[test]
fn history_of_a_channel_refuses_a_range_that_ends_before_it_starts() {
    let (_node, peers) = serve(1);
    let ended = in_lobby("history", &peers, &["--since", "1h", "--until", "2h"]).finish();
    assert_eq!(ended.status, Some(2), "{ended:?}");
}

#[test]
fn history_of_a_channel_fails_without_a_store() {
    let flags = ["--topic", TOPIC, "--relay", "--listen", "/ip4/127.0.0.1/tcp/0"];
    let (_node, nodes) = serve(1);
    // A relay client takes connections, but offers no Store.
    let relay = client("subscribe", &nodes, &flags);
    let peers = [relay.next("listening")["address"].as_str().unwrap().to_owned()];

    let ended = in_lobby("history", &peers, &[]).finish();
    assert_eq!(ended.status, Some(1), "{ended:?}");
    assert!(ended.lines.is_empty() && ended.stderr.contains("Store"), "{ended:?}");
}

#[test]
fn history_of_a_channel_publishes_no_acknowledgement_nor_anything_else() {
    let (_node, peers) = serve(1);
    let observer = client("subscribe", &peers, &["--topic", TOPIC]);
    observer.next("subscribed");
    say(&mut in_lobby("publish", &peers, &[]), "unread");
    publish(&peers, &[], "before");
    while observer.next("message")["payload"] != "before" {}

    assert_eq!(summary(&history(&peers, &[]).lines), ["unread"]);
    publish(&peers, &[], "after");
    assert_eq!(observer.next("message")["payload"], "after");
}

#[test]
fn channel_since_reports_what_it_passes_over_and_when_it_has_caught_up() {
    let (_node, peers) = serve(1);
    let mut publisher = in_lobby("publish", &peers, &[]);
    say(&mut publisher, "too early");
    let since = moment_between_lines();
    say(&mut publisher, "one");
    say(&mut publisher, "two");

    let subscriber = in_lobby("subscribe", &peers, &["--since", &since]);
    let past = until_caught_up(&subscriber);
    assert_eq!(summary(&past), ["gap", "one", "two"]);
    assert_eq!(past[0]["reason"], "they are from before the chosen start");
    assert_eq!(past[0]["end"], since);
    publisher.write("live\n");
    assert_eq!(subscriber.next("message")["payload"], "live");
}

#[test]
fn plain_since_says_once_that_it_has_caught_up_after_the_stored_messages() {
    let (_node, peers) = serve(1);
    publish(&peers, &[], "one\ntwo\n");

    let subscriber = client("subscribe", &peers, &["--topic", TOPIC, "--since", "1h"]);
    let past = until_caught_up(&subscriber);
    let mut payloads = summary(&past);
    payloads.sort_unstable();
    assert_eq!(payloads, ["one", "two"]);
    publish(&peers, &[], "live");
    let mut lines = std::iter::from_fn(|| subscriber.line());
    let next = lines.find(|line| line["event"] == "message" || line["event"] == "caught_up");
    assert_eq!(next.unwrap()["payload"], "live");
}

#[test]
fn publish_reports_an_acknowledgement_that_comes_after_the_outcome() {
    let (_node, peers) = serve(1);
    let mut publisher = in_lobby("publish", &peers, &["--ttl", "5s"]);
    let id = say(&mut publisher, "anybody?");
    assert_eq!(publisher.next("accepted")["id"], id);

    let _reader = in_lobby("subscribe", &peers, &[]);
    let acknowledged = publisher.next("acknowledged");
    assert_eq!(acknowledged["id"], id);
    assert!(acknowledged["by"].is_string(), "{acknowledged}");
    assert_eq!(publisher.finish().status, Some(0));
}

#[test]
fn subscribe_reports_the_acknowledgement_of_what_an_earlier_run_has_published() {
    let (_node, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let state = directory.path().to_str().unwrap();
    let mut publisher = in_lobby("publish", &peers, &["--state", state, "--ttl", "5s"]);
    let id = say(&mut publisher, "anybody?");
    assert_eq!(publisher.finish().all("accepted", "id"), [&id]);

    let reader = in_lobby("subscribe", &peers, &[]);
    assert_eq!(reader.next("message")["id"], id);
    let author = in_lobby("subscribe", &peers, &["--state", state]);
    assert_eq!(author.next("acknowledged")["id"], id);
}

#[test]
fn line_of_a_megabyte_goes_in_parts_and_arrives_whole() {
    let (_node, peers) = serve(1);
    let subscriber = in_lobby("subscribe", &peers, &[]);
    subscriber.next("subscribed");
    let text: String = (0..125_000).map(|number| format!("{number:07} ")).collect();
    let mut publisher = in_lobby("publish", &peers, &[]);
    publisher.write(&text);
    let published = publisher.finish();

    let message = subscriber.next("message");
    assert!(message["payload"] == text);
    assert_eq!(published.all("confirmed", "id"), [&message["id"]]);
    // An acknowledgement can overtake the nodes' answers, so the last parts may go unreported.
    let sent = published.all("parts", "sent");
    assert!(!sent.is_empty() && sent.iter().zip(1..).all(|(it, count)| **it == count), "{sent:?}");
    assert!(published.all("parts", "total").iter().all(|total| **total == 8), "{published:?}");
}

#[test]
fn earlier_key_opens_what_it_has_sealed_and_seals_nothing_new() {
    let (_node, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let [old, new] = ["1", "2"].map(|digit| file(&directory, digit, digit.repeat(64)));
    let both = ["--symmetric-key-file", &new, "--earlier-key-file", &old];
    say(&mut in_lobby("publish", &peers, &["--symmetric-key-file", &old]), "before");
    say(&mut in_lobby("publish", &peers, &both), "after");

    assert_eq!(summary(&history(&peers, &both).lines), ["before", "after"]);
    for (key, expected) in [(&old, "before"), (&new, "after")] {
        let ended = history(&peers, &["--symmetric-key-file", key]);
        assert_eq!(summary(&ended.lines), [expected]);
        assert!(ended.stderr.contains("skipped"), "{ended:?}");
    }
    #[cfg(unix)]
    {
        let subscriber = in_lobby("subscribe", &peers, &["--symmetric-key-file", &new]);
        assert_eq!(summary(&until_caught_up(&subscriber)), ["after"]);
        subscriber.interrupt();
        assert!(subscriber.finish().stderr.contains("skipped"));
    }
    let ended = in_lobby("history", &peers, &["--earlier-key-file", &old]).finish();
    assert_eq!(ended.status, Some(2), "{ended:?}");
    assert!(ended.stderr.contains("needs the current key too"), "{ended:?}");
}

#[test]
fn history_of_a_channel_reports_a_gap_under_another_key_and_succeeds() {
    let (_node, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let [old, new] = ["1", "2"].map(|digit| file(&directory, digit, digit.repeat(64)));
    let state = directory.path().join("state");
    for (key, text) in [(&old, "before"), (&new, "after")] {
        let flags = ["--state", state.to_str().unwrap(), "--symmetric-key-file", key];
        say(&mut in_lobby("publish", &peers, &flags), text);
    }

    let ended = history(&peers, &["--symmetric-key-file", &new]);
    assert_eq!(summary(&ended.lines), ["gap", "after"]);
    assert_eq!(ended.all("gap", "reason"), ["they are under another key"]);
}

#[test]
fn message_that_the_store_lacks_is_reported_before_the_end_of_the_past() {
    let [(_first, elsewhere), (_second, peers)] = [serve(1), serve(1)];
    let directory = TempDir::new().unwrap();
    let state = directory.path().to_str().unwrap();
    for (peers, text) in [(&elsewhere, "missing"), (&peers, "stored")] {
        let mut publisher = in_lobby("publish", peers, &["--state", state, "--ttl", "5s"]);
        say(&mut publisher, text);
        assert_eq!(publisher.finish().status, Some(0));
    }

    let subscriber = in_lobby("subscribe", &peers, &[]);
    let ended = in_lobby("history", &peers, &[]).finish();
    assert_eq!(summary(&until_caught_up(&subscriber)), ["gap", "lost", "stored"]);
    assert_eq!(summary(&ended.lines), ["gap", "lost", "stored"]);
    assert_eq!(ended.all("gap", "reason"), ["no Store or participant has them"]);
    assert_eq!(ended.status, Some(1), "{ended:?}");
}

#[test]
fn line_that_expires_offline_has_not_gone_out_and_never_does() {
    let (_node, peers) = serve(1);
    let (stopped_node, unreachable) = serve(1);
    drop(stopped_node);
    let directory = TempDir::new().unwrap();
    let state = directory.path().to_str().unwrap();
    let mut offline = in_lobby("publish", &unreachable, &["--state", state, "--ttl", "1s"]);
    offline.write("expired\n");
    let ended = offline.finish();
    assert_eq!(ended.all("failed", "may_have_gone_out"), [false], "{ended:?}");
    assert_eq!(ended.status, Some(1));

    say(&mut in_lobby("publish", &peers, &["--state", state]), "later");
    assert_eq!(summary(&history(&peers, &[]).lines), ["later"]);
}
