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
    counted: Option<HashSet<MessageHash>>,
}

impl Application for Till {
    fn start(&mut self, client: &mut Session) {
        client.subscribe([topic(CHAT)]).expect("the topic has a shard");
    }

    fn item(&mut self, _: &mut Session, _: SubscriptionId, item: &Item) {
        let Item::Message(payment) = item else { return };
        let is_new = self.counted.as_mut().is_none_or(|counted| counted.insert(payment.hash()));
        // `World::finish` publishes a message of its own on the topic.
        if is_new && payment.payload().starts_with(b"payment") {
            self.total += 1;
        }
    }
}

/// Alice pays, while Bob's till has a slow disk and is killed. Returns what it counted.
fn day(seed: Seed, remembers_hashes: bool) -> Result<u32, Violation> {
    let till = Till { total: 0, counted: remembers_hashes.then(HashSet::new) };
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
        assert_eq!(day(seed(number), true)?, PAYMENTS, "seed {number}");
        overcounts += u32::from(day(seed(number), false)? > PAYMENTS);
    }
    assert!(overcounts > 0, "no crash repeated a message, so the hashes were not tested");
    println!("With hashes the till is right. Without, it counts too much on {overcounts} seeds.");
    Ok(())
}
