//! Costs as ratios. The two sides of a ratio take turns in one process, so the computer's speed
//! cancels out.

use std::hint::black_box;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use waku_machine::Item;
use waku_machine::proto::Bytes;

use crate::harness::{Harness, Size};

/// How many times each side is timed. It is odd, so that there is one median.
const TURNS: usize = 41;
const KIB: usize = 1024;

pub(crate) fn print() {
    print_times();
    print_allocations();
    print_idle_growth();
}

fn print_times() {
    println!(
        "{:<52} {:>10} {:>10} {:>6}",
        "per message, median of turns", "ns", "against", "ratio"
    );
    for (len, count) in [(KIB, 200), (100 * KIB, 4)] {
        let payload = Bytes::from(vec![7; len]);
        let mut ours = Harness::new(Size::CHAT);
        let mut other = Harness::new(Size::CHAT);
        let hash = |frame: Bytes| _ = black_box(Sha256::digest(frame));
        compare(
            &format!("receive {} KiB, against SHA-256 of the frame", len / KIB),
            || receive(&mut ours, count, &payload),
            || time_each(other.pushes(count, &payload), hash),
        );
    }

    let payload = Bytes::from(vec![7; KIB]);
    let mut large = Harness::new(Size::LARGE);
    let mut tenth = Harness::new(Size::TENTH);
    compare(
        "receive 1 KiB with large tables, against a tenth",
        || receive(&mut large, 2000, &payload),
        || receive(&mut tenth, 2000, &payload),
    );
    let send = |harness: &mut Harness| {
        const COUNT: u32 = 2000;
        let start = Instant::now();
        harness.send(COUNT as usize, &payload);
        start.elapsed() / COUNT
    };
    compare(
        "send 1 KiB with large tables, against a tenth",
        || send(&mut large),
        || send(&mut tenth),
    );
}

fn print_allocations() {
    println!("\n{:<52} {:>10} {:>10}", "per message", "allocations", "bytes");
    for len in [KIB, 100 * KIB] {
        const COUNT: usize = 100;
        let mut harness = Harness::new(Size::CHAT);
        let payload = Bytes::from(vec![7; len]);
        let frames = harness.pushes(COUNT, &payload);
        let receiving = allocation_counter::measure(|| {
            for frame in frames {
                let Some(Item::Message(message)) = harness.receive(frame.clone()) else { panic!() };
                assert!(
                    frame.as_ptr_range().contains(&message.payload().as_ptr()),
                    "it was copied"
                );
            }
        });
        let sending = allocation_counter::measure(|| harness.send(COUNT, &payload));
        for (name, total) in [("receive", receiving), ("send to two peers and confirm", sending)] {
            let [count, bytes] =
                [total.count_total, total.bytes_total].map(|n| n as f64 / COUNT as f64);
            println!("{:<52} {count:>11.1} {bytes:>10.0}", format!("{name}, {} KiB", len / KIB));
        }
    }
}

fn print_idle_growth() {
    let mut harness = Harness::new(Size::CHAT);
    let day = Duration::from_secs(24 * 3600);
    // By then it has forgotten the messages that it was filled with.
    harness.idle(2 * day);
    let growth = allocation_counter::measure(|| harness.idle(7 * day)).bytes_current;
    println!("\nheap growth of an idle subscriber over a week: {growth} bytes\n");
}

fn receive(harness: &mut Harness, count: usize, payload: &Bytes) -> Duration {
    time_each(harness.pushes(count, payload), |frame| assert!(harness.receive(frame).is_some()))
}

/// The mean time of `work` for one frame. The frames stay alive, as they would in a socket's
/// buffer, so that freeing them is not timed.
fn time_each(frames: Vec<Bytes>, mut work: impl FnMut(Bytes)) -> Duration {
    let handles = frames.clone();
    let start = Instant::now();
    for frame in handles {
        work(frame);
    }
    start.elapsed() / frames.len() as u32
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

/// Prints one row: the median times of `ours` and of `other`, which take turns, and their ratio.
fn compare(name: &str, mut ours: impl FnMut() -> Duration, mut other: impl FnMut() -> Duration) {
    let (ours, other): (Vec<_>, Vec<_>) = (0..TURNS).map(|_| (ours(), other())).unzip();
    let ours = median(ours);
    let other = median(other);
    let ratio = ours.div_duration_f64(other);
    println!("{name:<52} {:>10} {:>10} {ratio:>6.2}", ours.as_nanos(), other.as_nanos());
}
