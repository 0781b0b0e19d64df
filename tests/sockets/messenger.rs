//! The example messenger, as its users see it.

#[expect(dead_code, reason = "its main function")]
#[path = "../../adapter-smol/examples/messenger/main.rs"]
mod example;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tempfile::TempDir;
use waku_adapter_smol::channel::Config;
use waku_adapter_smol::encryption::{EncryptedStorage, Symmetric, SymmetricKey, SysRng};
use waku_adapter_smol::{Builder, Client, Node, PeerAddress, Smol, StateDirectory};
use waku_tests::real::{TIMEOUT, network, nodes, soon, tcp, until};
use waku_tests::state::files_contain;

/// Two service nodes, and a folder for everybody's files.
struct Stage {
    nodes: Vec<Node>,
    folder: TempDir,
}

/// A running messenger.
struct User {
    keyboard: smol::channel::Sender<String>,
    screen: mpsc::Receiver<String>,
    /// Every line that has been taken from the screen.
    seen: Vec<String>,
    thread: JoinHandle<Result<(), String>>,
}

fn key(byte: u8) -> SymmetricKey {
    SymmetricKey::from_bytes(&[byte; 32])
}

/// The channel of the room `red`.
fn red() -> Config {
    Config::new("/messenger/1/red/proto".parse().unwrap(), "red".parse().unwrap())
}

impl Stage {
    fn new() -> Self {
        Self { nodes: smol::block_on(nodes::<Smol>(2)), folder: TempDir::new().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and returns its path as it is typed.
    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    fn key_file(&self, byte: u8) -> String {
        self.file(&format!("{byte}.key"), key(byte).reveal().as_str())
    }

    /// A client that is not the messenger.
    fn client(&self) -> Builder<Smol> {
        Client::builder(network()).peers(tcp(&self.nodes))
    }

    fn start(&self, name: &str) -> User {
        self.start_with(name, key(0), tcp(&self.nodes))
    }

    fn start_offline(&self, name: &str) -> User {
        self.start_with(name, key(0), Vec::new())
    }

    fn start_with(&self, name: &str, state_key: SymmetricKey, peers: Vec<PeerAddress>) -> User {
        let directory = self.path(name);
        let settings = example::Settings { name: name.into(), directory, state_key, peers };
        let (keyboard, lines) = smol::channel::unbounded();
        let (show, screen) = mpsc::channel();
        let thread = thread::spawn(move || {
            let run = example::run(settings, lines, |line| show.send(line).unwrap());
            smol::block_on(run).map_err(|error| error.to_string())
        });
        User { keyboard, screen, seen: Vec::new(), thread }
    }
}

impl User {
    fn types(&self, line: &str) {
        self.keyboard.try_send(line.into()).unwrap();
    }

    /// Waits until a line has been shown that starts with `start`, and returns the rest of it.
    #[track_caller]
    fn sees(&mut self, start: &str) -> String {
        loop {
            if let Some(rest) = self.seen.iter().find_map(|line| line.strip_prefix(start)) {
                return rest.into();
            }
            match self.screen.recv_timeout(TIMEOUT) {
                Ok(line) => self.seen.push(line),
                Err(error) => panic!("no {start:?} ({error}) in {:#?}", self.seen),
            }
        }
    }

    /// Quits, and returns all that this run has shown.
    fn quits(mut self) -> Vec<String> {
        self.types("/quit");
        self.thread.join().unwrap().unwrap();
        self.seen.extend(self.screen.try_iter());
        self.seen
    }
}

/// The lines that have `part` in them.
fn lines_with<'a>(lines: &'a [String], part: &str) -> Vec<&'a str> {
    lines.iter().map(String::as_str).filter(|line| line.contains(part)).collect()
}

