//! Tests an application's own logic in the simulator: a till that adds up payments.
//!
//! ```sh
//! cargo run -p waku-sim --example own_logic
//! ```
//!
//! After a crash the client may deliver the last few messages again. A till that just adds counts
//! those twice, and the simulator finds a seed that shows it. One that remembers hashes is right.

use std::collections::HashSet;

use waku_sim::machine::proto::MessageHash;
use waku_sim::machine::{Item, SubscriptionId};
use waku_sim::{ALICE, Application, BOB, CHAT, ClientSpec, Fault, Seed, Session, Violation, World};
use waku_sim::{millis, secs, seed, topic};

const PAYMENTS: u32 = 20;

/// Its fields stand for the application's database, so a restart does not clear them.
struct Till {
    total: u32,
    /// The hashes of the messages that it has seen. It is `None` in a till that does not keep them.
    seen: Option<HashSet<MessageHash>>,
}

impl Till {
    fn that_just_adds() -> Self {
        Self { total: 0, seen: None }
    }

    fn that_remembers_hashes() -> Self {
        Self { total: 0, seen: Some(HashSet::new()) }
    }
}

impl Application for Till {
    fn start(&mut self, client: &mut Session) {
        client.subscribe([topic(CHAT)]).expect("the topic has a shard");
    }

    fn item(&mut self, _: &mut Session, _: SubscriptionId, item: &Item) {
        let Item::Message(payment) = item else { return };
        let is_new = match &mut self.seen {
            Some(seen) => seen.insert(payment.hash()),
            None => true,
        };
        // `World::finish` publishes a message of its own on the topic.
        if is_new && payment.payload().starts_with(b"payment") {
            self.total += 1;
        }
    }
}

/// Alice pays, while Bob's till has a slow disk and is killed. Returns what it counted.
fn run_a_day(seed: Seed, till: Till) -> Result<u32, Violation> {
    let bob = ClientSpec::new().storage(true).application(till);
    let mut world = World::new(seed).nodes(3).clients(1).with_client(bob);
    world.settle();

    world.inject(Fault::SlowDisk(BOB));
    for number in 0..PAYMENTS {
        world.send(ALICE, CHAT, format!("payment {number}"));
        world.run_for(millis(200));
        if number == PAYMENTS / 2 {
            world.inject_for(Fault::Kill(BOB), secs(30));
        }
    }
    world.finish()?;
    Ok(world.application::<Till>(BOB).expect("Bob runs the till").total)
}

fn main() -> Result<(), Violation> {
    let mut overcounts = 0;
    for number in 0..10 {
        let careful_total = run_a_day(seed(number), Till::that_remembers_hashes())?;
        assert_eq!(careful_total, PAYMENTS, "seed {number}");

        let careless_total = run_a_day(seed(number), Till::that_just_adds())?;
        if careless_total > PAYMENTS {
            overcounts += 1;
        }
    }
    assert!(overcounts > 0, "no crash repeated a message, so the hashes were not tested");
    println!("With hashes the till is right. Without, it counts too much on {overcounts} seeds.");
    Ok(())
}
