//! Three participants on a medium that loses, repeats and reorders, and that crash.

use alloc::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use waku_proto::Bytes;

use super::storage::Disk;
use super::*;

const NAMES: [&str; 3] = ["a", "bb", "ccc"];

#[derive(Clone, Debug)]
enum Step {
    Send,
    /// Hears one of all that has been said so far, counted from the latest.
    Hear(usize),
    Read,
    Save,
    Crash,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => Just(Step::Send),
        8 => (0..12usize).prop_map(Step::Hear),
        2 => Just(Step::Read),
        4 => Just(Step::Save),
        1 => Just(Step::Crash),
        2 => (0..800u64).prop_map(Step::Wait),
    ]
}

struct Party {
    channel: Channel,
    disk: Disk,
    /// What its application has read, with any repeats.
    read: Vec<MessageId>,
    crashes: usize,
    durable: BTreeSet<MessageId>,
}

#[derive(Default)]
struct Room {
    parties: Vec<Party>,
    millis: u64,
    said: Vec<Bytes>,
    /// The log of each message's author at the time.
    causes: BTreeMap<MessageId, Vec<MessageId>>,
}

impl Room {
    fn take(&mut self, who: usize, step: &Step) {
        if let Step::Wait(millis) = step {
            self.millis += millis;
        }
        let party = &mut self.parties[who];
        let now = at(self.millis);
        match step {
            Step::Send => {
                let causes = party.channel.log().into_iter().map(|(_, id)| id.clone()).collect();
                self.causes.insert(party.channel.send(now, "same").unwrap(), causes);
            }
            Step::Hear(back) => {
                let said = self.said.iter().rev().nth(*back);
                said.inspect(|it| party.channel.handle(now, Arrival::new(Bytes::clone(it))));
            }
            Step::Read => {
                party.read.extend(from_fn(|| party.channel.poll_received()).map(
                    |item| match item {
                        Item::Message(received) => received.id,
                        Item::Lost(lost) => panic!("{lost:?} was there to be had"),
                    },
                ));
                party.channel.acknowledge();
            }
            Step::Save => party.disk.save(&mut party.channel),
            Step::Crash => {
                self.millis += 1;
                party.crashes += 1;
                party.channel = party.disk.start(config(NAMES[who]), self.millis).unwrap();
            }
            Step::Wait(_) => {}
        }
        let said = run(&mut party.channel, self.millis, self.millis);
        self.said.extend(said.iter().map(sds::Message::to_bytes));
        let progress = from_fn(|| party.channel.poll_progress());
        party.durable.extend(progress.filter(|it| it.1 == Progress::Durable).map(|it| it.0));
    }

    /// Everybody hears everything new for a minute.
    fn calm(&mut self) {
        let mut heard = self.said.len();
        for _ in 0..120 {
            let news: Vec<_> = self.said[heard..].to_vec();
            heard += news.len();
            for who in 0..NAMES.len() {
                for said in &news {
                    self.parties[who].channel.handle(at(self.millis), Arrival::new(said.clone()));
                }
                [Step::Read, Step::Save, Step::Wait(167)].iter().for_each(|it| self.take(who, it));
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn all_read_all_in_causal_order(steps in vec((0..NAMES.len(), step()), 0..150)) {
        let mut room = Room::default();
        for name in NAMES {
            let disk = Disk::default();
            let channel = disk.start(config(name), 0).unwrap();
            room.parties.push(Party { channel, disk, read: Vec::new(), crashes: 0, durable: BTreeSet::new() });
        }
        steps.iter().for_each(|(who, step)| room.take(*who, step));
        room.calm();

        let log = room.parties[0].channel.log();
        let all: BTreeSet<_> = log.iter().map(|(_, id)| *id).collect();
        for party in &room.parties {
            prop_assert_eq!(&party.channel.log(), &log);
            prop_assert_eq!(party.channel.pending_sends().count(), 0);
            prop_assert!(party.durable.iter().all(|id| all.contains(id)));

            let mut had: BTreeSet<_> = party.durable.iter().collect();
            for id in &party.read {
                prop_assert!(room.causes[id].iter().all(|cause| had.contains(cause)));
                prop_assert!(had.insert(id) || party.crashes > 0);
            }
            prop_assert_eq!(&had, &all);
        }
    }
}