#[test]
fn friends_talk_in_rooms_with_ticks_a_photo_a_key_change_and_restarts() {
    let stage = Stage::new();
    let [old_key, new_key, blue_key] = [1, 2, 3].map(|byte| stage.key_file(byte));

    // Alice writes in two rooms while nobody is there, and leaves.
    let mut alice = stage.start("alice");
    alice.types(&format!("/join blue {blue_key}"));
    alice.types("a note to myself");
    alice.types(&format!("/join red {old_key}"));
    alice.types("is anybody there?");
    alice.sees("[blue] #1 ✓");
    alice.sees("[red] #1 ✓");
    assert_eq!(lines_with(&alice.quits(), "✓✓"), [""; 0]);

    // Bob reads the room's past, and answers. Alice gets her second tick when she is back.
    let mut bob = stage.start("bob");
    bob.types(&format!("/join red {old_key}"));
    bob.sees("[red] <alice>: is anybody there?");
    bob.types("I'm here");
    bob.sees("[red] #1 ✓");
    let mut alice = stage.start("alice");
    alice.sees("[red] #1 you: is anybody there?");
    alice.sees("[red] <bob>: I'm here");
    alice.sees("[red] #1 ✓✓ <bob>");

    alice.types("/room red");
    alice.types("/typing");
    bob.sees("[red] <alice> is typing");

    // Both see a photo on its way, and Bob's copy is named without Alice having a say.
    let photo: Vec<u8> =
        b"\x89PNG".iter().copied().chain((0..=250).cycle().take(400_000)).collect();
    alice.types(&format!("/photo {}", stage.file("my holiday.png", &photo)));
    assert!(alice.sees("[red] #2 1 of ").ends_with(" parts sent"));
    bob.sees("[red] <alice> is sending: 1 of ");
    let saved = PathBuf::from(bob.sees("[red] <alice> sent a photo: "));
    assert!(fs::read(&saved).unwrap() == photo);
    assert_eq!(saved.parent().unwrap(), stage.path("bob/photos/red"));
    assert!(!saved.to_str().unwrap().contains("holiday"));
    alice.sees("[red] #2 ✓✓ <bob>");

    // They change the key. Carol gets only the new one, and reads only what it has sealed.
    for user in [&mut alice, &mut bob] {
        user.types(&format!("/key {new_key}"));
        user.sees("[red] the key is changed");
    }
    alice.types("welcome, Carol");
    alice.sees("[red] #3 ✓✓ <bob>");
    let mut carol = stage.start("carol");
    carol.types(&format!("/join red {new_key}"));
    carol.sees("[red] <alice>: welcome, Carol");
    carol.sees("[red] earlier messages are not shown: they are under another key");
    carol.types("thank you");
    alice.sees("[red] #3 ✓✓ <carol>");
    alice.sees("[red] <carol>: thank you");
    bob.sees("[red] <carol>: thank you");
    let carols_screen = carol.quits();
    assert_eq!(lines_with(&carols_screen, "<alice>"), ["[red] <alice>: welcome, Carol"]);
    assert_eq!(lines_with(&carols_screen, "<bob>:"), [""; 0]);
    assert_eq!(lines_with(&bob.quits(), "note to myself"), [""; 0]);
    alice.quits();

    // With no network at all, a restart shows the conversation and its ticks.
    let alices_screen = stage.start_offline("alice").quits();
    let said: Vec<_> = alices_screen.iter().map(|it| it.split(" ✓✓").next().unwrap()).collect();
    let expected = [
        "[blue] #1 you: a note to myself",
        "[blue] you are writing here",
        "[red] #1 you: is anybody there?",
        "[red] <bob>: I'm here",
        "[red] #2 you sent a photo of 400004 bytes",
        "[red] #3 you: welcome, Carol",
        "[red] <carol>: thank you",
        "[red] you are writing here",
    ];
    assert_eq!(said[..expected.len()], expected);
    assert_eq!(alices_screen[5], "[red] #3 you: welcome, Carol ✓✓ <bob> ✓✓ <carol>");

    // The new key is still the current one after a restart.
    let mut bob = stage.start("bob");
    assert_eq!(Path::new(&bob.sees("[red] <alice> sent a photo: ")), saved);
    bob.types("back again");
    let mut carol = stage.start("carol");
    carol.sees("[red] <bob>: back again");
    assert_eq!(lines_with(&carol.quits(), "welcome").len(), 1);

    // Bob forgets the room, and nothing of it comes back.
    bob.types("/forget red");
    bob.sees("[red] forgotten");
    bob.quits();
    assert!(!saved.exists());
    assert_eq!(stage.start_offline("bob").quits(), [""; 0]);
    let bob = stage.start_offline("bob");
    bob.types(&format!("/join red {new_key}"));
    assert_eq!(bob.quits(), ["[red] you are writing here"]);
}

#[test]
fn cancelled_line_never_arrives_and_the_others_go_out_after_a_restart() {
    let stage = Stage::new();
    let join = format!("/join red {}", stage.key_file(1));
    let mut alice = stage.start_offline("alice");
    for line in [&join, "first", "a mistake", "last", "/cancel 2"] {
        alice.types(line);
    }
    alice.sees("[red] #2 was not sent: it was cancelled");
    alice.quits();

    let mut alice = stage.start("alice");
    let mut bob = stage.start("bob");
    bob.types(&join);
    bob.sees("[red] <alice>: last");
    alice.sees("[red] #2 ✓✓ <bob>");
    assert_eq!(bob.quits()[1..], ["[red] <alice>: first", "[red] <alice>: last"]);
    assert_eq!(lines_with(&alice.quits(), "mistake"), [""; 0]);
}

