//! One script of requests gets the same answers from a simulated node as from real nwaku.

mod script;

use std::time::SystemTime;

use waku_adapter_smol::proto::Protocol;
use waku_adapter_smol::{Bytes, timestamp};
use waku_sim::{NodeId, World, seed};
use waku_tests::nwaku::Nwaku;
use waku_tests::real;

use self::script::{Request, script, verdict};
use crate::js_waku;
use crate::process::Waku;

/// Makes each request of `script` through `ask`, and returns a line for each answer.
fn answers(script: Vec<Request>, mut ask: impl FnMut(Protocol, Bytes) -> Bytes) -> Vec<String> {
    let answer = |Request { name, protocol, frame }| {
        format!("{name}: {}", verdict(protocol, ask(protocol, frame)))
    };
    script.into_iter().map(answer).collect()
}

#[test]
fn simulated_node_answers_as_nwaku_does() {
    let Some(mut command) = js_waku::script("raw.ts") else { return };
    let Some([nwaku, _relay_peer]) = Nwaku::fleet() else { return };
    command.args([&nwaku.websocket.to_string(), "66", "8"]);
    let mut carrier = Waku::start(command);
    carrier.next("connected");
    let of_nwaku = answers(script(timestamp(SystemTime::now())), |protocol, frame| {
        carrier.write(format!("{protocol} {}\n", hex::encode(frame)));
        hex::decode(carrier.next("response")["hex"].as_str().unwrap()).unwrap().into()
    });

    let mut world = World::new(seed(1)).with_network(real::network()).nodes(2);
    world.settle();
    let simulated =
        answers(script(world.wall()), |protocol, frame| world.ask(NodeId(0), protocol, frame));

    println!("{}", of_nwaku.join("\n"));
    let differences: Vec<_> = of_nwaku.iter().zip(&simulated).filter(|(a, b)| a != b).collect();
    assert!(differences.is_empty(), "from nwaku, and then simulated: {differences:#?}");
}
