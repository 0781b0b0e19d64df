//! What is wrong with a command line is said at once, with the offending value.

use tempfile::{NamedTempFile, TempDir};

use crate::process::{TOPIC, Waku, client, command, serve};

#[test]
fn bad_usage_ends_with_status_2_and_names_the_value() {
    let (_nodes, peers) = serve(1);
    let peer = &peers[0];
    let (no_id, _) = peer.split_once("/p2p").unwrap();
    let cut_short = &peer[..peer.len() - 3];
    for (line, named) in [
        (format!("publish --topic {TOPIC}"), "--peer"),
        (format!("publish --topic lobby --peer {peer}"), "\"lobby\" cannot be autosharded"),
        (format!("subscribe --topic /1/a/1/b/c --peer {peer}"), "generation"),
        (format!("publish --topic {TOPIC} --peer 127.0.0.1:60000"), "write a multiaddr"),
        (format!("publish --topic {TOPIC} --peer {no_id}"), "has no peer id"),
        (format!("publish --topic {TOPIC} --peer {cut_short}"), "cut short"),
        (format!("publish --topic {TOPIC} --peer {peer} --shards 0"), "0 shards"),
        (format!("publish --topic {TOPIC} --peer {peer} --shard 1024"), "no shard 1024"),
        (format!("publish --topic {TOPIC} --peer {peer} --shard 1 --shards 8"), "--shards"),
        (format!("publish --topic {TOPIC} --peer {peer} --cluster 65536"), "65536"),
        (format!("publish --topic {TOPIC} --peer {peer} --ttl 0s"), "time_to_live"),
        (format!("history --topic {TOPIC} --peer {peer} --since yesterday"), "90s or 2h"),
        (format!("history --topic {TOPIC} --peer {peer} --since 1h --until 2h"), "after it ends"),
        (format!("probe --peer {peer} --rate 0"), "0.001"),
        (format!("probe --peer {peer} --cluster 66 --size 200000"), "at most"),
        (format!("peers --peer {peer} --key-file {}", "1f".repeat(32)), "a key, and not a file"),
        (
            format!("history --topic {TOPIC} --peer {peer} --private-key-file {}", "1f".repeat(32)),
            "or in $WAKU_PRIVATE_KEY",
        ),
        ("serve --listen /ip4/127.0.0.1/tcp/0/wss".into(), "--certificate"),
        ("serve --shards 2000".into(), "2000"),
        ("serve --key-file Cargo.toml".into(), "64 hexadecimal"),
        (format!("peers --peer {peer} --socks5 localhost"), "127.0.0.1:9050"),
        (format!("publish --topic {TOPIC} --peer {peer} --drop-rate 10"), "0.1 for a tenth"),
        (format!("publish --topic {TOPIC} --peer {peer} --listen {no_id}"), "--relay"),
        (format!("publish --topic {TOPIC} --peer {peer} --relay --min-relay-peers 5"), "1 to 4"),
        (format!("subscribe --topic {TOPIC} --peer {peer} --relay"), "such as cluster 1"),
        (format!("subscribe --cluster 66 --peer {peer} --relay --all-topics"), "one --shard"),
        (
            format!("subscribe --topic {TOPIC} --topic /a/1/b/c --peer {peer} --channel c"),
            "one --topic",
        ),
        (
            format!("publish --topic {TOPIC} --peer {peer} --symmetric-key-file Cargo.toml"),
            "not a hex digit",
        ),
    ] {
        let ended = Waku::start(command(line.split(' '))).finish();
        assert_eq!(ended.status, Some(2), "{line}: {ended:?}");
        assert!(ended.stderr.contains(named) && ended.lines.is_empty(), "{line}: {ended:?}");
    }
}

#[test]
fn a_state_directory_that_cannot_be_used_ends_with_status_1() {
    let (_nodes, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let file = NamedTempFile::new().unwrap();
    let subscribe = |state: &std::path::Path| {
        client("subscribe", &peers, &["--topic", TOPIC, "--state", state.to_str().unwrap()])
    };
    let holder = subscribe(directory.path());
    holder.next("subscribed");
    for (state, named) in [(directory.path(), "in use"), (file.path(), "not a directory")] {
        let ended = subscribe(state).finish();
        assert!(ended.status == Some(1) && ended.stderr.contains(named), "{ended:?}");
    }
}

#[test]
fn a_node_on_another_cluster_or_shard_is_explained_with_the_flag_to_pass() {
    let (_nodes, peers) = serve(1);
    for (flags, advice) in [
        ("--cluster 2", "pass --cluster 66"),
        ("--cluster 66 --shard 12", "does not serve shard 12, but 0-7"),
    ] {
        let line = format!("history --topic {TOPIC} --peer {} {flags}", peers[0]);
        let ended = Waku::start(command(line.split(' '))).finish();
        assert!(ended.status == Some(1) && ended.stderr.contains(advice), "{ended:?}");
    }
}

#[test]
fn completions_know_the_verbs_and_their_flags() {
    let output = command(["completions", "bash"]).output().unwrap();
    let script = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && script.contains("subscribe") && script.contains("--drop-rate")
    );
}
