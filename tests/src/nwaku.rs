//! Real nwaku nodes on loopback, when `WAKUNODE2` names the program.
//!
//! A benchmark includes this file too, so it uses no adapter.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use waku_machine::proto::PeerAddress;

use crate::real::{CLUSTER, TIMEOUT};

/// Why a test that needs nwaku is skipped.
pub(crate) const NO_BINARY: &str = "set WAKUNODE2 to the path of an nwaku binary";

const SHARDS: usize = 8;
/// The peer ids of the secret keys whose bytes are all 1, all 2 and all 3.
const IDS: [&str; 3] = [
    "16Uiu2HAmEWQnHq2jLKJypwVnVoQeFCULuyop6atvq2eWjYSUjzNi",
    "16Uiu2HAkzdQ5Y9SYT91K1ue5SxXwgmajXntfScGnLYeip5hHyWmT",
    "16Uiu2HAm12A2heuphsgWqFjE3jcHVXNBfte9HU1fuQYRSKh6JSpN",
];

/// A node that serves everything on the 8 shards of [`CLUSTER`]. Dropping it kills it.
pub struct Nwaku {
    process: Child,
    directory: TempDir,
    rest_port: u16,
    /// Its TCP address.
    pub tcp: PeerAddress,
    /// Its WebSocket address.
    pub websocket: PeerAddress,
}

impl Nwaku {
    /// Up to three nodes that all relay with each other. Without `WAKUNODE2`, reports a skip.
    pub fn fleet<const N: usize>() -> Option<[Self; N]> {
        Self::fleet_with(&[])
    }

    /// As [`Self::fleet`], with further flags.
    pub fn fleet_with<const N: usize>(flags: &[String]) -> Option<[Self; N]> {
        let Some(program) = std::env::var_os("WAKUNODE2").map(PathBuf::from) else {
            crate::skip(NO_BINARY);
            return None;
        };
        let nodes: [Self; N] =
            std::array::from_fn(|index| Self::start(&program, index as u8 + 1, flags));
        for (index, node) in nodes.iter().enumerate() {
            for other in &nodes[..index] {
                node.request("POST", "/admin/v1/peers", &format!(r#"["{}"]"#, other.tcp));
                node.wait_for_relay_peer(&other.tcp);
                other.wait_for_relay_peer(&node.tcp);
            }
        }
        Some(nodes)
    }

    /// Its node record, as `enr:` text.
    pub fn record(&self) -> String {
        let info = self.request("GET", "/debug/v1/info", "").unwrap();
        info.split('"').find(|word| word.starts_with("enr:")).expect(&info).into()
    }

    /// Waits until it knows that `peer` relays every shard.
    pub fn wait_for_relay_peer(&self, peer: &PeerAddress) {
        let id = peer.peer().to_string();
        let relays = || self.request("GET", "/admin/v1/peers/relay", "");
        self.wait("its relay peer", || {
            relays().is_some_and(|list| list.matches(&id).count() >= SHARDS)
        });
    }

    /// Starts node `number`, which is from 1 to 3, and waits until it answers.
    fn start(program: &Path, number: u8, flags: &[String]) -> Self {
        let directory = TempDir::new().unwrap();
        let log = File::create(directory.path().join("log")).unwrap();
        let free = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [tcp, websocket, rest_port] = free.map(|port| port.local_addr().unwrap().port());
        let secret = [number; 32];
        let process = Command::new(program)
            .arg(format!("--nodekey={}", hex::encode(secret)))
            .arg(format!("--cluster-id={CLUSTER}"))
            .arg(format!("--num-shards-in-network={SHARDS}"))
            .args((0..SHARDS).map(|shard| format!("--shard={shard}")))
            .args(["--listen-address=127.0.0.1", &format!("--tcp-port={tcp}")])
            .args(["--websocket-support=true", &format!("--websocket-port={websocket}")])
            .args(["--relay=true", "--filter=true", "--lightpush=true", "--store=true"])
            .arg("--store-message-db-url=sqlite://store.sqlite3")
            .args(["--rest=true", "--rest-admin=true", "--rest-address=127.0.0.1"])
            .args([&format!("--rest-port={rest_port}"), "--ip-colocation-limit=0"])
            // Nothing may look beyond loopback.
            .args(["--nat=extip:127.0.0.1", "--dns-addrs-name-server=127.0.0.1"])
            .args(["--dns-discovery=false", "--discv5-discovery=false", "--rendezvous=false"])
            .args(["--rln-relay=false", "--log-level=INFO"])
            .args(flags)
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run WAKUNODE2={program:?}: {error}"));
        let id = IDS[usize::from(number) - 1];
        let node = Self {
            process,
            directory,
            rest_port,
            tcp: format!("/ip4/127.0.0.1/tcp/{tcp}/p2p/{id}").parse().unwrap(),
            websocket: format!("/ip4/127.0.0.1/tcp/{websocket}/ws/p2p/{id}").parse().unwrap(),
        };
        let info = || node.request("GET", "/debug/v1/info", "");
        node.wait("its start", || info().is_some_and(|info| info.contains(id)));
        node
    }

    /// Waits until `condition` holds, or fails the test with the node's log.
    fn wait(&self, what: &str, condition: impl Fn() -> bool) {
        let start = Instant::now();
        while !condition() {
            let log = || fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
            assert!(start.elapsed() < TIMEOUT, "nwaku did not get to {what}:\n{}", log());
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Calls its REST API, and returns the whole HTTP response if there is one.
    fn request(&self, method: &str, path: &str, body: &str) -> Option<String> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.rest_port)).ok()?;
        socket.set_read_timeout(Some(TIMEOUT)).ok()?;
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        socket.write_all(request.as_bytes()).ok()?;
        let mut response = String::new();
        socket.read_to_string(&mut response).ok()?;
        Some(response)
    }
}

impl Drop for Nwaku {
    fn drop(&mut self) {
        let _already_gone = self.process.kill().and_then(|()| self.process.wait());
    }
}
