//! A group that changes its key.

use waku_machine::channel::{Failure, Keyring, Outcome};
use waku_machine::proto::cipher::{CipherError, Opened, Sealed};
use waku_machine::proto::{Bytes, Cipher};

use super::*;

const OLD: u8 = 1;
const NEW: u8 = 2;

fn key(byte: u8) -> Symmetric<SysRng> {
    Symmetric::new(SymmetricKey::from_bytes(&[byte; 32]), SysRng)
}

/// An application's own cipher, which does not name its key.
struct Nameless(Symmetric<SysRng>);

impl Cipher for Nameless {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        self.0.seal(plaintext)
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        self.0.open(sealed)
    }

    fn overhead(&self) -> usize {
        self.0.overhead()
    }
}

#[test]
fn newcomer_with_only_the_new_key_reads_nothing_old_and_waits_for_nothing() {
    let named: fn(u8) -> Box<dyn Cipher> = |byte| Box::new(key(byte));
    let nameless: fn(u8) -> Box<dyn Cipher> = |byte| Box::new(Nameless(key(byte)));
    let stores = || World::new(seed(1)).nodes(3);
    for (world, cipher) in [(stores(), named), (without_store(1, 1), named), (stores(), nameless)] {
        let (mut world, [alice, bob, carol]) = on(world);
        alice.join(&mut world, lobby(), cipher(OLD));
        bob.join(&mut world, lobby(), cipher(OLD));
        alice.send(&mut world, "old");
        world.settle();
        world.client(ALICE).change_cipher(alice.key(), cipher(NEW)).unwrap();
        world.client(BOB).change_cipher(bob.key(), cipher(NEW)).unwrap();

        carol.join(&mut world, lobby(), cipher(NEW));
        world.run_for(millis(500));
        alice.send(&mut world, "new");
        world.run_for(millis(500));
        assert_eq!(carol.read(), ["OtherKey", "new"]);

        world.run_for(secs(600));
        assert_eq!(carol.read(), ["OtherKey", "new"]);
        assert_eq!(bob.read(), ["old", "new"]);
    }
}

#[test]
fn repair_stays_under_the_old_key_after_a_restart_with_only_the_new_one() {
    let (mut world, [alice, bob, carol]) = on(without_store(1, 1));
    alice.join(&mut world, lobby(), Nameless(key(OLD)));
    alice.send(&mut world, "old");
    world.settle();
    restart(&mut world, ALICE);
    alice.join(&mut world, lobby(), Nameless(key(NEW)));
    alice.send(&mut world, "new");

    bob.join(&mut world, lobby(), Keyring::new(key(OLD)).then(key(NEW)));
    carol.join(&mut world, lobby(), key(NEW));
    world.run_for(secs(600));

    assert_eq!(bob.read(), ["old", "new"]);
    assert_eq!(carol.read().last().unwrap(), "new");
    assert!(!carol.read().contains(&"old".into()));
}

#[test]
fn send_that_has_not_left_at_the_change_goes_out_under_the_key_of_its_time() {
    let (mut world, [alice, bob, carol]) = with_stores();
    world.inject_for(Fault::Paused(ALICE), secs(10));
    alice.join(&mut world, lobby(), key(OLD));
    bob.join(&mut world, lobby(), key(OLD));
    carol.join(&mut world, lobby(), key(NEW));

    let mut session = world.client(ALICE);
    session.send_in_channel(alice.key(), "old").unwrap();
    session.change_cipher(alice.key(), key(NEW)).unwrap();
    session.send_in_channel(alice.key(), "new").unwrap();
    world.run_for(secs(60));

    assert_eq!(bob.read(), ["old"]);
    assert_eq!(carol.read(), ["OtherKey", "new"]);
}

#[test]
fn member_that_gets_the_key_late_reads_what_came_under_it_meanwhile() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), key(OLD));
    bob.join(&mut world, lobby(), key(OLD));
    world.client(ALICE).change_cipher(alice.key(), key(NEW)).unwrap();
    alice.send(&mut world, "new");
    world.settle();
    alice.leave(&mut world);
    assert!(bob.read().is_empty());

    world.client(BOB).change_cipher(bob.key(), key(NEW)).unwrap();
    world.run_for(secs(1));

    assert_eq!(bob.read(), ["new"]);
}

#[test]
fn send_that_was_left_unsealed_goes_out_only_if_its_key_is_given_again() {
    let both = || Keyring::new(key(OLD)).then(key(NEW));
    for (keyring, is_given) in [(both(), true), (Keyring::new(key(NEW)), false)] {
        let (mut world, [alice, bob, carol]) = with_stores();
        alice.join(&mut world, lobby(), key(OLD));
        bob.join(&mut world, lobby(), key(OLD));
        carol.join(&mut world, lobby(), key(NEW));
        let mut session = world.client(ALICE);
        session.send_in_channel(alice.key(), "old").unwrap();
        session.leave(alice.key());
        world.settle();
        assert!(bob.read().is_empty());

        alice.join(&mut world, lobby(), keyring);
        world.run_for(secs(60));

        assert_eq!(bob.read().contains(&"old".into()), is_given);
        assert!(!carol.read().contains(&"old".into()));
        let has_failed = alice.state().outcomes[1] == Outcome::Failed(Failure::UnknownKey);
        assert_eq!(has_failed, !is_given);
    }
}
