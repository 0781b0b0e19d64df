//! The leaves of [`Receiving`](super::Receiving), each against a model.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::vec::Vec;

use fastrand::Rng;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use waku_proto::Status;
use waku_proto::filter::Action;

use super::coverage::Coverage;
use super::monitor::Monitor;
use super::session::{Answer, Request, Session};
use crate::boundary::ConnectionId;
use crate::ids::RecoveryId;
use crate::position::{Position, Topic};
use crate::properties::{at, both, hash, secs, seeded, wall};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    None,
    RequestLost,
    AnswerLost,
    RateLimited,
    NodeForgets,
}

/// A session, and the model of its peer: the set of topics that the node holds.
struct Pair {
    session: Session,
    node: BTreeSet<Topic>,
    /// The topics that the session has reported as held.
    reported: BTreeSet<Topic>,
    now: u64,
}

impl Pair {
    /// Lets a second pass, with the exchange that is due in it.
    fn step(&mut self, mishap: Mishap) {
        self.now += 1;
        if mishap == Mishap::NodeForgets {
            self.node.clear();
        }
        let deadline = self.session.poll_timeout();
        let request = self.session.poll_request(both(self.now));
        // Only a ping may go early, to share a wake-up.
        let early =
            if request.as_ref().is_some_and(|it| it.action == Action::Ping) { 3 } else { 0 };
        assert_eq!(request.is_some(), deadline.is_some_and(|due| due <= at(self.now + early)));
        let Some(request) = request else { return };
        let answer = match mishap {
            Mishap::RequestLost => Answer::Silence,
            Mishap::RateLimited => Answer::Refused(Status::TooManyRequests),
            Mishap::AnswerLost => {
                self.serve(request);
                Answer::Silence
            }
            Mishap::None | Mishap::NodeForgets => self.serve(request),
        };
        let change = self.session.handle_answer(both(self.now), &mut Rng::with_seed(1), answer);
        self.reported.retain(|topic| !change.lost.contains(topic));
        self.reported.extend(change.gained);
        assert!(self.session.held().eq(&self.reported));
    }

    fn serve(&mut self, Request { action, topics }: Request) -> Answer {
        let found = match action {
            Action::Subscribe => {
                self.node.extend(topics);
                true
            }
            Action::Unsubscribe => topics.iter().all(|topic| self.node.remove(topic)),
            Action::UnsubscribeAll => !core::mem::take(&mut self.node).is_empty(),
            _ => !self.node.is_empty(),
        };
        if found { Answer::Done } else { Answer::Refused(Status::NotFound) }
    }
}

fn topic(number: u8) -> Topic {
    (format!("{}", number % 2).parse().unwrap(), format!("{number}").parse().unwrap())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn node_comes_to_hold_every_wanted_topic_whatever_went_wrong(
        steps in vec(
            (
                btree_set(0..5u8, 0..4),
                vec(select(&[
                    Mishap::None,
                    Mishap::None,
                    Mishap::RequestLost,
                    Mishap::AnswerLost,
                    Mishap::RateLimited,
                    Mishap::NodeForgets,
                ]), 0..6),
            ),
            1..8,
        ),
    ) {
        let (node, reported, mut wanted) = Default::default();
        let mut pair = Pair { session: Session::new(both(0)), node, reported, now: 0 };
        for (numbers, mishaps) in steps {
            wanted = BTreeSet::from_iter(numbers.into_iter().map(topic));
            let offered = wanted.iter().cloned();
            let released = pair.session.retarget(at(pair.now), |it| wanted.contains(it), offered);
            pair.reported.retain(|topic| !released.contains(topic));
            mishaps.into_iter().for_each(|mishap| pair.step(mishap));
        }
        // Long enough for the routine repeat of all topics.
        (0..400).for_each(|_| pair.step(Mishap::None));
        prop_assert_eq!(&pair.reported, &wanted);
        prop_assert_eq!(&pair.node, &wanted);

        pair.session.leave(at(pair.now));
        pair.reported.clear();
        pair.step(Mishap::None);
        prop_assert!(pair.session.is_blank());
        prop_assert!(pair.node.is_empty());
    }

    /// The model lists each second that is in doubt, with the fetch that has taken it on.
    #[test]
    fn position_never_passes_a_second_in_doubt(steps in vec((0..6u8, 0..30u64), 0..40)) {
        let mut coverage = Coverage::new(both(100), wall(100), Position::at(wall(100)), false, secs(1_000_000));
        let (mut now, mut tasks) = (100, Vec::new());
        let mut owed = BTreeSet::from([(100, None)]);
        for (number, (action, amount)) in (0..).zip(steps) {
            match (action, tasks.get(amount as usize % tasks.len().max(1)).copied()) {
                (0, _) => now += amount,
                (1, _) => {
                    coverage.doubt(wall(now - amount));
                    owed.extend(((now - amount).max(100)..=now).map(|second| (second, None)));
                }
                (2, Some(task)) => {
                    coverage.advance(task, wall(now - amount), wall(now));
                    owed.retain(|(second, by)| *by != Some(task) || *second >= now - amount);
                }
                (3 | 4, Some(task)) => {
                    coverage.end(task, action == 3);
                    let left: Vec<_> = owed.extract_if(.., |(_, by)| *by == Some(task)).collect();
                    owed.extend(left.iter().filter(|_| action == 4).map(|(second, _)| (*second, None)));
                    tasks.retain(|it| *it != task);
                }
                _ if coverage.can_fetch() => {
                    let (plan, task) = (coverage.plan(wall(now), secs(5), Some(wall(now))), RecoveryId(number));
                    for (second, _) in owed.clone().into_iter().filter(|(_, by)| by.is_none()) {
                        prop_assert!((wall(100)..=wall(second)).contains(&plan.from));
                        owed.remove(&(second, None));
                        owed.insert((second, Some(task)));
                    }
                    coverage.begin(wall(now), &plan, Some(task), true);
                    coverage.raise_anchor(Some(wall(now - 5)));
                    tasks.push(task);
                }
                _ => {}
            }
            let Position { clock, anchor } = coverage.position();
            prop_assert!(owed.iter().all(|(second, _)| clock.min(anchor) <= wall(*second)));
        }
        tasks.into_iter().for_each(|task| coverage.end(task, true));
        coverage.begin(wall(now), &coverage.plan(wall(now), secs(5), None), None, true);
        prop_assert_eq!(coverage.position().clock, wall(now));
    }

    /// The model is a prompt peer, one that is late by a fixed time, and a mute one.
    #[test]
    fn only_the_mute_peer_is_accused(lateness in 0..8u64, published in btree_set(0..60u64, 0..30)) {
        let [late, mute] = [1, 2].map(ConnectionId::outbound);
        let (mut monitor, mut accused) = (Monitor::default(), BTreeMap::new());
        for now in 0..80 {
            if published.contains(&now) {
                monitor.handle_news(at(now), hash(now as u32), [late, mute].into_iter());
            }
            if let Some(then) = now.checked_sub(lateness).filter(|then| published.contains(then)) {
                monitor.handle_push(late, &hash(then as u32));
            }
            accused.extend(monitor.handle_timeout(at(now)));
        }
        prop_assert!(!accused.contains_key(&late));
        let span = published.last().zip(published.first()).map(|(last, first)| last - first);
        prop_assert_eq!(accused.contains_key(&mute), span.is_some());
        prop_assert!(span <= Some(8) || accused[&mute]);
        prop_assert!(published.len() != 1 || !accused[&mute]);
    }
}
