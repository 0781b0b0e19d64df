//! The example messenger under kills and cuts, with its encryption on.

#[expect(dead_code, reason = "its main function and its sockets")]
#[path = "../../adapter-smol/examples/messenger/main.rs"]
mod example;

use std::fs;

use tempfile::TempDir;
use waku_adapter_smol::encryption::SymmetricKey;
use waku_adapter_smol::sim::{self, ALICE, BOB, ClientSpec, Disk, Fault, World, secs, seed};

use self::example::app::{Profile, chat};
use crate::{Notes, run_in_another_process};

struct User {
    keyboard: smol::channel::Sender<String>,
    /// All that has been shown, in every run.
    screen: Notes<String>,
}

impl User {
    /// Gives the user, and the client to add to a world. Photos and key files are real files.
    fn new(name: &'static str, folder: &TempDir) -> (Self, ClientSpec) {
        let (keyboard, lines) = smol::channel::unbounded();
        let user = Self { keyboard, screen: Notes::new() };
        let (screen, disk, photos) =
            (user.screen.clone(), Disk::default(), folder.path().join(name));
        let messenger = sim::app(move |client| {
            let rooms = Box::new(disk.clone());
            let profile = Profile { name: name.into(), rooms, photos: photos.clone() };
            let screen = screen.clone();
            chat(client, profile, lines.clone(), move |line| screen.push(line))
        });
        (user, ClientSpec::new().storage(true).program(messenger))
    }

    fn types(&self, line: impl Into<String>) {
        self.keyboard.try_send(line.into()).unwrap();
    }

    /// The rest of each line that starts with `start`, since the messenger last started.
    fn last_run_shows(&self, start: &str) -> Vec<String> {
        let screen = self.screen.all();
        let mut runs = screen.rsplit(|line| line.ends_with("you are writing here"));
        let since_the_start = runs.next().unwrap();
        since_the_start.iter().filter_map(|line| Some(line.strip_prefix(start)?.into())).collect()
    }
}

/// Alice and Bob talk, send a photo and change their key, while both are killed and cut off.
fn talk_through_faults(number: u64) -> World {
    let folder = TempDir::new().unwrap();
    let file = |name: &str, content: &[u8]| {
        fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let [old_key, new_key] = [1, 2].map(|byte| {
        file(&format!("{byte}.key"), SymmetricKey::from_bytes(&[byte; 32]).reveal().as_bytes())
    });
    let photo: Vec<u8> = (0..=250).cycle().take(200_000).collect();
    let (alice, alices_client) = User::new("alice", &folder);
    let (bob, bobs_client) = User::new("bob", &folder);
    let mut world =
        World::new(seed(number)).nodes(3).with_client(alices_client).with_client(bobs_client);
    alice.types(format!("/join red {old_key}"));
    bob.types(format!("/join red {old_key}"));
    world.settle();

    // Alice writes into a cut, and is killed before anything has left. Bob is away meanwhile.
    world.inject_for(Fault::Kill(BOB), secs(90));
    world.inject_for(Fault::BlackHole(ALICE), secs(20));
    alice.types("one");
    alice.types(format!("/photo {}", file("holiday", &photo)));
    world.run_for(secs(5));
    world.inject_for(Fault::Kill(ALICE), secs(30));
    world.run_for(secs(150));

    assert_eq!(bob.last_run_shows("[red] <alice>: "), ["one"]);
    let [saved] = &bob.last_run_shows("[red] <alice> sent a photo: ")[..] else {
        panic!("{:#?}", bob.screen.all());
    };
    assert!(fs::read(saved).unwrap() == photo);
    assert_eq!(alice.last_run_shows("[red] #1 ✓✓ "), ["<bob>"]);

    // The new key outlasts a kill, and opens what came during a cut.
    alice.types(format!("/key {new_key}"));
    bob.types(format!("/key {new_key}"));
    world.run_for(secs(1));
    world.inject_for(Fault::Kill(ALICE), secs(5));
    world.inject_for(Fault::BlackHole(ALICE), secs(60));
    bob.types("two");
    world.run_for(secs(180));

    assert_eq!(alice.last_run_shows("[red] <bob>: "), ["two"]);
    assert_eq!(bob.last_run_shows("[red] #1 ✓✓ "), ["<alice>"]);
    world
}

#[test]
#[ignore = "another test runs it in a process of its own"]
fn prints_its_trace_hash() {
    println!("the trace hash is {}.", talk_through_faults(1).trace_hash());
}

#[test]
fn nothing_is_lost_and_the_same_seed_gives_the_same_trace_in_another_process() {
    let hash = talk_through_faults(1).trace_hash();

    let output = run_in_another_process("messenger::prints_its_trace_hash", &[]);

    assert!(output.contains(&format!("the trace hash is {hash}.")), "{output}");
    assert_ne!(talk_through_faults(2).trace_hash(), hash);
}
