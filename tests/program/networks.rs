//! Networks that a file describes.

use tempfile::TempDir;

use crate::process::{Ended, TOPIC, Waku, command, file, serve};

fn run(verb: &str, network_file: &str, more: &[&str]) -> Waku {
    Waku::start(command([&[verb, "--network-file", network_file], more].concat()))
}

fn history(network_file: &str, more: &[&str]) -> Ended {
    run("history", network_file, &[&["--topic", TOPIC], more].concat()).finish()
}

#[test]
fn a_network_file_reads_as_the_clean_one_however_it_was_saved() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(1);
    let peer = &peers[0];
    let clean = file(&directory, "clean", format!("cluster = 66\nshards = 8\npeer = {peer}\n"));
    let mut publisher = run("publish", &clean, &["--topic", TOPIC]);
    publisher.write("hello");
    assert_eq!(publisher.finish().status, Some(0));

    let saved =
        format!("\u{feff}# Ours\r\n\r\nCluster=66\r\n\tSHARDS = 8 # all\r\nPeer = \"{peer}\"");
    let ended = history(&file(&directory, "saved", saved), &[]);
    assert_eq!(ended.all("message", "payload"), ["hello"], "{ended:?}");
}

#[test]
fn a_bad_network_file_is_bad_usage_and_names_the_cause() {
    let directory = TempDir::new().unwrap();
    for (content, cause) in [
        (&b"cluster = 66\nshards = many\n"[..], "line 2"),
        (b"cluster = 66\nshards = 8\n", "names no node"),
        (b"\xff\xfec\0l\0", "not UTF-8"),
    ] {
        let ended = history(&file(&directory, "network", content), &[]);
        assert!(ended.status == Some(2) && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[test]
fn nodes_that_answer_with_other_ids_are_an_error_that_points_to_the_file() {
    let directory = TempDir::new().unwrap();
    let (_nodes, peers) = serve(2);
    let [(first, first_id), (second, second_id)] =
        [0, 1].map(|it| peers[it].split_once("/p2p/").unwrap());
    let swapped = format!(
        "cluster = 66\nshards = 8\npeer = {first}/p2p/{second_id}\npeer = {second}/p2p/{first_id}\n"
    );
    let stale = file(&directory, "stale", swapped);
    for (verb, more) in [("history", &[][..]), ("peers", &[]), ("subscribe", &["--relay"])] {
        let ended = run(verb, &stale, &[&["--topic", TOPIC], more].concat()).finish();
        assert_eq!(ended.status, Some(1), "{verb}: {ended:?}");
        for part in ["answer with other ids", "--network-file", first_id, second_id] {
            assert!(ended.stderr.contains(part), "{verb}, {part}: {ended:?}");
        }
    }

    // One node that is right is enough.
    let ended = history(&stale, &["--peer", &peers[0]]);
    assert_eq!(ended.status, Some(0), "{ended:?}");
}
