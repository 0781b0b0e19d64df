//! Rotating recordings, and their replay.

use std::fs;

use tempfile::TempDir;

use crate::process::{Ended, TOPIC, Waku, client, command, file, publish, serve};

fn replay(path: &str) -> Ended {
    Waku::start(command(["replay", path])).finish()
}

#[test]
fn each_file_that_a_killed_subscriber_leaves_replays_alone() {
    let (_nodes, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let path = directory.path().to_str().unwrap();
    let flags = ["--topic", TOPIC, "--record-dir", path, "--record-limit", "128KiB"];
    let subscriber = client("subscribe", &peers, &flags);
    subscriber.next("subscribed");
    let mut publisher = client("publish", &peers, &["--topic", TOPIC]);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let line: String = (0..3000).map(|_| rng.alphanumeric()).collect();
        publisher.write(line + "\n");
        subscriber.next("message");
    }
    subscriber.kill();

    let mut files: Vec<_> = fs::read_dir(path).unwrap().map(|it| it.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "rec"));
    files.sort();
    let total: u64 = files.iter().map(|file| fs::metadata(file).unwrap().len()).sum();
    assert!(files.len() > 2 && total <= 128 << 10, "{total} bytes in {files:?}");
    // The kill may have come before the last file had its snapshot.
    files.pop();
    for file in files {
        let ended = replay(file.to_str().unwrap());
        assert_eq!(ended.status, Some(0), "{ended:?}");
        assert!(ended.all("summary", "events")[0].as_u64() > Some(0), "{ended:?}");
    }
    assert!(replay(path).stderr.contains("it is a directory"));
}

#[test]
fn bad_limits_and_directories_are_refused_with_their_cause() {
    let (_nodes, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let path = directory.path().to_str().unwrap();
    let plain_file = file(&directory, "file", "");
    for (flags, status, cause) in [
        (&["--record-dir", path, "--record-limit", "100"][..], 2, "at least 64 KiB"),
        (&["--record-dir", path, "--record-limit", "lots"], 2, "64MiB"),
        (&["--record-limit", "1MB"], 2, "--record-dir"),
        (&["--record-limit", "1MB", "--record", &plain_file], 2, "cannot be used with"),
        (&["--record-dir", &plain_file], 1, "not a directory"),
    ] {
        let ended = client("publish", &peers, &[&["--topic", TOPIC], flags].concat()).finish();
        assert!(ended.status == Some(status) && ended.stderr.contains(cause), "{ended:?}");
    }
}

#[test]
fn corrupt_recording_is_refused_with_its_cause() {
    let (_nodes, peers) = serve(1);
    let directory = TempDir::new().unwrap();
    let path = file(&directory, "run.rec", "");
    publish(&peers, &["--record", &path], "hello");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();

    let ended = replay(&path);
    assert!(ended.status == Some(1) && ended.stderr.contains("checksum"), "{ended:?}");
}
