//! What the many-seeds call draws, and what it reports.

use std::collections::BTreeSet;

use waku_adapter_smol::sim::{
    ALICE, BOB, ClientId, Fault, SeedFailure, World, check_seeds, secs, seed,
};

use crate::run_in_another_process;

/// Runs a minute of random faults for Bob. Returns the clients that were ever seen not to run.
fn stopped_clients(world: World) -> BTreeSet<ClientId> {
    let mut world = world.nodes(2).clients(2);
    world.inject_random_faults([BOB], secs(60));
    let mut stopped = BTreeSet::new();
    for _ in 0..60 {
        world.run_for(secs(1));
        stopped.extend([ALICE, BOB].into_iter().filter(|client| !world.is_running(*client)));
    }
    stopped
}

#[test]
fn faults_befall_only_the_named_clients() {
    let stopped = (0..20).flat_map(|number| stopped_clients(World::new(seed(number))));

    assert_eq!(stopped.collect::<BTreeSet<_>>(), [BOB].into());
}

#[test]
#[ignore = "it fails on purpose, in the processes of other tests"]
fn bob_never_stops() -> Result<(), SeedFailure> {
    check_seeds(0..20, |world| {
        println!("a run begins");
        assert!(stopped_clients(world).is_empty(), "Bob has stopped");
        Ok(())
    })
}

#[test]
fn report_has_the_one_fault_that_matters_and_a_line_that_repeats_only_that_run() {
    let report = |output: &str| output[output.find("Error: seed ").unwrap()..].to_owned();
    let output = run_in_another_process("seeds::bob_never_stops", &[]);
    assert_eq!(output.matches("panicked at").count(), 1, "{output}");
    assert!(output.contains("fails: Bob has stopped\nIt takes 1 of its "), "{output}");

    let (_, line) = output.split_once("To run it again: WAKU_SIM_SEED=").unwrap();
    let (run, command) = line.lines().next().unwrap().split_once(' ').unwrap();
    assert_eq!(command, "cargo test -- --exact seeds::bob_never_stops");
    let again = run_in_another_process("seeds::bob_never_stops", &[("WAKU_SIM_SEED", run)]);

    assert_eq!(again.matches("a run begins").count(), 1);
    assert_eq!(report(&again), report(&output));
}

#[test]
fn malformed_seed_to_repeat_is_refused() {
    let output = run_in_another_process("seeds::bob_never_stops", &[("WAKU_SIM_SEED", "7:x")]);

    assert!(output.contains(r#"WAKU_SIM_SEED is "7:x", but must be a seed"#), "{output}");
}

#[test]
fn failure_that_no_fault_causes_is_shrunk_to_none() {
    let failure = check_seeds(5..20, |world| {
        stopped_clients(world);
        Err("always".into())
    })
    .unwrap_err();

    assert_eq!((failure.seed(), failure.message()), (seed(5), "always"));
    assert_eq!(failure.faults().collect::<Vec<Fault>>(), []);
}
