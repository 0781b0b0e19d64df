//! Runs a user's own test over many seeds, and shrinks the faults of the first that fails.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::error::Error;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::{env, fmt, thread};

use super::panic_message;
use crate::fault::Fault;
use crate::names::{Seed, seed};
use crate::world::{DrawnFault, FaultPlan, World};

/// Names the one run to repeat: a seed, and after a colon the numbers of the faults to inject.
const RERUN_VARIABLE: &str = "WAKU_SIM_SEED";

thread_local! {
    /// This thread is shrinking, so its panics are expected, and are not printed.
    static IS_SHRINKING: Cell<bool> = const { Cell::new(false) };
}

/// A seed on which a test has failed, with the fewest faults that still make it fail. It is shown as
/// a report for a person, also by `Debug`, so that a test can return it.
#[derive(Clone, PartialEq, Eq)]
pub struct SeedFailure {
    seed: Seed,
    /// The text of the test's error or panic.
    message: String,
    /// The faults that were injected, each with its number among those that were drawn.
    faults: Vec<(usize, DrawnFault)>,
    drawn_count: usize,
    /// The name of the thread, which under `cargo test` is that of the test.
    test_name: Option<String>,
}

/// Gives `test` an empty world for each of `seeds`, until it returns an error or panics.
///
/// The test adds its nodes and clients, calls [`World::inject_random_faults`], runs the world, and
/// asserts what its application promises. After a failure it is run again with ever fewer of that
/// seed's faults, so it must keep no state from one call to the next.
///
/// The report ends with a command that sets `WAKU_SIM_SEED`. With that variable, only the run that
/// it names is made.
///
/// ```
/// use waku_sim::{ALICE, BOB, CHAT, check_seeds, secs};
///
/// check_seeds(0..3, |world| {
///     let mut world = world.nodes(3).clients(2);
///     world.subscribe(BOB, CHAT);
///     world.settle();
///
///     world.inject_random_faults([BOB], secs(30));
///     world.send(ALICE, CHAT, "hello");
///     world.finish()?;
///
///     assert_eq!(world.outcomes(ALICE).len(), 1);
///     Ok(())
/// })?;
/// # Ok::<(), waku_sim::SeedFailure>(())
/// ```
///
/// # Panics
/// If there is no seed, or if `WAKU_SIM_SEED` is malformed.
#[track_caller]
pub fn check_seeds(
    seeds: impl IntoIterator<Item = u64>,
    mut test: impl FnMut(World) -> Result<(), Box<dyn Error>>,
) -> Result<(), SeedFailure> {
    if let Some(text) = env::var_os(RERUN_VARIABLE) {
        let Some((seed, only)) = text.to_str().and_then(parse_rerun) else {
            panic!("{RERUN_VARIABLE} is {text:?}, but must be a seed, as in 17 or 17:2,5");
        };
        return run(&mut test, seed, only);
    }
    let mut seeds = seeds.into_iter().peekable();
    assert!(seeds.peek().is_some(), "there is no seed to check");
    for number in seeds {
        run(&mut test, seed(number), None).map_err(|failure| shrink(&mut test, failure))?;
    }
    Ok(())
}

fn parse_rerun(text: &str) -> Option<(Seed, Option<BTreeSet<usize>>)> {
    let Some((number, faults)) = text.trim().split_once(':') else {
        return Some((seed(text.trim().parse().ok()?), None));
    };
    let faults = faults.split_terminator(',').map(|number| number.parse().ok());
    Some((seed(number.parse().ok()?), Some(faults.collect::<Option<_>>()?)))
}

/// Runs the test once, with `only` these of the seed's faults, or with all of them.
fn run(
    test: &mut impl FnMut(World) -> Result<(), Box<dyn Error>>,
    seed: Seed,
    only: Option<BTreeSet<usize>>,
) -> Result<(), SeedFailure> {
    let plan = FaultPlan::new(only);
    let world = World::new(seed).with_fault_plan(plan.clone());
    let message = match catch_unwind(AssertUnwindSafe(|| test(world))) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => panic_message(panic.as_ref()).into(),
    };
    let drawn = plan.drawn.take();
    let drawn_count = drawn.len();
    let mut faults: Vec<_> = drawn.into_iter().enumerate().collect();
    faults.retain(|(number, _)| plan.only.as_ref().is_none_or(|only| only.contains(number)));
    let test_name = thread::current().name().filter(|name| *name != "main").map(String::from);
    Err(SeedFailure { seed, message, faults, drawn_count, test_name })
}

/// Leaves out one fault after another, until the test needs each of the rest to fail.
fn shrink(
    test: &mut impl FnMut(World) -> Result<(), Box<dyn Error>>,
    mut smallest: SeedFailure,
) -> SeedFailure {
    silence_panics_while_shrinking();
    IS_SHRINKING.set(true);
    loop {
        let count_before = smallest.faults.len();
        for left_out in smallest.numbers().into_iter().rev() {
            let mut only = smallest.numbers();
            only.remove(&left_out);
            if let Err(smaller) = run(test, smallest.seed, Some(only)) {
                smallest = smaller;
            }
        }
        if smallest.faults.len() == count_before {
            IS_SHRINKING.set(false);
            return smallest;
        }
    }
}

/// Wraps the process's panic hook, once. It goes on getting every panic of any other thread.
fn silence_panics_while_shrinking() {
    static WRAPPED: Once = Once::new();
    WRAPPED.call_once(|| {
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_SHRINKING.get() {
                hook(panic);
            }
        }));
    });
}

impl SeedFailure {
    /// The seed on which the test failed.
    pub fn seed(&self) -> Seed {
        self.seed
    }

    /// The text of the test's error or panic, in the run with the fewest faults.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The faults without any one of which the test passes, in the order in which they were drawn.
    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        self.faults.iter().map(|(_, drawn)| drawn.fault)
    }

    fn numbers(&self) -> BTreeSet<usize> {
        self.faults.iter().map(|(number, _)| *number).collect()
    }
}

impl fmt::Display for SeedFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, message, faults, drawn_count, test_name } = self;
        writeln!(f, "seed {seed} fails: {message}")?;
        writeln!(f, "It takes {} of its {drawn_count} random faults:", faults.len())?;
        for (_, fault) in faults {
            writeln!(f, "{fault}")?;
        }
        let numbers: Vec<_> = faults.iter().map(|(number, _)| number.to_string()).collect();
        write!(f, "To run it again: {RERUN_VARIABLE}={seed}:{} cargo ", numbers.join(","))?;
        match test_name {
            Some(name) => write!(f, "test -- --exact {name}"),
            None => write!(f, "run"),
        }
    }
}

impl fmt::Debug for SeedFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for SeedFailure {}
