//! A publisher and a subscriber of one implementation, and what passes between them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::process::Process;
use crate::real::TIMEOUT;

const PAYLOAD_LEN: usize = 256;
/// A message that is still missing after this much silence is lost, and not just late.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(12);

pub(crate) struct Pair {
    publisher: Process,
    subscriber: Process,
    /// When each message was sent, by its number.
    sent: Vec<Instant>,
}

/// The rows of the table for one implementation, each with its label.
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
        Self { publisher, subscriber, sent: Vec::new() }
    }

    /// Leaves the CPU time of starting up out of the figures.
    pub(crate) fn start_counting_cpu(&mut self) {
        self.publisher.start_counting_cpu();
        self.subscriber.start_counting_cpu();
    }

    pub(crate) fn send(&mut self) {
        let line = format!("{:0PAYLOAD_LEN$}", self.sent.len());
        self.sent.push(Instant::now());
        self.publisher.write(&line);
    }

    /// Reads all that the subscriber has printed, and works out the figures.
    pub(crate) fn finish(self) -> Figures {
        let mut latencies = BTreeMap::new();
        let mut arrivals = 0;
        while let Some((at, payload)) = self.subscriber.next("message", "payload", SILENCE_TIMEOUT)
        {
            let Ok(number) = payload.parse::<usize>() else { continue };
            latencies.entry(number).or_insert(at - self.sent[number]);
            arrivals += 1;
        }
        let mut latencies: Vec<_> = latencies.into_values().collect();
        latencies.sort_unstable();

        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        let latency = |percent| latencies.get(latencies.len() * percent / 100).copied();
        let count = self.sent.len() as f64;
        Figures {
            counts: [
                ("Lost", self.sent.len() - latencies.len()),
                ("Duplicates", arrivals - latencies.len()),
            ],
            costs: [
                ("Latency, p50, ms", latency(50).map_or(f64::NAN, millis)),
                ("Latency, p99, ms", latency(99).map_or(f64::NAN, millis)),
                ("Publisher's CPU per message, ms", millis(self.publisher.cpu()) / count),
                ("Subscriber's CPU per message, ms", millis(self.subscriber.cpu()) / count),
                ("Publisher's peak memory, MiB", self.publisher.peak_mebibytes()),
                ("Subscriber's peak memory, MiB", self.subscriber.peak_mebibytes()),
            ],
        }
    }
}
