//! What the client machine costs: a table of ratios and allocations, then criterion's timings.

mod harness;
mod ratios;

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::Criterion;
use waku_machine::proto::filter::Push;
use waku_machine::proto::{Bytes, Wire};

use crate::harness::{Harness, Size, unframe};

/// How many messages are prepared at once, outside the timing.
const BATCH: usize = 100;

fn codec(criterion: &mut Criterion, size: &str, payload: &Bytes) {
    let frame = unframe(Harness::new(Size::CHAT).pushes(1, payload).remove(0));
    let push = Push::decode(frame.clone()).unwrap();
    let topic = push.pubsub_topic.clone().unwrap();
    criterion
        .bench_function(&format!("encode/{size}"), |b| b.iter(|| push.to_frame()))
        .bench_function(&format!("decode/{size}"), |b| b.iter(|| Push::decode(frame.clone())))
        .bench_function(&format!("hash/{size}"), |b| b.iter(|| push.message.hash(&topic)));
}

fn machine(criterion: &mut Criterion, size: &str, payload: &Bytes) {
    let mut harness = Harness::new(Size::CHAT);
    criterion.bench_function(&format!("receive/{size}"), |bencher| {
        bencher.iter_custom(|iterations| {
            in_batches(iterations, |count| {
                let frames = harness.pushes(count, payload);
                let start = Instant::now();
                for frame in &frames {
                    black_box(harness.receive(frame.clone()));
                }
                start.elapsed()
            })
        });
    });
    let frame = harness.pushes(1, payload).remove(0);
    harness.receive(frame.clone());
    criterion.bench_function(&format!("dedup/{size}"), |bencher| {
        bencher.iter(|| assert!(harness.receive(frame.clone()).is_none()));
    });
    criterion.bench_function(&format!("send/{size}"), |bencher| {
        bencher.iter_custom(|iterations| {
            in_batches(iterations, |count| {
                let start = Instant::now();
                harness.send(count, payload);
                start.elapsed()
            })
        });
    });
}

/// Adds up the times that `batch` returns, for `iterations` messages in batches of [`BATCH`].
fn in_batches(iterations: u64, mut batch: impl FnMut(usize) -> Duration) -> Duration {
    let total = iterations as usize;
    (0..total).step_by(BATCH).map(|done| batch(BATCH.min(total - done))).sum()
}

fn main() {
    // A filter on the command line is for criterion, and "ratios" matches nothing there.
    if std::env::args().skip(1).all(|argument| argument.starts_with('-') || argument == "ratios") {
        ratios::print();
    }
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .configure_from_args();
    for (size, len) in [("1 KiB", 1 << 10), ("100 KiB", 100 << 10)] {
        let payload = Bytes::from(vec![7; len]);
        codec(&mut criterion, size, &payload);
        machine(&mut criterion, size, &payload);
    }
    criterion.final_summary();
}
