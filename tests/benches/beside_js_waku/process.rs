//! A program that prints JSON lines, and what Linux says that it has cost.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use serde_json::Value;

/// A running program. Dropping this kills it.
pub(crate) struct Process {
    child: Child,
    /// Its lines of output, each with the time at which it was read.
    lines: Receiver<(Instant, String)>,
    /// The CPU time that [`Self::cpu`] leaves out.
    cpu_at_start: Duration,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        thread::spawn(move || {
            for line in stdout {
                if sender.send((Instant::now(), line)).is_err() {
                    break;
                }
            }
        });
        Self { child, lines, cpu_at_start: Duration::ZERO }
    }

    pub(crate) fn write(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Skips to the next line of `event`, and returns when it was read and its field `key`. Returns
    /// `None` if the output pauses for `timeout` first.
    pub(crate) fn next(
        &self,
        event: &str,
        key: &str,
        timeout: Duration,
    ) -> Option<(Instant, String)> {
        iter::from_fn(|| self.lines.recv_timeout(timeout).ok()).find_map(|(at, line)| {
            let line =
                serde_json::from_str::<Value>(&line).ok().filter(|it| it["event"] == event)?;
            Some((at, line[key].as_str()?.to_owned()))
        })
    }

    pub(crate) fn start_counting_cpu(&mut self) {
        self.cpu_at_start = self.total_cpu();
    }

    /// Its CPU time since [`Self::start_counting_cpu`].
    pub(crate) fn cpu(&self) -> Duration {
        self.total_cpu().saturating_sub(self.cpu_at_start)
    }

    /// The user and system time of its living threads. The threads are added up because Linux gives
    /// the total of a process only in ticks of 10 ms.
    fn total_cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let stats =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Duration::from_nanos(stats.map(|stat| first_number(&stat)).sum())
    }

    pub(crate) fn peak_mebibytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let (_, kibibytes) = status.split_once("VmHWM:").expect("it is still running");
        first_number(kibibytes) as f64 / 1024.0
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
