//! Version 1 payloads, as an application uses them for plain messages.

use fastrand::Rng;
use getrandom::SysRng;
use waku_machine::proto::cipher::{CipherError, Opened, Plain, Sealed};
use waku_machine::proto::encryption::{Ecies, PrivateKey, Symmetric, SymmetricKey};
use waku_machine::proto::{Bytes, Cipher};
use waku_machine::{Item, Outgoing};
use waku_sim::{ALICE, BOB, CHAT, World, seed, topic};

fn private(byte: u8) -> PrivateKey {
    PrivateKey::from_bytes(&[byte; 32]).unwrap()
}

/// Four ciphers under one secret: symmetric and ECIES, and then both again with a signature.
fn ciphers(secret: u8) -> [Box<dyn Cipher>; 4] {
    let symmetric = || Symmetric::new(SymmetricKey::from_bytes(&[secret; 32]), SysRng);
    let ecies = || {
        Ecies::new(SysRng).encrypt_to(private(secret).public_key()).decrypt_with(private(secret))
    };
    [
        Box::new(symmetric()),
        Box::new(ecies()),
        Box::new(symmetric().sign(private(9))),
        Box::new(ecies().sign(private(9))),
    ]
}

#[test]
fn any_plaintext_comes_back_with_its_signer_and_never_looks_the_same() {
    let mut rng = Rng::with_seed(1);
    for (index, mut cipher) in ciphers(1).into_iter().enumerate() {
        let signer = (index >= 2).then(|| private(9).public_key().into());
        for len in [0, 1, 188, 189, 253, 254, 255, 256, 65_535, 65_536] {
            let plaintext: Bytes = (0..len).map(|_| rng.u8(..)).collect();
            let [sealed, again] = [(); 2].map(|()| cipher.seal(plaintext.clone()).unwrap());
            assert_ne!(sealed.payload[..16], again.payload[..16]);
            assert!(sealed.version == 1 && sealed.payload.len() <= len + cipher.overhead());
            assert_eq!(cipher.open(&sealed), Ok(Opened::new(plaintext, signer.clone())));
        }
    }
}

#[test]
fn altered_or_cut_payload_and_another_key_do_not_decrypt() {
    for (mut cipher, mut other) in ciphers(1).into_iter().zip(ciphers(2)).take(2) {
        let sealed = cipher.seal("hi".into()).unwrap();
        assert_eq!(other.open(&sealed), Err(CipherError::Undecryptable));
        for place in 0..sealed.payload.len() {
            let mut altered = sealed.payload.to_vec();
            altered[place] ^= 1 << (place % 8);
            for payload in [altered.into(), sealed.payload.slice(..place)] {
                assert_eq!(cipher.open(&Sealed::new(payload, 1)), Err(CipherError::Undecryptable));
            }
        }
    }
}

#[test]
fn wrong_version_and_absent_key_are_named() {
    let [mut symmetric, ..] = ciphers(1);
    let sealed = symmetric.seal("hi".into()).unwrap();
    let mut keyless = Ecies::new(SysRng);
    let errors = [
        symmetric.open(&Sealed::new("hi", 0)).unwrap_err(),
        Plain.open(&sealed).unwrap_err(),
        keyless.open(&sealed).unwrap_err(),
        keyless.seal("hi".into()).unwrap_err(),
    ];
    let expected = [
        "the payload does not decrypt: it is for another key, or it was altered",
        "the payload has version 1, but this cipher reads version 0",
        "the cipher has no private key to decrypt with",
        "the cipher has no public key to encrypt to",
    ];
    assert_eq!(errors.map(|error| error.to_string()), expected);
}

#[test]
fn sealed_message_crosses_the_network() {
    let [.., mut cipher] = ciphers(1);
    let mut world = World::new(seed(1)).nodes(2).clients(2);
    world.subscribe(BOB, CHAT);
    world.settle();
    let Sealed { payload, version, .. } = cipher.seal("hi".into()).unwrap();
    world.client(ALICE).send(Outgoing::new(topic(CHAT), payload).version(version)).unwrap();
    world.settle();

    let [(_, Item::Message(received))] = world.items(BOB) else { panic!() };
    assert_eq!(cipher.open(&received.message().into()).unwrap().plaintext, "hi");
}
