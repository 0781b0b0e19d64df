//! Stock js-waku and our client, talking through `waku serve`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::process::{Waku, client};

const TO_JS: &str = "/interop/1/to-js/text";
const FROM_JS: &str = "/interop/1/from-js/text";
/// More than the 100 push streams that js-waku allows, and never closes.
const TO_JS_COUNT: usize = 150;
const FROM_JS_COUNT: usize = 20;

/// A command for one of the programs in `tests/js-waku`, if their packages are installed.
pub(crate) fn script(name: &str) -> Option<Command> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/js-waku");
    if !directory.join("node_modules").exists() {
        waku_tests::skip("with Node 22.18 or later, run `npm ci` in tests/js-waku");
        return None;
    }
    let mut command = Command::new("node");
    command.arg(directory.join(name));
    Some(command)
}

/// A node that js-waku can reach, and its address.
pub(crate) fn websocket_node() -> (Waku, [String; 1]) {
    let node = client("serve", &[], &["--listen", "/ip4/127.0.0.1/tcp/0/ws"]);
    let address = node.next("listening")["address"].as_str().unwrap().to_owned();
    (node, [address])
}

fn numbered(prefix: &str, count: usize) -> BTreeSet<String> {
    (0..count).map(|number| format!("{prefix} {number} ✓")).collect()
}

fn write_lines(process: &mut Waku, lines: &BTreeSet<String>) {
    for line in lines {
        process.write(format!("{line}\n"));
    }
}

fn payloads(process: &Waku, count: usize) -> BTreeSet<String> {
    (0..count).map(|_| process.next("message")["payload"].as_str().unwrap().into()).collect()
}

#[test]
fn js_waku_and_our_client_hear_each_other() {
    let Some(mut command) = script("peer.ts") else { return };
    let (_node, peers) = websocket_node();
    command.args([&peers[0], "66", "8", FROM_JS, TO_JS]);
    let mut js = Waku::start(command);
    let subscriber = client("subscribe", &peers, &["--topic", FROM_JS]);
    js.next("subscribed");
    subscriber.next("subscribed");

    let from_js = numbered("js", FROM_JS_COUNT);
    write_lines(&mut js, &from_js);
    assert_eq!(payloads(&subscriber, FROM_JS_COUNT), from_js);

    let to_js = numbered("rust", TO_JS_COUNT);
    let mut publisher = client("publish", &peers, &["--topic", TO_JS]);
    write_lines(&mut publisher, &to_js);
    assert_eq!(publisher.finish().status, Some(0));
    assert_eq!(payloads(&js, TO_JS_COUNT), to_js);

    let ended = js.finish();
    assert_eq!(ended.status, Some(0), "{ended:?}");
    let stored = ended.all("stored", "payload").into_iter().map(|it| it.as_str().unwrap().into());
    assert_eq!(stored.collect::<BTreeSet<String>>(), to_js);
}
