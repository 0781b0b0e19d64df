//! Encryption as work that is handed out, so that a machine never calls the application's cipher.

use waku_proto::Cipher;
use waku_proto::cipher::{CipherError, Sealed};

use super::boundary::{Arrival, Transmit};
use crate::Received;

/// One payload of a channel that must be encrypted or decrypted.
#[derive(Debug)]
#[must_use = "a channel waits until its task has been run"]
pub struct CipherTask(pub(super) Work);

#[derive(Debug)]
pub(super) enum Work {
    /// Encrypt this, so that it can be sent.
    Seal(Transmit),
    /// Decrypt this, so that the channel can take it.
    Open(Received),
}

/// What came of a [`CipherTask`].
#[derive(Debug)]
#[must_use = "a channel waits until it is given the output of its task"]
pub struct CipherOutput(pub(super) Done);

#[derive(Debug)]
pub(super) enum Done {
    Sealed(Transmit, Result<Sealed, CipherError>),
    /// `None` if the payload did not decrypt.
    Opened(Option<Arrival>),
}

impl CipherTask {
    /// Calls `cipher`, which must be that of the task's channel, exactly once.
    pub fn run(self, cipher: &mut dyn Cipher) -> CipherOutput {
        CipherOutput(match self.0 {
            Work::Seal(transmit) => {
                let sealed = cipher.seal(transmit.plaintext.clone());
                Done::Sealed(transmit, sealed)
            }
            Work::Open(received) => Done::Opened(open(&received, cipher)),
        })
    }
}

/// Decrypts a message, and adds what the client knows of it. Returns `None` if it does not decrypt.
pub(super) fn open(received: &Received, cipher: &mut dyn Cipher) -> Option<Arrival> {
    let message = received.message();
    let sealed = Sealed::from(message);
    let opened = cipher.open(&sealed).ok()?;
    // The client reports a copy with a new timestamp under the hash of the original, but Stores
    // know the copy by its own hash. Such a copy is marked in `meta`.
    let hash = if message.meta().is_empty() {
        received.hash()
    } else {
        message.hash(received.pubsub_topic())
    };
    let mut arrival = Arrival::new(opened.plaintext).hash(hash).recovered(received.is_recovered());
    if let Some(timestamp) = message.timestamp() {
        arrival = arrival.stamp(timestamp);
    }
    if let Some(signer) = opened.signer {
        arrival = arrival.signed(signer, sealed);
    }
    Some(arrival)
}
