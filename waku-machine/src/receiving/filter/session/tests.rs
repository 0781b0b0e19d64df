use alloc::collections::BTreeSet;
use alloc::format;
use core::ops::Range;

use fastrand::Rng;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::*;
use crate::properties::{at, both, seeded};

fn topic(shard: usize, number: usize) -> Topic {
    (format!("{shard}").parse().unwrap(), format!("{number}").parse().unwrap())
}

fn want(session: &mut Session, numbers: Range<usize>) {
    session.add_topics(numbers.map(|number| topic(0, number)));
}

/// Answers every request that is due, and lists the action and the number of topics of each.
fn serve(session: &mut Session, now: Now) -> Vec<(Action, usize)> {
    let mut served = Vec::new();
    while let Some(request) = session.poll_request(now) {
        session.handle_answer(now, Upkeep::Prompt, &mut Rng::with_seed(1), Answer::Done);
        served.push((request.action, request.topics.len()));
    }
    served
}

fn answer_ping(session: &mut Session, now: Now, answer: Answer) -> AnswerEffect {
    assert_eq!(session.poll_request(now).unwrap().action, Action::Ping);
    session.handle_answer(now, Upkeep::Prompt, &mut Rng::with_seed(1), answer)
}

#[test]
fn topics_go_in_batches_within_the_nodes_limits() {
    let mut session = Session::new(both(0));
    want(&mut session, 0..2000);
    assert_eq!(serve(&mut session, both(0)), [(Action::Subscribe, 100); 9]);
}

#[test]
fn adding_a_topic_has_all_repeated_after_the_next_ping() {
    let mut session = Session::new(both(0));
    want(&mut session, 0..2);
    serve(&mut session, both(0));
    let first_ping = both(0) + PING_INTERVAL;
    assert_eq!(serve(&mut session, first_ping), [(Action::Ping, 0)]);

    want(&mut session, 2..3);
    assert_eq!(serve(&mut session, first_ping), [(Action::Subscribe, 1)]);

    let second_ping = first_ping + PING_INTERVAL;
    assert_eq!(serve(&mut session, second_ping), [(Action::Ping, 0), (Action::Subscribe, 3)]);
}

#[test]
fn one_lost_ping_is_forgiven_and_a_404_renews_at_once() {
    let mut session = Session::new(both(0));
    want(&mut session, 0..2);
    serve(&mut session, both(0));

    let first_try = both(0) + PING_INTERVAL;
    assert_eq!(answer_ping(&mut session, first_try, Answer::Unanswered), AnswerEffect::default());

    let second_try = first_try + FIRST_RETRY;
    let effect = answer_ping(&mut session, second_try, Answer::Refused(Status::NotFound));
    assert_eq!(effect.lost.len(), 2);
    assert_eq!(serve(&mut session, second_try), [(Action::Subscribe, 2)]);
}

/// What goes wrong in one second.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    RequestLost,
    AnswerLost,
    RateLimited,
    NodeForgets,
}

/// A session, and the model of its peer.
struct Pair {
    session: Session,
    /// The topics that the node really holds.
    node: BTreeSet<Topic>,
    /// The topics that the session has reported as held.
    reported: BTreeSet<Topic>,
    now: u64,
}

impl Pair {
    fn want_only(&mut self, wanted: &BTreeSet<Topic>) {
        let released = self.session.retain_topics(at(self.now), |topic| wanted.contains(topic));
        self.session.add_topics(wanted.iter().cloned());
        self.reported.retain(|topic| !released.contains(topic));
    }

    /// Lets a second pass, with the request that is due in it.
    fn step(&mut self, fault: Fault) {
        self.now += 1;
        if fault == Fault::NodeForgets {
            self.node.clear();
        }
        let deadline = self.session.poll_timeout();
        let request = self.session.poll_request(both(self.now));
        // Only a ping may go early, to share a wake-up.
        let is_ping = request.as_ref().is_some_and(|request| request.action == Action::Ping);
        let due_by = if is_ping { at(self.now) + PING_ADVANCE } else { at(self.now) };
        assert_eq!(request.is_some(), deadline.is_some_and(|deadline| deadline <= due_by));

        let Some(request) = request else { return };
        let answer = match fault {
            Fault::RequestLost => Answer::Unanswered,
            Fault::RateLimited => Answer::Refused(Status::TooManyRequests),
            Fault::AnswerLost => {
                self.serve(request);
                Answer::Unanswered
            }
            Fault::None | Fault::NodeForgets => self.serve(request),
        };
        let effect = self.session.handle_answer(
            both(self.now),
            Upkeep::Prompt,
            &mut Rng::with_seed(1),
            answer,
        );
        self.reported.retain(|topic| !effect.lost.contains(topic));
        self.reported.extend(effect.gained);
        assert!(self.session.topics().held().eq(&self.reported));
    }

    /// Does what nwaku does with a request.
    fn serve(&mut self, request: Request) -> Answer {
        let is_found = match request.action {
            Action::Subscribe => {
                self.node.extend(request.topics);
                true
            }
            // This stops at the first topic that the node does not hold.
            Action::Unsubscribe => request.topics.iter().all(|topic| self.node.remove(topic)),
            Action::UnsubscribeAll => {
                let had_topics = !self.node.is_empty();
                self.node.clear();
                had_topics
            }
            _ => !self.node.is_empty(),
        };
        if is_found { Answer::Done } else { Answer::Refused(Status::NotFound) }
    }
}

fn any_fault() -> impl Strategy<Value = Fault> {
    proptest::sample::select(&[
        Fault::None,
        Fault::None,
        Fault::RequestLost,
        Fault::AnswerLost,
        Fault::RateLimited,
        Fault::NodeForgets,
    ])
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn node_comes_to_hold_every_wanted_topic_whatever_went_wrong(
        steps in vec((btree_set(0..5usize, 0..4), vec(any_fault(), 0..6)), 1..8),
    ) {
        let session = Session::new(both(0));
        let mut pair = Pair { session, node: BTreeSet::new(), reported: BTreeSet::new(), now: 0 };
        let mut wanted = BTreeSet::new();
        for (numbers, faults) in steps {
            wanted = numbers.into_iter().map(|number| topic(number % 2, number)).collect();
            pair.want_only(&wanted);
            for fault in faults {
                pair.step(fault);
            }
        }
        // This is long enough for the routine repeat of all topics.
        for _ in 0..400 {
            pair.step(Fault::None);
        }
        prop_assert_eq!(&pair.reported, &wanted);
        prop_assert_eq!(&pair.node, &wanted);

        pair.session.leave(at(pair.now));
        pair.reported.clear();
        pair.step(Fault::None);
        prop_assert!(pair.session.is_unsubscribed());
        prop_assert!(pair.node.is_empty());
    }
}
