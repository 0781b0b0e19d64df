//! Key files, and encrypted payloads with ourselves and with js-waku.

use std::fs;
use std::net::TcpListener;

use tempfile::TempDir;
use waku_adapter_smol::machine::record::Recording;
use waku_tests::state::files_contain;

use crate::js_waku::{script, websocket_node};
use crate::process::{TOPIC, Waku, client, command, serve};

/// A key that `waku key` has made.
struct Key {
    /// The path of the file with the secret key.
    file: String,
    /// The path of a file with the public key.
    public_file: String,
    secret: String,
    public: String,
    peer_id: String,
}

fn key(directory: &TempDir, name: &str) -> Key {
    let file = directory.path().join(name).to_str().unwrap().to_owned();
    let line = Waku::start(command(["key", &file])).next("key");
    let [public, peer_id] =
        ["public_key", "peer_id"].map(|it| line[it].as_str().unwrap().to_owned());
    let secret = fs::read_to_string(&file).unwrap().trim().into();
    let public_file = format!("{file}.pub");
    fs::write(&public_file, &public).unwrap();
    Key { file, public_file, secret, public, peer_id }
}

#[test]
fn key_file_is_made_once_for_its_owner_alone_and_fixes_the_id() {
    let directory = TempDir::new().unwrap();
    let made = key(&directory, "node");
    assert_eq!(key(&directory, "node").secret, made.secret);
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(&made.file).unwrap()) & 0o777,
        0o600
    );
    let node = client("serve", &[], &["--key-file", &made.file]);
    assert!(node.next("listening")["address"].as_str().unwrap().ends_with(&made.peer_id));
}

#[test]
fn message_for_another_key_is_skipped_and_counted_and_no_key_is_logged_or_recorded() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(1);
    let [ours, other] = ["ours", "other"].map(|name| key(&directory, name));
    let recording = directory.path().join("recording");
    for (key, text) in [(&other, "for others"), (&ours, "top secret")] {
        let flags =
            ["-vv", "--record", recording.to_str().unwrap(), "--peer", &peers[0], "--topic", TOPIC];
        let mut publish = command([&["publish", "--cluster", "66"][..], &flags].concat());
        publish.env("WAKU_SYMMETRIC_KEY", &key.secret);
        let mut publisher = Waku::start(publish);
        publisher.write(text);
        let ended = publisher.finish();
        assert_eq!(ended.status, Some(0));
        // Compression may cut a text apart, so the decoded entries are searched too.
        let file = fs::read(&recording).unwrap();
        let entries: Vec<_> = Recording::open(file.clone()).unwrap().entries().collect();
        for bytes in [ended.stderr.into_bytes(), file, format!("{entries:?}").into_bytes()] {
            for secret in
                [text.as_bytes(), key.secret.as_bytes(), &hex::decode(&key.secret).unwrap()]
            {
                assert!(!bytes.windows(secret.len()).any(|it| it == secret));
            }
        }
    }
    let ended =
        client("history", &peers, &["--topic", TOPIC, "--symmetric-key-file", &ours.file]).finish();
    assert_eq!(ended.all("message", "payload"), ["top secret"]);
    assert!(ended.stderr.contains("1 of the messages did not decrypt"), "{ended:?}");
}

#[test]
fn state_key_hides_the_outbox_and_is_needed_to_open_it_again() {
    let directory = TempDir::new().unwrap();
    let [ours, other] = ["ours", "other"].map(|name| key(&directory, name));
    let state = directory.path().join("state");
    let flags = ["--topic", TOPIC, "--state", state.to_str().unwrap()];
    let publish =
        |peers: &[String], more: &[&str]| client("publish", peers, &[&flags, more].concat());
    // This peer never answers, so the message stays in the outbox.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let silent_peer = format!("/ip4/127.0.0.1/tcp/{port}/p2p/{}", other.peer_id);
    let mut publisher = publish(&[silent_peer], &["--state-key-file", &ours.file]);
    publisher.write("top secret\n");
    publisher.next("durable");
    publisher.kill();
    assert!(!files_contain(&state, "top secret"));

    let (_nodes, peers) = serve(1);
    let before = fs::read(state.join("state.redb")).unwrap();
    for (more, why) in
        [(&[][..], "is encrypted:"), (&["--state-key-file", &other.file], "another key")]
    {
        let ended = publish(&peers, more).finish();
        assert!(ended.status == Some(1) && ended.stderr.contains(why), "{ended:?}");
        assert!(ended.stderr.contains("--state-key-file"), "{ended:?}");
    }
    assert!(fs::read(state.join("state.redb")).unwrap() == before);

    let mut resume = command(["publish", "--cluster", "66", "--peer", &peers[0]]);
    resume.args(flags).env("WAKU_STATE_KEY", &ours.secret);
    assert_eq!(Waku::start(resume).finish().status, Some(0));
    let history = client("history", &peers, &["--topic", TOPIC]).finish();
    assert_eq!(history.all("message", "payload"), ["top secret"]);
}

#[test]
fn state_key_needs_a_state_and_is_not_replaced_by_a_recording() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(1);
    let ours = key(&directory, "ours");
    let state = directory.path().join("state");
    let flags = ["--topic", TOPIC, "--state-key-file", &ours.file];
    let recording = ["--state", state.to_str().unwrap(), "--record", &ours.file];

    for (more, why) in [(&[][..], "--state <DIR>"), (&recording, "in use for --state-key-file")] {
        let ended = client("publish", &peers, &[&flags, more].concat()).finish();
        assert!(ended.status == Some(2) && ended.stderr.contains(why), "{ended:?}");
    }
    assert_eq!(fs::read_to_string(&ours.file).unwrap().trim(), ours.secret);
}

#[test]
fn js_waku_and_our_client_decrypt_and_verify_each_others_payloads() {
    const FROM_JS: &str = "/interop/1/from-js/text";
    const TO_JS: &str = "/interop/1/to-js/text";
    let directory = TempDir::new().unwrap();
    let [shared, ours, theirs] = ["shared", "ours", "theirs"].map(|name| key(&directory, name));
    let symmetric =
        (vec![("SYMMETRIC_KEY", &shared.secret)], vec!["--symmetric-key-file", &shared.file]);
    let ecies = (
        vec![("ENCRYPT_TO", &ours.public), ("DECRYPT_WITH", &theirs.secret)],
        vec!["--recipient-key-file", &theirs.public_file, "--private-key-file", &ours.file],
    );
    for (variables, flags) in [symmetric, ecies] {
        let Some(mut command) = script("payloads.ts") else { return };
        let (_node, peers) = websocket_node();
        command
            .args([&peers[0], "66", "8", FROM_JS, TO_JS])
            .envs(variables)
            .env("SIGN_WITH", &theirs.secret);
        let mut js = Waku::start(command);
        let subscriber = client("subscribe", &peers, &[&flags[..], &["--topic", FROM_JS]].concat());
        js.next("subscribed");
        subscriber.next("subscribed");

        js.write("from js ✓\n");
        let line = subscriber.next("message");
        assert_eq!(line["payload"], "from js ✓");
        assert_eq!(line["signer"].as_str(), Some(&*theirs.public));

        let more = ["--topic", TO_JS, "--signing-key-file", &ours.file];
        let mut publisher = client("publish", &peers, &[&flags[..], &more].concat());
        publisher.write("from rust ✓\n");
        let line = js.next("message");
        assert_eq!(line["payload"], "from rust ✓");
        assert_eq!(line["signer"].as_str(), Some(&*ours.public));
    }
}
