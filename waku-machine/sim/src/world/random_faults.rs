//! Faults from the seed, for a test that supplies its own clients and traffic.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::World;
use crate::env::Task;
use crate::fault::Fault;
use crate::names::ClientId;
use crate::random::draw_faults;

/// One random fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DrawnFault {
    /// When it begins, counted from the start of the world.
    pub(crate) at: Duration,
    pub(crate) fault: Fault,
    pub(crate) duration: Duration,
}

/// The random faults of one world. They are numbered in the order in which they are drawn.
#[derive(Clone, Debug, Default)]
pub(crate) struct FaultPlan {
    /// All that have been drawn. Clones share this, so that it outlasts a test that panics.
    pub(crate) drawn: Rc<RefCell<Vec<DrawnFault>>>,
    /// The numbers of those that are injected. `None` stands for all.
    pub(crate) only: Option<BTreeSet<usize>>,
    /// How many sets of faults have been drawn.
    draw_count: usize,
}

impl FaultPlan {
    pub(crate) fn new(only: Option<BTreeSet<usize>>) -> Self {
        Self { only, ..Self::default() }
    }

    /// When the last fault ends. Those that are left out count too, so that leaving one out moves
    /// nothing else in time.
    pub(super) fn end(&self) -> Option<Duration> {
        self.drawn.borrow().iter().map(|drawn| drawn.at + drawn.duration).max()
    }
}

impl World {
    /// Draws faults from the seed, which begin while the world runs for the next `length` or soon
    /// after. They befall the nodes and these `clients`. Half of all seeds also kill one of the
    /// clients, or make it quit, and start it again.
    ///
    /// Some faults lose messages for good, and a few last 25 minutes. A client then reports a gap or
    /// a failed send, and an assertion must allow for that. [`Self::finish`] waits for the last
    /// fault to end. Use this in [`check_seeds`](crate::check_seeds), which shrinks the faults.
    #[track_caller]
    pub fn inject_random_faults(
        &mut self,
        clients: impl IntoIterator<Item = ClientId>,
        length: Duration,
    ) {
        let clients: Vec<_> = clients.into_iter().collect();
        assert!(!self.nodes.is_empty(), "add the nodes before drawing faults for them");
        assert!(length >= Duration::from_millis(1), "random faults need at least a millisecond");
        for client in &clients {
            assert!(client.0 < self.devices.len(), "add {client} before drawing faults for it");
        }
        let plan = &mut self.fault_plan;
        let rng = self.out.env.seed.rng("random faults", plan.draw_count);
        plan.draw_count += 1;
        let mut drawn = plan.drawn.borrow_mut();
        for next in draw_faults(rng, self.nodes.len(), &clients, length) {
            if plan.only.as_ref().is_none_or(|only| only.contains(&drawn.len())) {
                self.out.env.schedule_after(next.at, Task::Inject(next.fault, next.duration));
            }
            drawn.push(DrawnFault { at: self.out.env.now + next.at, ..next });
        }
    }

    pub(crate) fn with_fault_plan(self, fault_plan: FaultPlan) -> Self {
        Self { fault_plan, ..self }
    }
}

impl fmt::Display for DrawnFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:8.3} s  {}", self.at.as_secs_f64(), self.fault)?;
        if self.fault.happens_once() { Ok(()) } else { write!(f, ", for {:?}", self.duration) }
    }
}
