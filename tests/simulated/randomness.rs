//! Randomness for ciphers follows the seed in the simulator, and nowhere else.

use waku_adapter_smol::encryption::{ClientRng, Symmetric, SymmetricKey, TryRng};
use waku_adapter_smol::sim::{self, ALICE, CHAT, ClientSpec, Fault, World, secs, seed, topic};
use waku_adapter_smol::{Client, Network};

use crate::Notes;

/// Runs a client twice. Returns what each run has drawn first, with its generator.
fn draw_in_two_runs(number: u64) -> (World, Vec<(u64, ClientRng)>) {
    let drawn = Notes::new();
    let notes = drawn.clone();
    let draw = sim::app(move |client| {
        notes.push((client.rng().try_next_u64().unwrap(), client.rng()));
        async move { client.closed().await }
    });
    let mut world = World::new(seed(number)).with_client(ClientSpec::new().program(draw));
    world.inject_for(Fault::Kill(ALICE), secs(1));
    world.run_for(secs(2));
    (world, drawn.all())
}

#[test]
fn each_seed_and_each_run_has_its_own_numbers() {
    let numbers = |seed| draw_in_two_runs(seed).1.into_iter().map(|it| it.0).collect::<Vec<_>>();

    assert_eq!(numbers(1), numbers(1));
    assert_ne!(numbers(1)[0], numbers(1)[1]);
    assert_ne!(numbers(1)[0], numbers(2)[0]);
}

#[test]
fn seeded_randomness_encrypts_nothing_for_a_real_client() {
    let (_world, mut drawn) = draw_in_two_runs(1);
    let (_, seeded) = drawn.pop().unwrap();
    let (real, _driver) = Client::builder(Network::cluster(66, 8)).build().unwrap();
    let send_with = |rng| {
        let cipher = Symmetric::new(SymmetricKey::from_bytes(&[1; 32]), rng);
        real.topic(topic(CHAT), cipher).send("secret").map(drop)
    };

    send_with(real.rng()).unwrap();
    send_with(seeded.clone()).unwrap_err();
    let refusal = seeded.clone().try_next_u64().unwrap_err().to_string();
    assert!(refusal.contains("simulated client"), "{refusal}");
}

#[test]
fn real_clients_draw_different_numbers() {
    let draw = || {
        let (client, _driver) = Client::builder(Network::cluster(66, 8)).build().unwrap();
        client.rng().try_next_u64().unwrap()
    };

    assert_ne!(draw(), draw());
}
