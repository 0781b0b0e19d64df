//! Prints the picture of a short story, in which Alice sends to Bob while things go wrong.

use waku_sim::{ALICE, BOB, CHAT, Fault, NodeId, World, secs, seed};

fn main() {
    let mut world = World::new(seed(1)).with_timeline().nodes(3).clients(2);
    world.subscribe(BOB, CHAT);
    world.run_for(secs(2));

    for second in 2..90 {
        match second {
            8 => world.inject_for(Fault::Crash(NodeId(0)), secs(12)),
            28 => world.inject_for(Fault::BlackHole(BOB), secs(22)),
            62 => world.inject_for(Fault::BlackHole(ALICE), secs(14)),
            _ => {}
        }
        if second % 2 == 0 {
            world.send(ALICE, CHAT, format!("at {second} s"));
        }
        world.run_for(secs(1));
    }

    assert_eq!(world.received(BOB).len(), 44);
    print!("{}", world.timeline().expect("the world keeps one").to_svg());
}
