//! The example bot under random faults, as it is and with a mistake.

#[expect(dead_code, reason = "its main function and its sockets")]
#[path = "../../adapter-libp2p/examples/bot.rs"]
mod example;

use std::error::Error;

use waku_adapter_libp2p::sim::{
    self, ALICE, App, BOB, ClientSpec, Fault, World, check_seeds, millis, secs, seed,
};
use waku_adapter_libp2p::{Client, Item, Outgoing, Runtime, StreamExt};

use self::example::LOBBY;
use crate::Notes;

type Log = Notes<String>;

fn bot(log: Log) -> App {
    sim::app(move |client| {
        let log = log.clone();
        async move { example::answer(&client, |line| log.push(line)).await }
    })
}

/// The example's loop, but for one line: it acknowledges a ping before the answer is saved.
async fn answer_hastily(client: Client<impl Runtime>, log: Log) -> Result<(), Box<dyn Error>> {
    let mut lobby = client.subscribe([LOBBY.parse()?])?;
    while let Some(item) = lobby.next().await {
        lobby.acknowledge();
        match item {
            Item::Message(message) => {
                let Some(rest) = message.payload().strip_prefix(b"ping") else { continue };
                let pong = Outgoing::new(LOBBY.parse()?, [b"pong", rest].concat());
                client.send_when_room(pong).await?.durable().await?;
                log.push(format!("answered {:?}", message.payload()));
            }
            Item::Gap(gap) => log.push(format!("pings may be missing: {}", gap.cause)),
            _ => {}
        }
    }
    Ok(())
}

/// Alice pings in bursts, which are larger than the bot's outbox. The bot must answer each ping
/// that the Stores hold, unless it says that pings may be missing.
fn answers_every_ping(world: World, bot: impl Fn(Log) -> App) -> Result<(), Box<dyn Error>> {
    let log = Log::new();
    let bob = ClientSpec::new().storage(true).configure(|it| it.outbox_capacity(2, 100_000));
    let mut world = world.nodes(3).clients(1).with_client(bob.program(bot(log.clone())));
    world.subscribe(ALICE, LOBBY);
    world.settle();

    world.inject_random_faults([BOB], secs(60));
    for burst in 0..6 {
        for number in burst * 5..(burst + 1) * 5 {
            world.send(ALICE, LOBBY, format!("ping {number}"));
        }
        world.run_for(secs(10));
    }
    world.finish()?;

    let log = log.all();
    if log.iter().any(|line| line.starts_with("pings may be missing")) {
        return Ok(());
    }
    for number in 0..30 {
        let copies = world.copies(format!("ping {number}").as_bytes());
        let is_stored = copies.iter().any(|(hash, _)| world.stores_of(*hash).len() == 3);
        // A kill can fall between saving the answer and logging that.
        let is_answered = log.contains(&format!("answered b\"ping {number}\""))
            || world.received(ALICE).contains(&format!("pong {number}").into());
        assert!(is_answered || !is_stored, "ping {number} was never answered");
    }
    Ok(())
}

#[test]
fn answers_what_came_while_it_was_killed_or_cut_off() {
    let bob = ClientSpec::new().storage(true).program(bot(Log::new()));
    let mut world = World::new(seed(1)).nodes(3).clients(1).with_client(bob);
    world.subscribe(ALICE, LOBBY);
    world.settle();

    for (number, fault) in [Fault::Kill(BOB), Fault::BlackHole(BOB)].into_iter().enumerate() {
        world.inject_for(fault, secs(60));
        world.send(ALICE, LOBBY, format!("ping {number}"));
        world.run_for(secs(180));
    }

    assert_eq!(world.received(ALICE), ["ping 0", "ping 1", "pong 0", "pong 1"]);
    world.finish().unwrap();
}

#[test]
fn ping_that_waits_for_room_at_a_shutdown_is_answered_by_the_next_run() {
    let bob = ClientSpec::new().storage(true).configure(|it| it.outbox_capacity(1, 100_000));
    let mut world =
        World::new(seed(1)).nodes(3).clients(1).with_client(bob.program(bot(Log::new())));
    world.subscribe(ALICE, LOBBY);
    world.settle();

    for number in 0..2 {
        world.send(ALICE, LOBBY, format!("ping {number}"));
    }
    world.run_for(millis(100));
    world.inject_for(Fault::Quit(BOB), secs(10));
    world.run_for(secs(60));

    assert_eq!(world.received(ALICE), ["ping 0", "ping 1", "pong 0", "pong 1"]);
}

#[test]
fn answers_every_ping_under_random_faults() {
    check_seeds(0..20, |world| answers_every_ping(world, bot)).unwrap();
}

#[test]
fn acknowledging_before_saving_is_found_and_shrunk_to_a_restart() {
    let hasty = |log: Log| sim::app(move |client| answer_hastily(client, log.clone()));

    let failure = check_seeds(0..20, |world| answers_every_ping(world, hasty)).unwrap_err();

    assert!(failure.message().ends_with("was never answered"), "{failure}");
    assert!(failure.faults().count() <= 4, "{failure}");
    assert!(failure.faults().any(|it| it == Fault::Kill(BOB) || it == Fault::Quit(BOB)));
}
