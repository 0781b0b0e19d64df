//! `--state` under SIGKILL.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{TOPIC, client, serve};

const ROUNDS: usize = 50;

/// Each round kills both programs: as they start, while they recover, or in full flow.
#[test]
fn no_durable_send_and_no_received_message_is_lost_to_sigkill() {
    let (_nodes, peers) = serve(2);
    let outbox = TempDir::new().unwrap();
    let position = TempDir::new().unwrap();
    let start = |verb, state: &TempDir| {
        client(verb, &peers, &["--topic", TOPIC, "--state", state.path().to_str().unwrap()])
    };
    let payload_of = |line: &Value| line.as_str().unwrap().to_owned();
    let mut random = fastrand::Rng::with_seed(4);
    let mut durable = BTreeSet::new();
    let mut printed = BTreeSet::new();

    let first = start("subscribe", &position);
    first.next("subscribed");
    first.kill();

    for round in 0..ROUNDS {
        let mut publisher = start("publish", &outbox);
        let subscriber = start("subscribe", &position);
        let name = |line: &Value| format!("{round}.{line}");
        publisher.write(format!("{round}.1\n"));
        // Three rounds in four wait for a durable send, so that they have something to lose however
        // slow the machine is.
        if round % 4 != 0 {
            durable.insert(name(&publisher.next("durable")["line"]));
        }
        let kill_subscriber_after = Duration::from_micros(random.u64(..120_000));
        let subscriber = thread::spawn(move || {
            thread::sleep(kill_subscriber_after);
            subscriber.kill()
        });
        for line in 2..random.u32(2..40) {
            publisher.write(format!("{round}.{line}\n"));
            thread::sleep(Duration::from_micros(random.u64(..4000)));
        }
        let published = publisher.kill();
        let received = subscriber.join().unwrap();
        assert_eq!(published.status, None, "{published:?} {received:?}");
        assert_eq!(received.status, None, "{published:?} {received:?}");
        assert!(received.all("gap", "reason").is_empty(), "{received:?}");
        durable.extend(published.all("durable", "line").into_iter().map(name));
        printed.extend(received.all("message", "payload").into_iter().map(payload_of));
    }

    let drained = start("publish", &outbox).finish();
    assert_eq!(drained.status, Some(0), "{drained:?}");
    let history = client("history", &peers, &["--topic", TOPIC]).finish();
    let stored: BTreeSet<_> =
        history.all("message", "payload").into_iter().map(payload_of).collect();

    // A Store holds what was sent, durable or not, and the subscriber must print all of that too.
    let subscriber = start("subscribe", &position);
    while !(durable.is_subset(&printed) && stored.is_subset(&printed)) {
        printed.insert(payload_of(&subscriber.next("message")["payload"]));
    }
    println!("{} durable, {} stored, {} printed", durable.len(), stored.len(), printed.len());
}
