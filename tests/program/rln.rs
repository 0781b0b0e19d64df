//! Sending as an RLN member, with a stand-in for the chain.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;
use waku_tests::chain::{Chain, KEYSTORE, LIMIT, PASSWORD};
use waku_tests::real::soon;

use crate::process::{Ended, TOPIC, Waku, client, command, file, serve};

/// A member's files, and its chain.
struct Setup {
    chain: Chain,
    directory: TempDir,
}

impl Setup {
    fn new() -> Self {
        Self { chain: Chain::start(None), directory: TempDir::new().unwrap() }
    }

    /// The flags for the member, whose password's file holds `password`.
    fn flags(&self, password: &str) -> Vec<String> {
        let values = [
            ("--rln-keystore", file(&self.directory, "keystore.json", KEYSTORE)),
            ("--rln-password-file", file(&self.directory, "password", password)),
            ("--rln-rpc", self.chain.url()),
            ("--rln-dir", self.directory.path().join("rln").to_str().unwrap().into()),
            ("--rln-epoch", "24h".into()),
        ];
        values.into_iter().flat_map(|(flag, value)| [flag.into(), value]).collect()
    }

    fn membership(&self, password: &str) -> Ended {
        Waku::start(command(["membership".into()].into_iter().chain(self.flags(password)))).finish()
    }

    fn publisher(&self, peers: &[String], more: &[&str]) -> Waku {
        let flags = self.flags(PASSWORD);
        let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
        client("publish", peers, &[&["--topic", TOPIC], &flags[..], more].concat())
    }
}

#[test]
fn membership_is_shown_however_the_passwords_file_was_saved() {
    let setup = Setup::new();
    for saved in [PASSWORD.into(), format!("{PASSWORD}\n"), format!("\u{feff}{PASSWORD}\r\n")] {
        let ended = setup.membership(&saved);

        assert_eq!(ended.all("membership", "left"), [&Value::from(LIMIT)], "{ended:?}");
        assert_eq!(ended.all("membership", "expires"), ["2100-01-01T00:00:00Z"]);
    }
}

#[test]
fn wrong_password_is_bad_usage_and_an_expired_member_is_a_failure() {
    let setup = Setup::new();
    let ended = setup.membership("hush");
    assert_eq!(ended.status, Some(2));
    assert!(ended.stderr.contains("password") && !ended.stderr.contains("hush"), "{ended:?}");
    assert!(setup.membership("hush \n").stderr.contains("a space at one end"));

    setup.chain.state().is_expired = true;
    let ended = setup.membership(PASSWORD);
    assert_eq!(ended.status, Some(1));
    assert!(ended.stderr.contains("expired"), "{ended:?}");
}

#[test]
fn publisher_spends_the_quota_and_keeps_a_second_one_out() {
    let (setup, (_node, peers)) = (Setup::new(), serve(1));
    let mut publisher = setup.publisher(&peers, &["--rln-assume-unused"]);
    publisher.write("hello\n");
    publisher.next("sent");

    let second = setup.publisher(&peers, &[]).finish();
    assert!(second.status == Some(1) && second.stderr.contains("another process"), "{second:?}");
    let shown = &setup.membership(PASSWORD).lines[0];
    let has_day_just_begun = shown["renewed_in_s"].as_u64() > Some(23 * 3600);
    assert!(shown["left"].as_u64() < Some(LIMIT.into()) || has_day_just_begun, "{shown}");

    let ended = publisher.finish();
    assert!(ended.status == Some(0) && ended.stderr.contains("without storage"), "{ended:?}");
}

#[test]
fn publisher_without_a_record_says_that_it_waits_for_a_fresh_epoch() {
    let (setup, (_node, peers)) = (Setup::new(), serve(1));

    let mut publisher =
        command(["publish", "--cluster", "66", "--topic", TOPIC, "--peer", &peers[0]]);
    publisher.args(setup.flags(PASSWORD)).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = publisher.spawn().unwrap();

    // It prints nothing else while it waits, so its warnings are read as they come.
    let lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let warning = smol::unblock(|| lines.map_while(Result::ok).find(|it| it.contains("no record")));
    let warning = smol::block_on(soon("the warning", warning)).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();

    assert!(warning.contains("--rln-assume-unused"), "{warning}");
}
