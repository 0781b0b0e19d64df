use alloc::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::properties::{both, secs, seeded, wall};

const MARGIN: Duration = Duration::from_secs(30);
/// The second at which every feed in these tests starts.
const START: u64 = 1000;

/// The coverage of a new feed that is live.
fn coverage(window: Duration) -> Coverage {
    let mut coverage = Coverage::new(both(START), StartingPoint::at(wall(START)), window);
    coverage.set_live(true);
    coverage
}

/// Begins a fetch at `now`, while Stores accept timestamps from `earliest_to_come` on.
fn begin(coverage: &mut Coverage, task: u64, now: u64, earliest_to_come: Option<u64>) -> Plan {
    let plan = coverage.plan(wall(now), MARGIN, earliest_to_come.map(wall));
    coverage.begin(wall(now), &plan, Some(RecoveryId(task)));
    coverage.raise_anchor(earliest_to_come.map(wall));
    plan
}

#[test]
fn position_never_passes_what_is_unfetched() {
    let mut coverage = coverage(secs(3600));
    assert_eq!(begin(&mut coverage, 1, 1100, Some(1080)).from, wall(START));
    coverage.suspect_gap(wall(1150));
    let plan = begin(&mut coverage, 2, 1200, Some(1180));
    assert_eq!(plan.from, wall(1070));
    assert_eq!(plan.suspected_from, Some(wall(1120)));

    coverage.complete(RecoveryId(2));
    coverage.advance(RecoveryId(1), wall(1050), wall(1100));
    assert_eq!(coverage.position(), Position { clock: wall(1050), anchor: wall(1050) });

    coverage.complete(RecoveryId(1));
    assert_eq!(coverage.position(), Position { clock: wall(1200), anchor: wall(1180) });
}

#[test]
fn clock_that_is_ahead_does_not_move_where_a_fetch_starts() {
    let mut coverage = coverage(secs(3600));
    assert!(begin(&mut coverage, 1, START, None).needs_survey);
    assert!(!coverage.can_fetch());
    coverage.set_anchor(RecoveryId(1), wall(400));
    coverage.complete(RecoveryId(1));

    let plan = begin(&mut coverage, 2, 2000, None);

    assert_eq!(plan.from, wall(400));
    assert!(!plan.needs_survey);
}

#[test]
fn range_that_no_store_answered_for_is_asked_for_again() {
    let mut coverage = coverage(secs(3600));
    begin(&mut coverage, 1, 1100, Some(1080));
    begin(&mut coverage, 2, 1200, Some(1180));
    coverage.abandon(RecoveryId(1));
    coverage.complete(RecoveryId(2));

    assert_eq!(begin(&mut coverage, 3, 1300, Some(1280)).from, wall(START));
}

#[test]
fn suspected_gap_beyond_the_window_is_too_old() {
    let plan = coverage(secs(60)).plan(wall(2000), MARGIN, None);

    assert_eq!(plan.from, wall(1940));
    assert_eq!(plan.too_old, Some(TimeRange { start: wall(START), end: wall(1940) }));
}

#[test]
fn new_feed_without_recovery_has_no_suspected_gap() {
    assert!(!coverage(Duration::ZERO).has_suspected_gap());
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Wait,
    SuspectGap,
    Begin,
    Advance,
    Complete,
    Abandon,
}

/// A second in which a message may have been missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Unread {
    second: u64,
    /// The task that has taken it on.
    task: Option<RecoveryId>,
}

/// A coverage, beside a model that lists each second which is still to be read.
struct Model {
    coverage: Coverage,
    now: u64,
    tasks: Vec<RecoveryId>,
    last_task: u64,
    unread: BTreeSet<Unread>,
}

impl Model {
    /// `amount` is a number of seconds, and also picks the task.
    fn act(&mut self, action: Action, amount: u64) {
        let task = self.tasks.get(amount as usize % self.tasks.len().max(1)).copied();
        let earlier = self.now - amount;
        match (action, task) {
            (Action::Wait, _) => self.now += amount,
            (Action::SuspectGap, _) => {
                self.coverage.suspect_gap(wall(earlier));
                let seconds = earlier.max(START)..=self.now;
                self.unread.extend(seconds.map(|second| Unread { second, task: None }));
            }
            (Action::Advance, Some(task)) => {
                self.coverage.advance(task, wall(earlier), wall(self.now));
                self.unread.retain(|unread| unread.task != Some(task) || unread.second >= earlier);
            }
            (Action::Complete, Some(task)) => {
                self.coverage.complete(task);
                self.unread.retain(|unread| unread.task != Some(task));
                self.tasks.retain(|other| *other != task);
            }
            (Action::Abandon, Some(task)) => {
                self.coverage.abandon(task);
                self.hand_over(Some(task), None);
                self.tasks.retain(|other| *other != task);
            }
            _ if self.coverage.can_fetch() => self.begin(),
            _ => {}
        }
    }

    fn begin(&mut self) {
        self.last_task += 1;
        let task = RecoveryId(self.last_task);
        let plan = self.coverage.plan(wall(self.now), secs(5), Some(wall(self.now)));
        for unread in self.unread.iter().filter(|unread| unread.task.is_none()) {
            assert!((wall(START)..=wall(unread.second)).contains(&plan.from));
        }
        self.hand_over(None, Some(task));
        self.coverage.begin(wall(self.now), &plan, Some(task));
        self.coverage.raise_anchor(Some(wall(self.now - 5)));
        self.tasks.push(task);
    }

    fn hand_over(&mut self, from: Option<RecoveryId>, to: Option<RecoveryId>) {
        let moved: Vec<_> = self.unread.extract_if(.., |unread| unread.task == from).collect();
        self.unread.extend(moved.into_iter().map(|unread| Unread { task: to, ..unread }));
    }
}

fn any_action() -> impl Strategy<Value = Action> {
    use Action::*;
    proptest::sample::select(&[Wait, SuspectGap, Begin, Advance, Complete, Abandon])
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn position_never_passes_a_second_that_is_unread(steps in vec((any_action(), 0..30u64), 0..40)) {
        let mut model = Model {
            coverage: coverage(secs(1_000_000)),
            now: START,
            tasks: Vec::new(),
            last_task: 0,
            unread: BTreeSet::from([Unread { second: START, task: None }]),
        };
        for (action, amount) in steps {
            model.act(action, amount);
            let Position { clock, anchor } = model.coverage.position();
            prop_assert!(model.unread.iter().all(|unread| clock.min(anchor) <= wall(unread.second)));
        }

        let Model { mut coverage, now, tasks, .. } = model;
        for task in tasks {
            coverage.complete(task);
        }
        let plan = coverage.plan(wall(now), secs(5), None);
        coverage.begin(wall(now), &plan, None);
        prop_assert_eq!(coverage.position().clock, wall(now));
    }
}
