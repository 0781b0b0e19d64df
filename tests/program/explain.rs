//! `waku explain`, and what `waku sim` tells of one seed.

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Ended, TOPIC, Waku, client, command, file, serve};

fn run(arguments: &[&str]) -> Ended {
    Waku::start(command(arguments)).finish()
}

/// Records one line on its way from `publish` to `subscribe`, both with the flags in `more`. Returns
/// the paths of the two recordings, and the subscriber's line.
fn record(directory: &TempDir, peers: &[String], more: &[&str]) -> ([String; 2], Value) {
    let [alice, bob] = ["alice.rec", "bob.rec"].map(|name| file(directory, name, ""));
    let start =
        |verb, path| client(verb, peers, &[&["--topic", TOPIC, "--record", path], more].concat());
    let subscriber = start("subscribe", &bob);
    subscriber.next("subscribed");
    let mut publisher = start("publish", &alice);
    publisher.write("hello\n");
    let message = subscriber.next("message");
    assert_eq!(publisher.finish().status, Some(0));
    subscriber.interrupt();
    assert_eq!(subscriber.finish().status, Some(0));
    ([alice, bob], message)
}

#[test]
fn life_of_a_message_is_told_from_the_recordings_of_both_ends() {
    let (_nodes, peers) = serve(2);
    let directory = TempDir::new().unwrap();
    let ([alice, bob], message) = record(&directory, &peers, &[]);
    let hash = message["hash"].as_str().unwrap();
    let picture = file(&directory, "run.svg", "");

    let told = run(&["explain", &alice, &bob, "--hash", hash, "--timeline", &picture]);
    assert_eq!(told.status, Some(0), "{told:?}");
    assert!(told.all("step", "what")[0].as_str().unwrap().starts_with("queued"), "{told:?}");
    assert!(told.all("step", "at_s").iter().map(|at| at.as_f64().unwrap()).is_sorted());
    for (kind, client) in [("request", "alice"), ("delivered", "bob")] {
        let step =
            told.lines.iter().find(|it| it["kind"] == kind && it["client"] == client).unwrap();
        let whole_id = format!("/p2p/{}", step["peer"].as_str().unwrap());
        assert!(peers.iter().any(|address| address.ends_with(&whole_id)), "{step}");
    }
    assert_eq!(told.lines.last().unwrap()["outcome"], "delivered");
    let svg = std::fs::read_to_string(picture).unwrap();
    assert!(svg.contains(hash) && svg.contains(">alice<") && svg.contains(">bob<"));

    let listed = run(&["explain", &alice]);
    assert_eq!(listed.all("message", "hash"), [hash]);
    assert!(listed.all("message", "cause")[0].is_string());
    assert_eq!(listed.all("summary", "messages"), [1]);
}

#[test]
fn message_of_a_channel_is_named_by_its_id() {
    let (_nodes, peers) = serve(2);
    let directory = TempDir::new().unwrap();
    let ([alice, bob], message) = record(&directory, &peers, &["--channel", "lobby"]);
    let id = message["id"].as_str().unwrap();

    for (path, kinds) in [(alice, ["queued", "acknowledged"]), (bob, ["received", "delivered"])] {
        let told = run(&["explain", &path, "--id", id]);
        let told_kinds = told.all("step", "kind");
        assert!(kinds.iter().all(|kind| told_kinds.iter().any(|it| it == kind)), "{told:?}");
        assert_eq!(told.all("summary", "id"), [id]);
    }
}

#[test]
fn directory_of_rotated_files_is_one_client() {
    let (_nodes, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("flight");
    let path = path.to_str().unwrap();
    let flags = ["--topic", TOPIC, "--record-dir", path, "--record-limit", "256KiB"];
    let mut publisher = client("publish", &peers, &flags);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        publisher.write((0..3000).map(|_| rng.alphanumeric()).chain(['\n']).collect::<String>());
        publisher.next("sent");
    }
    assert_eq!(publisher.finish().status, Some(0));
    assert!(std::fs::exists(format!("{path}/waku-00000002.rec")).unwrap());
    // A kill can leave the newest file empty.
    std::fs::write(format!("{path}/waku-00000099.rec"), "").unwrap();

    let listed = run(&["explain", path, "--limit", "100"]);
    assert_eq!(listed.all("message", "outcome"), ["accepted"; 20], "{listed:?}");
    let hash = listed.all("message", "hash")[0].as_str().unwrap();
    let told = run(&["explain", path, "--hash", hash]);
    assert_eq!(told.all("step", "client")[0], "flight");
}

#[test]
fn what_cannot_be_explained_is_a_clear_error() {
    let directory = TempDir::new().unwrap();
    let released = include_bytes!("../fixtures/run-1.rec");
    let recording = file(&directory, "run.rec", released);
    let text = file(&directory, "notes.txt", "no recording");
    let unknown = "7".repeat(64);
    for (arguments, status, named) in [
        (vec![&*recording, "--hash", &unknown], 1, "no message with the hash 7777"),
        (vec![&recording, "--id", "abc"], 1, "no step of a channel"),
        (vec![&recording, "--hash", "abc"], 2, "64 hex digits"),
        (vec![&recording, &text], 1, "notes.txt\", which should be a file from --record"),
        (vec![&recording, "--timeline", &recording], 2, "name another file"),
    ] {
        let ended = run(&[&["explain"], &arguments[..]].concat());
        assert_eq!(ended.status, Some(status), "{ended:?}");
        assert!(ended.stderr.contains(named) && ended.lines.is_empty(), "{ended:?}");
    }
    assert_eq!(std::fs::read(recording).unwrap(), released);
}

#[test]
fn summary_of_one_seed_adds_its_scenario_and_result() {
    let [one] = &run(&["sim", "--seed", "1"]).lines[..] else { panic!("not one line") };
    let [range] = &run(&["sim", "--seeds", "1..2"]).lines[..] else { panic!("not one line") };

    for (key, value) in range.as_object().unwrap().iter().filter(|(key, _)| *key != "wall_s") {
        assert_eq!(&one[key], value);
    }
    assert!(one["scenario"][0].as_str().unwrap().starts_with("node 0:"));
    assert!(!one["scenario"].to_string().contains("sends #"), "{one}");
    assert_eq!(one["clients"][0]["name"], "Alice");
    assert!(range.get("scenario").is_none());
}
