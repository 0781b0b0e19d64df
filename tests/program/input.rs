//! Input in the forms in which people have it is either accepted, or refused with the true reason.

use std::fs;

use tempfile::TempDir;
use waku_adapter_smol::Cipher;
use waku_adapter_smol::encryption::{Symmetric, SysRng};
use waku_tests::certificate::Certificate;
use waku_tests::real::{chat, network, soon};

use crate::process::{Ended, TOPIC, Waku, client, command, file, publish, serve};

/// Starts a node, and returns it with its first address.
fn listening(flags: &[&str]) -> (Waku, String) {
    let node = client("serve", &[], flags);
    let address = node.next("listening")["address"].as_str().unwrap().to_owned();
    (node, address)
}

/// Runs `waku peers` on one peer, to its end.
fn survey(peer: &str, flags: &[&str]) -> Ended {
    client("peers", &[peer.into()], &[&["--wait", "100s"], flags].concat()).finish()
}

#[test]
fn addresses_that_cannot_be_dialled_are_warned_of_and_refused_only_if_none_is_left() {
    let (_node, tcp) = listening(&[]);
    let quic = tcp.replace("/tcp/", "/udp/").replace("/p2p/", "/quic-v1/p2p/");

    let in_one_list = survey(&format!(r#"["{tcp}", "{quic}"]"#), &[]);
    let in_two_flags = survey(&quic, &["--peer", &tcp]);
    for ended in [in_one_list, in_two_flags] {
        assert!(ended.status == Some(0) && ended.stderr.contains(&quic), "{ended:?}");
    }
    let alone = survey(&quic, &[]);
    assert!(alone.status == Some(2) && alone.stderr.contains(&quic), "{alone:?}");
}

#[test]
fn other_spellings_of_an_address_are_dialled() {
    let (_node, address) = listening(&["--listen", "/ip4/127.0.0.1/tcp/0/ws"]);
    for spelling in
        [address.replace("/p2p/", "/ipfs/"), address.replace("/ws/", "/x-parity-ws/%2Fwaku/") + "/"]
    {
        let ended = survey(&spelling, &[]);
        assert_eq!(ended.status, Some(0), "{spelling}: {ended:?}");
    }
}

#[test]
fn the_nodes_own_certificate_can_be_trusted_and_a_refusal_names_its_cause() {
    let directory = TempDir::new().unwrap();
    let Certificate { certificate, key, .. } = Certificate::self_signed();
    let both = file(&directory, "node.pem", key + &certificate);
    let (_node, address) =
        listening(&["--listen", "/ip4/127.0.0.1/tcp/0/wss", "--certificate", &both]);

    let from_notepad = format!("\u{feff}{}\r\n", certificate.replace('\n', "\r\n"));
    let from_yaml = certificate.lines().map(|line| format!("    {line}\n")).collect();
    let in_utf16 = from_notepad.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let ended = survey(&address, &["--trust", &file(&directory, "trusted.pem", in_utf16)]);
    assert!(ended.status == Some(2) && ended.stderr.contains("UTF-16"), "{ended:?}");
    for pem in [certificate, from_notepad, from_yaml] {
        let ended = survey(&address, &["--trust", &file(&directory, "trusted.pem", pem)]);
        assert_eq!(ended.status, Some(0), "{ended:?}");
    }

    let another = file(&directory, "another.pem", Certificate::self_signed().certificate);
    for flags in [&[][..], &["--trust", &another]] {
        let ended = survey(&address, flags);
        let reason = ended.all("peer", "reason")[0].as_str().unwrap();
        assert!(reason.contains("is not trusted") && reason.contains("--trust"), "{reason}");
        assert!(!reason.contains("node up") && !reason.contains("CaUsed"), "{reason}");
    }
}

#[test]
fn each_way_in_which_a_dial_fails_has_its_own_advice() {
    let (_node, tcp) = listening(&[]);
    let (_, gone) = listening(&[]);
    let (place, _) = tcp.split_once("/p2p/").unwrap();
    let (_, other_id) = gone.split_once("/p2p/").unwrap();
    for (address, advice) in [
        (gone.clone(), "is the node up"),
        (tcp.replace("/p2p/", "/wss/p2p/"), "is the port for this transport"),
        (tcp.replace("/p2p/", "/ws/p2p/"), "is the port for this transport"),
        (format!("{place}/p2p/{other_id}"), "another peer is there"),
    ] {
        let ended = survey(&address, &[]);
        let reason = ended.all("peer", "reason")[0].as_str().unwrap();
        assert!(reason.contains(advice), "{address}: {reason}");
        assert_eq!(reason.contains("node up"), advice.contains("node up"), "{reason}");
    }
}

#[test]
fn an_encrypted_payload_is_opened_whatever_its_version_says() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(1);
    let digits = "1f".repeat(32);
    let sealed = Symmetric::new(digits.parse().unwrap(), SysRng).seal("as Status".into()).unwrap();
    let builder = waku_adapter_smol::Client::builder(network());
    let sender = builder.peer(peers[0].parse().unwrap()).spawn().unwrap();
    smol::block_on(soon("the send", sender.send(chat(), sealed.payload).unwrap().sent())).unwrap();

    let from_notepad = format!("\u{feff}\r\n0X{}\r\n\r\n", digits.to_uppercase());
    let key = file(&directory, "key", from_notepad);
    let ended =
        client("history", &peers, &["--topic", TOPIC, "--symmetric-key-file", &key]).finish();
    assert_eq!(ended.all("message", "payload"), ["as Status"], "{ended:?}");
}

#[test]
fn a_wrong_key_is_named_while_the_program_runs() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(1);
    let ours = ["--symmetric-key-file", &file(&directory, "ours", "1f".repeat(32))];
    let theirs = ["--symmetric-key-file", &file(&directory, "theirs", "2e".repeat(32))];
    for mode in [&[][..], &["--channel", "group"]] {
        let subscriber = client("subscribe", &peers, &[&["--topic", TOPIC], mode, &ours].concat());
        subscriber.next("subscribed");
        publish(&peers, &[&["--ttl", "1s"], mode, &theirs].concat(), "for others");
        publish(&peers, &[mode, &ours].concat(), "for us");
        subscriber.next("message");
        let ended = subscriber.kill();
        assert!(ended.stderr.contains("the key that the senders use"), "{mode:?}: {ended:?}");
    }
}

