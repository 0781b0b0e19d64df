//! Each verb's lines and exit status.

use std::collections::BTreeSet;
use std::net::TcpListener;

use serde_json::Value;
use waku_adapter_smol::PeerKey;
use waku_adapter_smol::machine::record::Recording;

use crate::process::{Ended, TOPIC, Waku, client, command, serve};

fn publish(peers: &[String], more: &[&str], input: impl AsRef<[u8]>) -> Ended {
    let mut publisher = client("publish", peers, &[&["--topic", TOPIC], more].concat());
    publisher.write(input);
    publisher.finish()
}

/// A port that takes connections and says nothing.
fn mute_peer() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let id = PeerKey::generate().unwrap().peer_id();
    (listener, format!("/ip4/127.0.0.1/tcp/{port}/p2p/{id}"))
}

#[test]
fn what_is_published_is_printed_by_subscribe_and_by_history() {
    let (_nodes, peers) = serve(1);
    let subscriber = client("subscribe", &peers, &["--topic", TOPIC, "--topic", "/other/1/a/b"]);
    subscriber.next("subscribed");

    let published = publish(&peers, &[], b"\xef\xbb\xbf\"one\"\x1b\r\n\xff\xfe\r\n\r\nlast");
    assert_eq!(published.status, Some(0), "{published:?}");
    for line in 1..=4 {
        assert_eq!(published.steps(line), ["sent", "accepted"]);
    }

    let mut live: Vec<_> = (0..4).map(|_| subscriber.next("message")).collect();
    live.sort_by_key(|line| {
        line["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    });
    let stored = client("history", &peers, &["--topic", TOPIC, "--since", "10m"]).finish();
    assert_eq!(stored.status, Some(0), "{stored:?}");
    for lines in [&live, &stored.lines] {
        let payloads: Vec<_> = lines.iter().map(|line| line["payload"].as_str()).collect();
        assert_eq!(payloads, [Some("\"one\"\x1b"), None, Some(""), Some("last")]);
        assert_eq!(lines[1]["payload_base64"], "//4=");
        for line in lines {
            assert_eq!(line["topic"], TOPIC);
            assert!(published.all("sent", "hash").contains(&&line["hash"]));
        }
    }

    let flags = ["--topic", TOPIC, "--since", "10m", "--newest-first", "--limit", "1"];
    assert_eq!(client("history", &peers, &flags).finish().all("message", "payload"), ["last"]);
    let latecomer = client("subscribe", &peers, &["--topic", TOPIC, "--since", "10m"]);
    assert_eq!(latecomer.next("message")["recovered"], true);
}

#[test]
fn a_recording_with_a_node_killed_replays_identically() {
    let (mut nodes, peers) = serve(3);
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber =
        client("subscribe", &peers, &["--topic", TOPIC, "--record", file.path().to_str().unwrap()]);
    subscriber.next("subscribed");
    for payload in ["before", "after"] {
        assert_eq!(publish(&peers, &[], payload).status, Some(0));
        assert_eq!(subscriber.next("message")["payload"], payload);
        nodes.pop();
    }
    subscriber.kill();

    let recording = Recording::open(std::fs::read(file.path()).unwrap()).unwrap();
    let replay = recording.replay().unwrap();
    assert!(replay.divergence.is_none() && replay.events > 50, "{replay:?}");
}

#[test]
fn an_oversized_line_fails_alone() {
    let (_nodes, peers) = serve(1);
    let input = format!("before\n{}\n{}\nafter\n", "x".repeat(153_599), "x".repeat(3_000_000));
    let published = publish(&peers, &[], input);
    assert_eq!(published.status, Some(1));
    let last_steps = [1, 2, 3, 4].map(|line| published.steps(line).pop().unwrap());
    assert_eq!(last_steps, ["accepted", "failed", "failed", "accepted"]);
    assert!(published.all("failed", "reason")[1].as_str().unwrap().contains("3000000 bytes"));
}

#[test]
fn more_lines_than_the_outbox_holds_all_go_out() {
    let (_nodes, peers) = serve(1);
    let published = publish(&peers, &[], "same text\n".repeat(5000));
    assert_eq!(published.status, Some(0));
    assert_eq!(published.all("accepted", "line").len(), 5000);
}

#[test]
fn a_reader_that_pauses_holds_up_no_node_and_misses_nothing() {
    // More than a pipe and a subscription's 16 MiB hold together.
    const COUNT: usize = 140;
    let (_nodes, peers) = serve(1);
    let subscriber = client("subscribe", &peers, &["--topic", TOPIC]);
    subscriber.next("subscribed");
    subscriber.pause_reading();
    let input: String =
        (0..COUNT).map(|number| format!("{number}{}\n", ".".repeat(150_000))).collect();
    assert_eq!(publish(&peers, &[], input).status, Some(0));
    subscriber.resume_reading();

    let messages: Vec<_> = (0..COUNT).map(|_| subscriber.next("message")).collect();
    let hashes: BTreeSet<_> = messages.iter().map(|line| line["hash"].as_str()).collect();
    assert_eq!(hashes.len(), COUNT);
    assert!(messages.iter().any(|line| line["recovered"] == true), "nothing overflowed");
}

#[test]
fn a_message_that_no_peer_takes_fails_with_its_reason() {
    let (_port, mute) = mute_peer();
    let published = publish(&[mute], &["--ttl", "100ms"], "hello\n");
    assert_eq!(published.status, Some(1));
    assert_eq!(published.steps(1), vec!["failed"]);
    assert!(published.lines[0]["reason"].as_str().unwrap().contains("time to live"));
}

#[test]
fn peers_says_what_each_offers_or_why_it_is_unusable() {
    let (_nodes, mut peers) = serve(1);
    let stranger = Waku::start(command(["serve", "--cluster", "67"]));
    peers.push(stranger.next("listening")["address"].as_str().unwrap().into());

    let survey = client("peers", &peers, &["--wait", "2m"]).finish();
    let line = |peer: &str| survey.lines.iter().find(|line| line["addresses"][0] == peer).unwrap();
    let good = line(&peers[0]);
    let bad = line(&peers[1]);
    assert_eq!(survey.status, Some(0));
    assert_eq!(good["usable"], true);
    assert_eq!(bad["usable"], false);
    assert_eq!(good["shards"], Value::from_iter(0..8));
    assert!(good["protocols"].as_array().unwrap().contains(&"/vac/waku/store-query/3.0.0".into()));
    assert!(good["round_trip_ms"].is_number());
    assert!(bad["reason"].as_str().unwrap().contains("cluster, 67"), "{bad}");

    let (_port, mute) = mute_peer();
    assert_eq!(client("peers", &[mute], &["--wait", "50ms"]).finish().status, Some(1));
}

#[test]
fn probe_counts_what_arrives() {
    let (_nodes, peers) = serve(1);
    let probed = client("probe", &peers, &["--count", "20", "--rate", "200"]).finish();
    let summary = probed.lines.last().unwrap();
    assert_eq!(probed.status, Some(0), "{probed:?}");
    assert_eq!(
        ["sent", "delivered", "lost", "duplicates"].map(|key| &summary[key]),
        [20, 20, 0, 0]
    );
    assert!(summary["latency_p50_ms"].is_number());
}

#[test]
fn probe_fails_where_messages_are_lost() {
    // The node allows smaller messages than the clients are told.
    let (_nodes, peers) = serve(1);
    let flags =
        ["--count", "2", "--wait", "5s", "--size", "200000", "--max-message-size", "300000"];
    let probed = client("probe", &peers, &flags).finish();
    assert_eq!(probed.status, Some(1));
    assert_eq!(probed.all("summary", "lost"), [2]);
}

#[test]
fn demo_loses_nothing_and_recovers_what_the_receiver_missed() {
    let demo = Waku::start(command(["demo"])).finish();
    let summary = demo.lines.last().unwrap();
    assert_eq!(demo.status, Some(0), "{demo:?}");
    assert_eq!(summary["event"], "summary", "{demo:?}");
    assert_eq!(
        ["sent", "delivered", "lost", "duplicates"].map(|key| &summary[key]),
        [240, 240, 0, 0]
    );
    assert!(
        demo.all("step", "what").iter().any(|what| what.as_str().unwrap().contains("recovered"))
    );
}

#[cfg(unix)]
#[test]
fn an_interrupt_ends_each_verb_in_good_order() {
    let (mut nodes, peers) = serve(1);
    let subscriber = client("subscribe", &peers, &["--topic", TOPIC]);
    subscriber.next("subscribed");
    let mut publisher = client("publish", &peers, &["--topic", TOPIC]);
    publisher.write("hello\n");
    publisher.next("accepted");

    for process in [publisher, subscriber, nodes.remove(0)] {
        process.interrupt();
        while process.line().is_some() {}
        assert_eq!(process.finish().status, Some(0));
    }
}

#[test]
fn a_warning_and_a_lost_peer_are_each_printed_once() {
    for verbosity in [&[][..], &["-v"]] {
        let (nodes, peers) = serve(1);
        let flags = [&["--topic", TOPIC, "--drop-rate", "0.5"], verbosity].concat();
        let subscriber = client("subscribe", &peers, &flags);
        subscriber.next("subscribed");
        assert_eq!(publish(&peers, &[], "text\n".repeat(40)).status, Some(0));
        subscriber.next("message");
        drop(nodes);
        while subscriber.next("health")["level"] != "unhealthy" {}
        let stderr = subscriber.kill().stderr;

        assert_eq!(stderr.matches("has discarded 1 received").count(), 1, "{stderr}");
        assert!(stderr.contains("WARN") && !stderr.contains("peer lost"), "{stderr}");
    }
}
