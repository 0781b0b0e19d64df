//! Picks the messages, subscriptions and other calls of a scenario.

use std::time::Duration;

use super::Generator;
use crate::names::{ALICE, BOB, secs};
use crate::random::step::{Action, Batch, Call, Kind, Step};

/// More messages than fit in one page of a Store, which has 100.
const OVER_A_PAGE: usize = 130;
/// More messages than fit in the smallest dedup table, which has 1,000 hashes.
const OVER_A_DEDUP_TABLE: usize = 1100;

/// Which kinds of message a batch may be of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kinds {
    OnlyPlain,
    /// One batch in four is of a special kind.
    Mixed,
}

impl Generator {
    /// All calls and publications of a scenario that lasts for `length`, in no order of time.
    pub(super) fn traffic(&mut self, length: Duration) -> Vec<Step> {
        let mut steps = self.first_subscriptions(length);

        let kinds = if self.rng.bool() { Kinds::Mixed } else { Kinds::OnlyPlain };
        for _ in 0..self.rng.usize(25..=70) {
            let action = self.send_or_publish(kinds);
            steps.push(Step { at: self.time_up_to(length), action });
        }

        for (odds, count) in [(5, OVER_A_PAGE), (100, OVER_A_DEDUP_TABLE)] {
            if self.one_in(odds) {
                let burst = Batch { count, size: 16, ..self.batch(Kinds::OnlyPlain) };
                steps.push(Step { at: self.time_up_to(length), action: Action::Publish(burst) });
            }
        }

        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            let query = Call::Query { topic: self.any_topic(), newest_first: self.rng.bool() };
            let at = self.time_up_to(length);
            steps.push(Step { at, action: Action::Call(self.any_client(), query) });
        }

        for _ in 0..self.pick(&[0, 0, 1, 3, 8]) {
            let at = self.time_up_to(length);
            let client = self.any_client();
            steps.push(Step { at, action: Action::Call(client, self.other_call()) });
        }
        steps
    }

    /// Bob subscribes to all topics, and each other client does in half of the scenarios. Most do so at
    /// the start.
    fn first_subscriptions(&mut self, length: Duration) -> Vec<Step> {
        let mut steps = Vec::new();
        for client in self.clients.clone() {
            if client == BOB || self.rng.bool() {
                let at = if self.one_in(5) { self.time_up_to(length) } else { Duration::ZERO };
                let subscribe = self.subscribe((0..self.topic_count).collect());
                steps.push(Step { at, action: Action::Call(client, subscribe) });
            }
        }
        steps
    }

    /// Most messages are Alice's. The rest come from the other clients, or from elsewhere on the network.
    fn send_or_publish(&mut self, kinds: Kinds) -> Action {
        let batch = self.batch(kinds);
        let client = if self.one_in(3) { self.any_client() } else { ALICE };
        match self.rng.u8(..40) {
            0 => Action::Call(client, Call::SendAndCancel(batch)),
            1..=5 => Action::Publish(batch),
            6 => Action::Publish(Batch { kind: Kind::Padded, ..batch }),
            _ => Action::Call(client, Call::Send(batch)),
        }
    }

    /// Most batches are one small message.
    pub(super) fn batch(&mut self, kinds: Kinds) -> Batch {
        self.batch_count += 1;
        let mut count = if self.one_in(25) { self.rng.usize(2..=30) } else { 1 };
        let size = match self.rng.u8(..100) {
            0 if count == 1 => self.rng.usize(20_000..=150_000),
            1..=5 => 3000,
            _ => 40,
        };
        let special_kinds = [
            Kind::Equal,
            Kind::Ephemeral,
            Kind::WithMeta,
            Kind::Stamped(self.pick(&[0, 15, 60])),
            Kind::ShortLived,
            Kind::Urgent,
        ];
        let is_special = kinds == Kinds::Mixed && self.one_in(4);
        let kind = if is_special { self.pick(&special_kinds) } else { Kind::Plain };
        if kind == Kind::Equal {
            // It takes at least two messages for them to be equal.
            count += 1;
        }
        Batch { number: self.batch_count, count, topic: self.any_topic(), size, kind }
    }

    fn subscribe(&mut self, topics: Vec<usize>) -> Call {
        let recovery = self.one_in(12).then(|| secs(self.pick(&[0, 30])));
        let reach_back = self.one_in(6).then_some(secs(100));
        Call::Subscribe { topics, recovery, reach_back }
    }

    /// Any call but a send.
    fn other_call(&mut self) -> Call {
        let subscription = self.rng.usize(..2);
        let topic = self.any_topic();
        let calls = [
            self.subscribe(vec![topic]),
            Call::AddTopic { subscription, topic },
            Call::RemoveTopic { subscription, topic },
            Call::Unsubscribe { subscription },
            Call::Sync { subscription },
            Call::Query { topic, newest_first: self.rng.bool() },
            Call::NetworkChanged,
            Call::Reconnect,
            Call::SubscribeToShard { topic },
        ];
        self.pick(&calls)
    }
}
