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
    /// Receives one of the messages that have been published so far, counted back from the latest.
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

struct Participant {
    channel: Channel,
    disk: Disk,
    /// What its application has read, with any repeats.
    read: Vec<MessageId>,
    crashes: usize,
    /// Its sends that were reported as durable, and so must survive any crash.
    durable: BTreeSet<MessageId>,
}

#[derive(Default)]
struct Room {
    participants: Vec<Participant>,
    millis: u64,
    /// Everything that any participant has published, in order.
    said: Vec<Bytes>,
    /// The log of each message's author at the time.
    causes: BTreeMap<MessageId, Vec<MessageId>>,
}

impl Room {
    fn perform(&mut self, who: usize, step: &Step) {
        if let Step::Wait(millis) = step {
            self.millis += millis;
        }
        let participant = &mut self.participants[who];
        let now = at(self.millis);
        match step {
            Step::Send => {
                let causes =
                    participant.channel.log().into_iter().map(|(_, id)| id.clone()).collect();
                self.causes.insert(participant.channel.send(now, "same").unwrap(), causes);
            }
            Step::Hear(back) => {
                if let Some(said) = self.said.iter().rev().nth(*back) {
                    participant.channel.handle(now, Arrival::new(said.clone()));
                }
            }
            Step::Read => {
                while let Some(item) = participant.channel.poll_received() {
                    match item {
                        Item::Message(received) => participant.read.push(received.id),
                        lost => panic!("{lost:?} could have been repaired"),
                    }
                }
                participant.channel.acknowledge();
            }
            Step::Save => participant.disk.save(&mut participant.channel),
            Step::Crash => {
                self.millis += 1;
                participant.crashes += 1;
                participant.channel =
                    participant.disk.start(config(NAMES[who]), self.millis).unwrap();
            }
            Step::Wait(_) => {}
        }
        let said = run(&mut participant.channel, self.millis, self.millis);
        self.said.extend(said.iter().map(sds::Message::to_bytes));
        while let Some((id, progress)) = participant.channel.poll_progress() {
            if progress == Progress::Durable {
                participant.durable.insert(id);
            }
        }
    }

    /// For a minute, every participant receives everything new, reads it and saves it.
    fn run_without_faults(&mut self) {
        let mut heard = self.said.len();
        for _ in 0..120 {
            let unheard: Vec<_> = self.said[heard..].to_vec();
            heard += unheard.len();
            for who in 0..NAMES.len() {
                for said in &unheard {
                    self.participants[who]
                        .channel
                        .handle(at(self.millis), Arrival::new(said.clone()));
                }
                for step in [Step::Read, Step::Save, Step::Wait(167)] {
                    self.perform(who, &step);
                }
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
            room.participants.push(Participant {
                channel,
                disk,
                read: Vec::new(),
                crashes: 0,
                durable: BTreeSet::new(),
            });
        }
        for (who, step) in &steps {
            room.perform(*who, step);
        }
        room.run_without_faults();

        let log = room.participants[0].channel.log();
        let all: BTreeSet<_> = log.iter().map(|(_, id)| *id).collect();
        for participant in &room.participants {
            prop_assert_eq!(&participant.channel.log(), &log);
            prop_assert_eq!(participant.channel.pending_sends().count(), 0);
            prop_assert!(participant.durable.iter().all(|id| all.contains(id)));

            let mut had: BTreeSet<_> = participant.durable.iter().collect();
            for id in &participant.read {
                prop_assert!(room.causes[id].iter().all(|cause| had.contains(cause)));
                let is_new = had.insert(id);
                prop_assert!(is_new || participant.crashes > 0);
            }
            prop_assert_eq!(&had, &all);
        }
    }
}
