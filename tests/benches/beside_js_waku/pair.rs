//! A publisher and a subscriber of one implementation, and what passes between them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::process::Process;
use crate::real::TIMEOUT;

const PAYLOAD_LEN: usize = 256;
/// A message that is still missing after this much silence is lost, and not just late.
const QUIET: Duration = Duration::from_secs(12);

pub(crate) struct Pair {
    /// The publisher, then the subscriber.
    processes: [Process; 2],
    cpu_at_start: [Duration; 2],
    sent: Vec<Instant>,
}

pub(crate) struct Figures {
    pub(crate) counts: [(&'static str, usize); 2],
    pub(crate) costs: [(&'static str, f64); 6],
}

impl Pair {
    /// Starts a process for each verb, and waits until a message gets through.
    pub(crate) fn start(start: impl Fn(&str) -> Process) -> Self {
        let [mut publisher, subscriber] = ["publish", "subscribe"].map(start);
        let is_through = (0..TIMEOUT.as_secs()).any(|attempt| {
            publisher.write(&format!("warm-up {attempt}"));
            subscriber.next("message", "payload", Duration::from_secs(1)).is_some()
        });
        assert!(is_through, "no message got through");
        Self {
            processes: [publisher, subscriber],
            cpu_at_start: Default::default(),
            sent: Vec::new(),
        }
    }

    /// Starting up is not counted.
    pub(crate) fn begin(&mut self) {
        self.cpu_at_start = self.processes.each_ref().map(Process::cpu);
    }

    pub(crate) fn send(&mut self) {
        let line = format!("{:0PAYLOAD_LEN$}", self.sent.len());
        self.sent.push(Instant::now());
        self.processes[0].write(&line);
    }

    pub(crate) fn finish(self) -> Figures {
        let (mut latencies, mut arrivals) = (BTreeMap::new(), 0);
        while let Some((at, payload)) = self.processes[1].next("message", "payload", QUIET) {
            let Ok(number) = payload.parse::<usize>() else { continue };
            latencies.entry(number).or_insert(at - self.sent[number]);
            arrivals += 1;
        }
        let mut latencies: Vec<_> = latencies.into_values().collect();
        latencies.sort_unstable();

        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        let latency = |percent| latencies.get(latencies.len() * percent / 100).copied();
        let cpu = |side: usize| self.processes[side].cpu().saturating_sub(self.cpu_at_start[side]);
        let count = self.sent.len() as f64;
        Figures {
            counts: [
                ("Lost", self.sent.len() - latencies.len()),
                ("Duplicates", arrivals - latencies.len()),
            ],
            costs: [
                ("Latency, p50, ms", latency(50).map_or(f64::NAN, millis)),
                ("Latency, p99, ms", latency(99).map_or(f64::NAN, millis)),
                ("Publisher's CPU per message, ms", millis(cpu(0)) / count),
                ("Subscriber's CPU per message, ms", millis(cpu(1)) / count),
                ("Publisher's peak memory, MiB", self.processes[0].peak_mebibytes()),
                ("Subscriber's peak memory, MiB", self.processes[1].peak_mebibytes()),
            ],
        }
    }
}
