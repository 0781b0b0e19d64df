//! A program that prints JSON lines, and what Linux says that it has cost.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use serde_json::Value;

/// Dropping it kills it.
pub(crate) struct Process {
    child: Child,
    /// Each with when it was read.
    lines: Receiver<(Instant, String)>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        thread::spawn(move || {
            stdout.map(|line| (Instant::now(), line)).try_for_each(|it| sender.send(it))
        });
        Self { child, lines }
    }

    pub(crate) fn write(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// One field of the next line of an event, unless the output pauses for `patience` first.
    pub(crate) fn next(
        &self,
        event: &str,
        key: &str,
        patience: Duration,
    ) -> Option<(Instant, String)> {
        iter::from_fn(|| self.lines.recv_timeout(patience).ok()).find_map(|(at, line)| {
            let line =
                serde_json::from_str::<Value>(&line).ok().filter(|it| it["event"] == event)?;
            Some((at, line[key].as_str()?.to_owned()))
        })
    }

    /// User and system time of its living threads. The process's own total is in ticks of 10 ms.
    pub(crate) fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let stats =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Duration::from_nanos(stats.map(|stat| first_number(&stat)).sum())
    }

    pub(crate) fn peak_mebibytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        first_number(status.split_once("VmHWM:").expect("it is still running").1) as f64 / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _already_gone = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn first_number(text: &str) -> u64 {
    text.split_whitespace().next().and_then(|word| word.parse().ok()).expect("a number")
}
