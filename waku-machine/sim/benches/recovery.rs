//! What it costs a client to recover 10,000 and 100,000 messages from three Stores.
//!
//! The client is recorded in the simulator, and then replayed alone, so that neither the nodes' time
//! nor their memory is counted. Reading the recording is.

use std::time::{Duration, Instant};

use peak_alloc::PeakAlloc;
use waku_sim::machine::proto::WakuMessage;
use waku_sim::machine::record::Recording;
use waku_sim::{ALICE, CHAT, ClientSpec, Fault, World, millis, secs, seed, topic};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const PAYLOAD_LEN: usize = 256;

struct Cost {
    simulated: Duration,
    cpu: Duration,
}

fn main() {
    println!("messages  simulated  client CPU  peak heap  most hashes  Store requests");
    let [few, many] = [10_000, 100_000].map(measure);
    println!(
        "ten times the messages take {:.1} times the simulated time and {:.1} times the CPU",
        many.simulated.div_duration_f64(few.simulated),
        many.cpu.div_duration_f64(few.cpu)
    );
}

fn measure(count: usize) -> Cost {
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

    let (woke, mut most_hashes) = (world.now(), 0);
    while world.items(ALICE).len() < count {
        assert!(world.now() < woke + secs(3600), "the recovery does not end");
        world.run_for(millis(100));
        most_hashes = most_hashes.max(world.machine(ALICE).stats().dedup_entries);
    }
    // From the first message on: finding the old connections dead takes as long for any count.
    let simulated = world.now() - world.items(ALICE)[0].0;
    assert_eq!((world.received(ALICE).len(), world.gaps(ALICE).len()), (count, 0));
    let requests = world.machine(ALICE).stats().store_requests;
    let bytes = world.recording(ALICE).expect("it is recorded").to_vec();
    let recording = Recording::open(bytes).expect("a whole recording");
    drop(world);

    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    let replay = |_| {
        let start = Instant::now();
        assert_eq!(recording.replay().expect("a whole recording").divergence, None);
        start.elapsed()
    };
    let cpu = (0..5).map(replay).min().unwrap_or_default();
    let heap = (HEAP.peak_usage() - before) as f64 / f64::from(1 << 20);
    println!(
        "{count:8}  {simulated:9.1?}  {cpu:10.0?}  {heap:5.1} MiB  {most_hashes:11}  {requests:14}"
    );
    Cost { simulated, cpu }
}
