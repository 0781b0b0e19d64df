//! What it costs a client to recover 10,000 and 100,000 messages from three Stores.
//!
//! The client is recorded in the simulator, and then replayed alone, so that neither the nodes' time
//! nor their memory is counted. The time and memory for reading the recording are counted.

use std::time::{Duration, Instant};

use peak_alloc::PeakAlloc;
use waku_sim::machine::proto::WakuMessage;
use waku_sim::machine::record::Recording;
use waku_sim::{ALICE, CHAT, ClientSpec, Fault, World, millis, secs, seed, topic};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const PAYLOAD_LEN: usize = 256;

/// The fastest of this many replays counts, since other work on the machine only ever adds time.
const REPLAYS: usize = 5;

/// What the simulator has seen of one recovery.
struct Simulation {
    /// The simulated time from the first recovered message to the last.
    duration: Duration,
    /// The largest size of the client's dedup table.
    most_hashes: u64,
    store_requests: u64,
    recording: Recording,
}

struct Cost {
    simulated: Duration,
    cpu: Duration,
}

fn main() {
    println!("messages  simulated  client CPU  peak heap  most hashes  Store requests");
    let few = measure(10_000);
    let many = measure(100_000);
    println!(
        "ten times the messages take {:.1} times the simulated time and {:.1} times the CPU",
        many.simulated.div_duration_f64(few.simulated),
        many.cpu.div_duration_f64(few.cpu)
    );
}

/// Measures the recovery of `count` messages, and prints its row of the table.
fn measure(count: usize) -> Cost {
    let Simulation { duration: simulated, most_hashes, store_requests, recording } =
        simulate(count);

    let heap_before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    let cpu = (0..REPLAYS).map(|_| time_replay(&recording)).min().unwrap_or_default();
    let heap = (HEAP.peak_usage() - heap_before) as f64 / f64::from(1 << 20);

    println!(
        "{count:8}  {simulated:9.1?}  {cpu:10.0?}  {heap:5.1} MiB  {most_hashes:11}  {store_requests:14}"
    );
    Cost { simulated, cpu }
}

/// Has Alice sleep through `count` messages, and then recover them.
fn simulate(count: usize) -> Simulation {
    let mut world = World::new(seed(1)).nodes(3).with_client(ClientSpec::new().recorded(true));
    world.subscribe(ALICE, CHAT);
    world.settle();
    world.inject(Fault::Sleep(ALICE));
    // By then the nodes have dropped the subscription, and do not hold up messages for it.
    world.run_for(secs(900));
    for number in 0..count {
        let payload = format!("{number:PAYLOAD_LEN$}");
        world.publish(WakuMessage::new(topic(CHAT), payload).with_timestamp(world.wall()));
        world.run_for(millis(10));
    }
    world.run_for(secs(1));
    world.lift(Fault::Sleep(ALICE));

    let woke_at = world.now();
    let mut most_hashes = 0;
    while world.items(ALICE).len() < count {
        assert!(world.now() < woke_at + secs(3600), "the recovery does not end");
        world.run_for(millis(100));
        most_hashes = most_hashes.max(world.machine(ALICE).stats().dedup_entries);
    }
    assert_eq!(world.received(ALICE).len(), count);
    assert!(world.gaps(ALICE).is_empty());

    // The time before the first message is left out. It goes into finding the old connections dead,
    // which takes as long for any count.
    let (first_message_at, _) = world.items(ALICE)[0];
    let bytes = world.recording(ALICE).expect("it is recorded").to_vec();
    Simulation {
        duration: world.now() - first_message_at,
        most_hashes,
        store_requests: world.machine(ALICE).stats().store_requests,
        recording: Recording::open(bytes).expect("a whole recording"),
    }
}

fn time_replay(recording: &Recording) -> Duration {
    let start = Instant::now();
    assert_eq!(recording.replay().expect("a whole recording").divergence, None);
    start.elapsed()
}
