//! A running `waku`, and its lines.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use waku_tests::real::TIMEOUT;

pub(crate) const TOPIC: &str = "/toychat/2/lobby/proto";

/// A running program that prints JSON lines: `waku`, or a script of js-waku. Dropping this kills
/// it.
pub(crate) struct Waku {
    pub(crate) child: Child,
    lines: Receiver<String>,
    /// While this is set, its output is left in the pipe.
    paused: Arc<AtomicBool>,
    stderr: Option<JoinHandle<String>>,
}

/// What a program has left when it has ended.
#[derive(Debug)]
pub(crate) struct Ended {
    /// Its exit status, or `None` if a signal ended it.
    pub(crate) status: Option<i32>,
    /// The lines of output that the test had not read before.
    pub(crate) lines: Vec<Value>,
    pub(crate) stderr: String,
}

pub(crate) fn command(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_waku"));
    command.args(arguments);
    command
}

/// Starts `verb` with the flags that put it on the network of `peers`, and then the flags in
/// `more`.
pub(crate) fn client(verb: &str, peers: &[String], more: &[&str]) -> Waku {
    let peers = peers.iter().flat_map(|peer| ["--peer", peer]);
    let network = [verb, "--cluster", "66", "--shards", "8"];
    Waku::start(command(network.into_iter().chain(peers).chain(more.iter().copied())))
}

/// Writes a file into `directory`, and returns its path as an argument.
pub(crate) fn file(directory: &TempDir, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = directory.path().join(name);
    std::fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

/// Publishes `text` on [`TOPIC`], and waits until that has succeeded.
pub(crate) fn publish(peers: &[String], more: &[&str], text: &str) {
    let mut publisher = client("publish", peers, &[&["--topic", TOPIC], more].concat());
    publisher.write(text);
    let ended = publisher.finish();
    assert_eq!(ended.status, Some(0), "{ended:?}");
}

/// Starts nodes that each relay with those before, and returns them with their addresses.
pub(crate) fn serve(count: usize) -> (Vec<Waku>, Vec<String>) {
    let mut nodes = Vec::new();
    let mut addresses = Vec::new();
    for _ in 0..count {
        let node = client("serve", &addresses, &[]);
        addresses.push(node.next("listening")["address"].as_str().unwrap().to_owned());
        nodes.push(node);
    }
    (nodes, addresses)
}

impl Waku {
    pub(crate) fn start(mut command: Command) -> Self {
        let piped = Stdio::piped;
        let mut child = command.stdin(piped()).stdout(piped()).stderr(piped()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let mut stderr = child.stderr.take().unwrap();
        let (sender, lines) = mpsc::channel();
        let paused = Arc::<AtomicBool>::default();
        let is_paused = paused.clone();
        thread::spawn(move || {
            let mut line = String::new();
            // A kill can cut the last line short, and then it was not printed.
            while stdout.read_line(&mut line).is_ok() && line.ends_with('\n') {
                let _test_is_over = sender.send(std::mem::take(&mut line));
                while is_paused.load(Ordering::SeqCst) {
                    thread::sleep(Duration::from_millis(10));
                }
            }
        });
        let stderr = thread::spawn(move || {
            let mut text = String::new();
            stderr.read_to_string(&mut text).unwrap();
            text
        });
        Self { child, lines, paused, stderr: Some(stderr) }
    }

    /// Stops reading its output, as a stalled reader of a pipe would.
    pub(crate) fn pause_reading(&self) {
        self.paused.store(true, Ordering::SeqCst);
    }

    pub(crate) fn resume_reading(&self) {
        self.paused.store(false, Ordering::SeqCst);
    }

    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// The next line, or None at the end of the output.
    pub(crate) fn line(&self) -> Option<Value> {
        let line = match self.lines.recv_timeout(TIMEOUT) {
            Err(RecvTimeoutError::Timeout) => panic!("gave up waiting for a line"),
            line => line.ok()?,
        };
        let value: Value =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert!(value["event"].is_string(), "no event in {line}");
        Some(value)
    }

    /// Skips to the next line of this event.
    pub(crate) fn next(&self, event: &str) -> Value {
        let found = std::iter::from_fn(|| self.line()).find(|line| line["event"] == event);
        found.unwrap_or_else(|| panic!("it ended without a line for {event}"))
    }

    /// Closes its input, and waits for its end.
    pub(crate) fn finish(mut self) -> Ended {
        drop(self.child.stdin.take());
        let lines = std::iter::from_fn(|| self.line()).collect();
        let status = self.child.wait().unwrap().code();
        Ended { status, lines, stderr: self.stderr.take().unwrap().join().unwrap() }
    }

    pub(crate) fn kill(mut self) -> Ended {
        self.child.kill().unwrap();
        self.finish()
    }

    #[cfg(unix)]
    pub(crate) fn interrupt(&self) {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
    }
}

impl Drop for Waku {
    fn drop(&mut self) {
        let _already_gone = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Ended {
    /// The events that were printed for the line of input with this number, in order.
    pub(crate) fn steps(&self, number: u64) -> Vec<&str> {
        let of_line = self.lines.iter().filter(|line| line["line"] == number);
        of_line.map(|line| line["event"].as_str().unwrap()).collect()
    }

    /// The field `key` of every line of `event`.
    pub(crate) fn all(&self, event: &str, key: &str) -> Vec<&Value> {
        self.lines.iter().filter(|line| line["event"] == event).map(|line| &line[key]).collect()
    }
}
