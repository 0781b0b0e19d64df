//! A participant who sends endless unmet dependencies cannot grow another's heap past its caps.
//!
//! The allocator counts for the whole process, so this is the only test in it.

use std::time::Duration;

use peak_alloc::PeakAlloc;
use waku_machine::channel::{Arrival, Channel, Config, Item};
use waku_machine::proto::Timestamp;
use waku_machine::proto::sds::{Entry, Message};
use waku_machine::{Instant, Now};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const MESSAGES: usize = 256;
const BYTES: usize = 512 << 10;
/// The bytes that docs/channels.md allows for each id that the log or a search may hold.
const PER_ID: usize = 2048;
/// The bytes that it allows for the latest receipts, whatever the settings.
const RECEIPTS: usize = 4 << 20;

/// What each message of a flood is like.
#[derive(Clone, Copy, Debug)]
struct Shape {
    id_len: usize,
    content_len: usize,
    history_len: usize,
    /// Whether each message is the one that the previous message depends on.
    is_chain: bool,
}

fn message(shape: Shape, number: usize) -> Message {
    let id = |number: usize| format!("{number:0len$x}", len = shape.id_len);
    let mut message =
        Message::new("c".parse().unwrap(), id(0).parse().unwrap(), id(number).parse().unwrap());
    let first = if shape.is_chain { number + 1 } else { (number + 1) << 20 };
    for absent in first..first + shape.history_len {
        let mut entry = Entry::new(id(absent).parse().unwrap());
        entry.hint = id(0).into();
        entry.sender = id(absent).parse().ok();
        message.history.push(entry);
    }
    message.clock = Some(u64::MAX - number as u64);
    message.content = vec![0; shape.content_len].into();
    message
}

/// The state of a channel after a flood.
struct Aftermath {
    /// The most heap that the channel held between calls.
    peak: usize,
    /// Whether an honest message is still delivered.
    is_working: bool,
}

fn flood(shape: Shape, is_read: bool) -> Aftermath {
    let before = HEAP.current_usage();
    let mut now = Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000));
    let config = Config::new("t".parse().unwrap(), "c".parse().unwrap())
        .inbox_capacity(MESSAGES, BYTES)
        .backlog_capacity(MESSAGES, BYTES)
        .log_capacity(MESSAGES, BYTES);
    let mut channel = Channel::new(config.clone(), 1, now).unwrap();
    let mut peak = 0;
    for number in 0..(8_000 / shape.history_len).max(60) {
        now = now + Duration::from_millis(10);
        channel.handle(now, Arrival::new(message(shape, number).to_bytes()));
        channel.handle_timeout(now);
        while is_read && channel.poll_received().is_some() {}
        peak = peak.max(HEAP.current_usage().saturating_sub(before));
    }
    while channel.poll_received().is_some() {}

    let mut honest = Channel::new(config, 2, now).unwrap();
    let later = now + Duration::from_secs(1);
    honest.send(later, "honest").unwrap();
    channel.handle(later, Arrival::new(honest.poll_transmit(later).unwrap().plaintext().clone()));
    let is_working =
        matches!(channel.poll_received(), Some(Item::Message(it)) if it.content() == "honest");
    Aftermath { peak, is_working }
}

#[test]
fn flood_of_unmet_dependencies_stays_within_the_caps() {
    let cap = 3 * BYTES + 2 * MESSAGES * PER_ID + RECEIPTS;
    for (id_len, content_len, history_len) in
        [(256, 1, 1), (64, 50_000, 40), (8, 1, 1024), (256, 1, 190), (256, 0, 190)]
    {
        for (is_chain, is_read) in [(false, true), (true, true), (false, false)] {
            let shape = Shape { id_len, content_len, history_len, is_chain };
            let Aftermath { peak, is_working } = flood(shape, is_read);
            println!("{shape:?}, read: {is_read}: {peak} of {cap} bytes");
            assert!(peak < cap && is_working, "{shape:?}");
        }
    }
}