#[test]
fn an_empty_history_names_the_likely_cause() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(1);
    publish(&peers, &[], "hello");
    let key = file(&directory, "key", "1f".repeat(32));
    for (flags, cause) in [
        (["--symmetric-key-file", &key], "the key that the senders use"),
        (["--shards", "2"], "pass --shards 8"),
        (["--shard", "0"], "pass --shards 8"),
    ] {
        let usual = ["history", "--cluster", "66", "--peer", &peers[0], "--topic", TOPIC];
        let ended = Waku::start(command([&usual[..], &flags].concat())).finish();
        assert!(ended.lines.is_empty() && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[test]
fn a_name_with_an_invisible_character_at_its_edge_is_warned_of() {
    let (_nodes, peers) = serve(1);
    let stderr = |flags: &[&str]| {
        let usual = ["publish", "--cluster", "66", "--peer", &peers[0]];
        Waku::start(command([&usual, flags].concat())).finish().stderr
    };
    for (flags, shown) in [
        (&["--topic", "/a/1/b/c\r"][..], r#""/a/1/b/c\r" ends with"#),
        (&["--topic", "/a/1/b/c "], r#""/a/1/b/c " ends with"#),
        (&["--topic", "\u{feff}b", "--shard", "0"], r#""\u{feff}b" starts with"#),
        (&["--topic", "b", "--pubsub-topic", "/waku/2/rs/66/0\r"], r#"/0\r" ends with"#),
        (&["--topic", TOPIC, "--channel", "group "], r#""group " ends with"#),
    ] {
        let stderr = stderr(flags);
        assert!(stderr.contains(shown), "{flags:?}: {stderr}");
    }
    assert!(!stderr(&["--topic", "/a/1/two words/c"]).contains("ends with"));
}

#[test]
fn empty_lines_and_lines_that_end_in_a_bare_return_are_warned_of_once() {
    let (_nodes, peers) = serve(1);
    for (input, warning, count) in [
        ("one\r\n\r\ntwo\n\n", "line 2 is empty", 1),
        ("one\r\n\r\ntwo\n\n", "is empty", 1),
        ("one\rtwo\r", "carriage returns", 1),
        ("one\r\ntw\ro", "WARN", 0),
    ] {
        let mut publisher = client("publish", &peers, &["--topic", TOPIC]);
        publisher.write(input);
        let ended = publisher.finish();
        assert_eq!(ended.status, Some(0), "{ended:?}");
        assert_eq!(ended.stderr.matches(warning).count(), count, "{input:?}: {ended:?}");
    }
}

#[test]
fn a_recording_never_replaces_a_file_that_is_in_use() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(1);
    let key = file(&directory, "key", "1f".repeat(32));
    let hard_link = directory.path().join("hard-link").to_str().unwrap().to_owned();
    fs::hard_link(&key, &hard_link).unwrap();
    let trusted = file(&directory, "trusted.pem", Certificate::generate().authority);
    let state = directory.path().join("state").to_str().unwrap().to_owned();
    publish(&peers, &["--state", &state], "hello");
    let database = format!("{state}/state.redb");

    for (flag, input, target) in [
        ("--symmetric-key-file", &key, &key),
        ("--symmetric-key-file", &key, &hard_link),
        ("--key-file", &key, &key),
        ("--trust", &trusted, &trusted),
        ("--state", &state, &database),
    ] {
        let before = fs::read(target).unwrap();
        let ended = client("publish", &peers, &["--topic", TOPIC, flag, input, "--record", target])
            .finish();
        assert!(ended.status == Some(2) && ended.stderr.contains(flag), "{flag}: {ended:?}");
        assert!(fs::read(target).unwrap() == before, "{flag}");
    }

    let recording = file(&directory, "recording", "from an earlier run");
    let flags = ["--topic", TOPIC, "--record", &recording];
    let first = client("subscribe", &peers, &flags);
    first.next("subscribed");
    let second = client("publish", &peers, &flags).finish();
    assert!(second.status == Some(1) && second.stderr.contains("another"), "{second:?}");
    first.kill();

    let ended = Waku::start(command(["replay", &recording, "--timeline", &recording])).finish();
    assert_eq!(ended.status, Some(2), "{ended:?}");
    assert_eq!(Waku::start(command(["replay", &recording])).finish().status, Some(0));
}

#[test]
fn json_lines_hold_no_character_that_a_terminal_obeys() {
    const PAYLOAD: &str = "\u{9b}2J\u{202e}\u{7f}\u{200f}é";
    let (_nodes, peers) = serve(1);
    publish(&peers, &[], PAYLOAD);
    let flags = ["history", "--json", "--cluster", "66", "--peer", &peers[0], "--topic", TOPIC];
    let line = String::from_utf8(command(flags).output().unwrap().stdout).unwrap();
    assert!(line.contains(r#""\u009b2J\u202e\u007f\u200fé""#), "{line:?}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["payload"], PAYLOAD);
}

#[cfg(unix)]
#[test]
fn two_signals_close_together_are_one_interrupt() {
    let (node, peers) = serve(1);
    let mut publisher = client("publish", &peers, &["--topic", TOPIC]);
    publisher.write("first\n");
    publisher.next("accepted");
    drop(node);
    // The second line is too long and so fails at once, which shows that the first is queued.
    publisher.write(format!("queued\n{}\n", "x".repeat(200_000)));
    publisher.next("failed");

    publisher.interrupt();
    std::thread::sleep(std::time::Duration::from_millis(5));
    publisher.interrupt();
    let ended = publisher.finish();
    assert_eq!(ended.steps(2), ["failed"], "{ended:?}");
}
