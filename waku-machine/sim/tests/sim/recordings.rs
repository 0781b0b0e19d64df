//! Recordings of simulated clients: their snapshots and their size.

use waku_sim::machine::record::{Entry, Recording};
use waku_sim::{ALICE, BOB, ClientSpec, Scenario, World, secs, seed};

/// How many entries lie between two snapshots, on average.
const ENTRIES_PER_FILE: u32 = 300;

fn entries(recording: &Recording) -> impl Iterator<Item = Entry> + use<> {
    recording.entries().map(Result::unwrap)
}

/// Set `WAKU_SNAPSHOT_SEEDS` to try more seeds.
#[test]
fn snapshots_at_random_points_of_random_runs_replay_the_same_commands() {
    let seeds = std::env::var("WAKU_SNAPSHOT_SEEDS").map_or(10, |count| count.parse().unwrap());
    let mut snapshots = 0;
    for number in 0..seeds {
        let make = if number % 4 == 3 { Scenario::random_with_proofs } else { Scenario::random };
        let run = make(seed(number)).recorded().run();
        let mut rng = fastrand::Rng::with_seed(number);
        for client in [ALICE, BOB] {
            let whole = Recording::open(run.world().recording(client).unwrap().to_vec()).unwrap();
            let mut expected = entries(&whole);
            for file in whole.split(|_| rng.u32(..ENTRIES_PER_FILE) == 0).unwrap() {
                let part = Recording::open(file).unwrap();
                for entry in entries(&part) {
                    let original = expected.next().unwrap();
                    assert_eq!((entry.call, entry.output), (original.call, original.output));
                }
                assert_eq!(part.replay().unwrap().divergence, None, "seed {number}, {client}");
                snapshots += 1;
            }
            assert_eq!(expected.next(), None);
        }
    }
    assert!(snapshots > 10 * seeds, "only {snapshots} snapshots");
}

#[test]
fn burst_of_ciphertext_is_recorded_about_once() {
    let mut world = World::new(seed(1)).nodes(3).with_client(ClientSpec::new().recorded(true));
    world.subscribe(ALICE, waku_sim::CHAT);
    world.settle();
    let mut rng = fastrand::Rng::with_seed(1);
    let (count, len) = (100, 2500);
    for _ in 0..count {
        let mut payload = vec![0; len];
        rng.fill(&mut payload);
        world.send(ALICE, waku_sim::CHAT, payload);
    }
    world.run_for(secs(30));

    assert_eq!(world.received(ALICE).len(), count);
    let recorded = world.recording(ALICE).unwrap().len();
    assert!(recorded < count * len * 13 / 10, "{recorded} bytes");
}