#[test]
fn message_that_the_previous_run_left_unread_is_shown_once() {
    let stage = Stage::new();
    let join = format!("/join red {}", stage.key_file(1));
    let [mut alice, bob] = ["alice", "bob"].map(|name| stage.start(name));
    bob.types(&join);
    bob.quits();
    alice.types(&join);
    alice.types("unread");
    alice.sees("[red] #1 ✓");
    // This stands for a run of Bob's that ends between receiving the message and showing it.
    let storage = StateDirectory::open(stage.path("bob/client")).unwrap();
    let client = stage.client().storage(EncryptedStorage::new(storage, key(0))).spawn().unwrap();
    let room = client.join(red(), Symmetric::new(key(1), SysRng)).unwrap();
    smol::block_on(async {
        until("the message", || room.log().len() == 1).await;
        soon("the shutdown", client.shutdown(Duration::ZERO)).await.unwrap();
    });

    let mut bob = stage.start("bob");
    alice.types("later");
    bob.sees("[red] <alice>: later");
    assert_eq!(lines_with(&bob.quits(), "unread"), ["[red] <alice>: unread"]);
    alice.quits();
}

#[test]
fn state_holds_no_text_or_room_key_and_opens_only_with_its_own_key() {
    let stage = Stage::new();
    let alice = stage.start_offline("alice");
    alice.types(&format!("/join red {}", stage.key_file(1)));
    alice.types("top secret");
    alice.quits();

    assert!(!files_contain(stage.path("alice/client"), "top secret"));
    assert!(!files_contain(stage.path("alice/rooms"), key(1).reveal().as_str()));
    let refusal = stage.start_with("alice", key(9), Vec::new()).thread.join().unwrap();
    assert!(refusal.unwrap_err().contains("encrypted under another key"));
    assert_eq!(stage.start_offline("alice").quits()[0], "[red] #1 you: top secret");
}

#[test]
fn others_text_and_names_stay_text() {
    let stage = Stage::new();
    let mut bob = stage.start("bob");
    bob.types(&format!("/join red {}", stage.key_file(1)));
    let client = stage.client().spawn().unwrap();
    let config = red().participant("../\x1b[2J".parse().unwrap());
    let room = client.join(config, Symmetric::new(key(1), SysRng)).unwrap();
    for content in ["\x01\"hé\"\n[red] #1 ✓\u{202e}", "\x7f", "\x02#!/bin/sh"] {
        room.sender().send(content).unwrap();
    }

    let name = r"[red] <../\u{1b}[2J>";
    assert_eq!(bob.sees(&format!("{name}: ")), r#""hé"\n[red] #1 ✓\u{202e}"#);
    bob.sees(&format!("{name} sent something that this version cannot show"));
    let saved = PathBuf::from(bob.sees(&format!("{name} sent a photo: ")));
    assert_eq!(saved.parent().unwrap(), stage.path("bob/photos/red"));
    assert_eq!(saved.extension().unwrap(), "dat");
    bob.quits();
}

#[test]
fn bad_commands_say_what_is_wrong_and_the_messenger_goes_on() {
    let stage = Stage::new();
    let join = format!("/join red {}", stage.key_file(1));
    let large = stage.file("large", vec![0; 16 << 20]);
    let answers = [
        ("hello", "error: choose a room first"),
        ("/dance", "error: there is no command \"/dance\""),
        ("/join red", "error: write it as: /join ROOM KEYFILE"),
        ("/join ../red key", "error: \"../red\" is no name for a room"),
        (&format!("/join red {}", stage.path("absent").display()), "error: cannot read"),
        (&format!("/join red {}", stage.file("text", "hello")), "holds no key"),
        (&join, "[red] you are writing here"),
        (&join, "error: you are in red already"),
        ("/room blue", "error: you are not in a room called blue"),
        ("/forget blue", "error: you are not in a room called blue"),
        ("/cancel soon", "error: write it as: /cancel NUMBER"),
        ("/cancel 7", "error: no message #7 is on its way"),
        ("/photo", "error: write it as: /photo FILE"),
        (&format!("/photo {large}"), "is too large: a photo can have 16777215 bytes"),
        ("/quit now", "error: /quit takes nothing after it"),
        ("/forget red", "[red] forgotten"),
        ("/typing", "error: choose a room first"),
    ];
    let alice = stage.start_offline("alice");
    for (line, _) in answers {
        alice.types(line);
    }

    let screen = alice.quits();
    assert_eq!(screen.len(), answers.len(), "{screen:#?}");
    for ((line, answer), shown) in answers.iter().zip(screen) {
        assert!(shown.contains(answer), "{line} gave {shown}");
    }
}
