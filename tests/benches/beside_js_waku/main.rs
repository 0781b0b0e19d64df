//! Our client beside js-waku: a publisher and a subscriber of each, through the same three nodes at
//! the same time.
//!
//! The nodes are nwaku if `WAKUNODE2` names it, and otherwise ours. `WAKU` can name a `waku`
//! binary, which saves building one. It needs Linux, Node 22.18 or later, and `npm ci` in
//! `tests/js-waku`.

#[path = "../../src/nwaku.rs"]
#[expect(dead_code, unreachable_pub, reason = "it is public in the tests' library")]
mod nwaku;
mod pair;
mod process;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use self::nwaku::Nwaku;
use self::pair::{Figures, Pair};
use self::process::Process;

/// What the nwaku module takes from the tests' library.
mod real {
    pub(crate) const CLUSTER: u16 = 66;
    pub(crate) const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);
}

/// The nwaku module calls this when there is no nwaku to run.
fn skip(how: &str) {
    println!("The nodes are `waku serve`. For nwaku, {how}.");
}

const MESSAGES: usize = 500;
/// The time between two messages of one publisher. The two publishers take turns.
const INTERVAL: Duration = Duration::from_millis(100);
const NETWORK: [&str; 4] = ["--cluster", "66", "--shards", "8"];

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    assert!(root.join("tests/js-waku/node_modules").exists(), "run `npm ci` in tests/js-waku");
    let program = std::env::var_os("WAKU").map_or_else(|| build(&root), PathBuf::from);
    let waku = |verb: &str, peers: &[String], more: [&str; 2]| {
        let peers = peers.iter().flat_map(|peer| ["--peer", peer]);
        Process::start(Command::new(&program).arg(verb).args(NETWORK).args(peers).args(more))
    };

    // js-waku has no other transport, so both use WebSocket.
    let fleet = Nwaku::fleet::<3>();
    let mut own_nodes = Vec::new();
    let mut peers: Vec<_> = fleet.iter().flatten().map(|node| node.websocket.to_string()).collect();
    while peers.len() < 3 {
        let node = waku("serve", &peers, ["--listen", "/ip4/127.0.0.1/tcp/0/ws"]);
        let (_, address) =
            node.next("listening", "address", real::TIMEOUT).expect("a node listens");
        peers.push(address);
        own_nodes.push(node);
    }

    let js_waku = |verb: &str| {
        let arguments = [verb, &peers.join(","), NETWORK[1], NETWORK[3], "/bench/1/js/text"];
        Process::start(
            Command::new("node").arg(root.join("tests/js-waku/bench.ts")).args(arguments),
        )
    };
    let mut pairs = [
        Pair::start(|verb| waku(verb, &peers, ["--topic", "/bench/1/rs/text"])),
        Pair::start(js_waku),
    ];
    for pair in &mut pairs {
        pair.start_counting_cpu();
    }
    for _ in 0..MESSAGES {
        for pair in &mut pairs {
            pair.send();
            thread::sleep(INTERVAL / 2);
        }
    }
    let [ours, theirs] = thread::scope(|scope| {
        let threads = pairs.map(|pair| scope.spawn(|| pair.finish()));
        threads.map(|thread| thread.join().unwrap())
    });
    print(ours, theirs);
}

/// Builds the release program, and returns its path.
fn build(root: &Path) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    let status =
        cargo.args(["build", "--release", "--package", "waku-cli"]).current_dir(root).status();
    assert!(status.expect("cargo runs").success(), "the program does not build");
    // This benchmark is in `release/deps`.
    std::env::current_exe().expect("a path to this program").with_file_name("../waku")
}

fn print(ours: Figures, theirs: Figures) {
    println!("| {MESSAGES} messages | ours | js-waku | js-waku / ours |\n|---|---|---|---|");
    for ((name, ours), (_, theirs)) in ours.counts.into_iter().zip(theirs.counts) {
        println!("| {name} | {ours} | {theirs} | |");
    }
    for ((name, ours), (_, theirs)) in ours.costs.into_iter().zip(theirs.costs) {
        println!("| {name} | {ours:.2} | {theirs:.2} | {:.1} |", theirs / ours);
    }
}
