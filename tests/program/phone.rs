//! `--once` and `--low-power`.

use tempfile::TempDir;

use crate::process::{TOPIC, client, publish, serve};

#[test]
fn each_run_with_once_prints_what_the_last_one_missed_and_exits() {
    let (nodes, peers) = serve(2);
    let state = TempDir::new().unwrap();
    let sync = |limit| {
        let flags = ["--topic", TOPIC, "--state", state.path().to_str().unwrap(), "--once", limit];
        client("subscribe", &peers, &flags).finish()
    };
    assert_eq!(sync("25s").status, Some(0));

    for text in ["first", "second"] {
        publish(&peers, &["--low-power"], text);
        let synced = sync("25s");
        assert_eq!(synced.all("message", "payload"), [text]);
        assert_eq!(synced.all("synced", "finished"), [true]);
        assert_eq!(synced.status, Some(0));
    }

    drop(nodes);
    let offline = sync("1s");
    assert_eq!(offline.all("synced", "finished"), [false]);
    assert_eq!(offline.status, Some(1));
}
