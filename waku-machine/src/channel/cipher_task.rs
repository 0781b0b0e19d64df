//! Encryption as work that is handed out, so that a machine never calls the application's cipher.

use waku_proto::cipher::{CipherError, Sealed};
use waku_proto::sds::MessageId;
use waku_proto::{MessageHash, Timestamp};

use super::boundary::{Arrival, Source, Transmit};
use super::keyring::Keyring;
use super::outbox::SealRequest;
use crate::Received;

/// One payload of a channel that must be encrypted or decrypted.
#[derive(Debug)]
#[must_use = "a channel waits until its task has been run"]
pub struct CipherTask(pub(super) Work);

#[derive(Debug)]
pub(super) enum Work {
    /// Encrypt this piece of a send, so that it can be saved and sent.
    SealPiece(SealRequest),
    /// Encrypt this sync message or ephemeral message.
    SealOnce(Transmit),
    /// Decrypt this, so that the channel can take it.
    Open(Received, Source),
    /// Try whether this copy from an earlier run opens.
    Probe(Sealed),
}

/// What came of a [`CipherTask`].
#[derive(Debug)]
#[must_use = "a channel waits until it is given the output of its task"]
pub struct CipherOutput(pub(super) Done);

#[derive(Debug)]
pub(super) enum Done {
    SealedPiece(MessageId, Result<Sealed, CipherError>),
    SealedOnce(Transmit, Result<Sealed, CipherError>),
    Opened(Opening),
    Probed(Option<Arrival>),
}

/// What came of trying to decrypt a message.
#[derive(Debug)]
pub(super) struct Opening {
    /// The hash by which Stores know the message.
    pub(super) hash: MessageHash,
    /// Its timestamp, unless it is ephemeral.
    pub(super) stored_at: Option<Timestamp>,
    /// `None` if no cipher opens it.
    pub(super) arrival: Option<Arrival>,
}

impl CipherTask {
    /// Does the work with `keyring`, which must be that of the task's channel.
    pub fn run(self, keyring: &mut Keyring) -> CipherOutput {
        CipherOutput(match self.0 {
            Work::SealPiece(SealRequest { id, cipher, plaintext }) => {
                Done::SealedPiece(id, keyring.seal(cipher, plaintext))
            }
            Work::SealOnce(transmit) => {
                let sealed = keyring.seal(transmit.cipher, transmit.plaintext.clone());
                Done::SealedOnce(transmit, sealed)
            }
            Work::Open(received, source) => Done::Opened(open(&received, source, keyring)),
            Work::Probe(sealed) => Done::Probed(open_payload(sealed, Source::EarlierRun, keyring)),
        })
    }
}

impl CipherOutput {
    /// Whether a received message has decrypted, or `None` if the task was of another kind.
    pub fn has_opened(&self) -> Option<bool> {
        let Done::Opened(opening) = &self.0 else { return None };
        Some(opening.arrival.is_some())
    }
}

/// Decrypts a message, and adds what the client knows of it.
pub(super) fn open(received: &Received, source: Source, keyring: &mut Keyring) -> Opening {
    let message = received.message();
    // The client reports a copy with a new timestamp under the hash of the original, but Stores
    // know the copy by its own hash. Such a copy is marked in `meta`.
    let hash = if message.meta().is_empty() {
        received.hash()
    } else {
        message.hash(received.pubsub_topic())
    };
    let arrival = open_payload(Sealed::from(message), source, keyring).map(|arrival| Arrival {
        hash: Some(hash),
        timestamp: message.timestamp(),
        is_recovered: received.is_recovered(),
        ..arrival
    });
    let stored_at = message.timestamp().filter(|_| !message.is_ephemeral());
    Opening { hash, stored_at, arrival }
}

fn open_payload(sealed: Sealed, source: Source, keyring: &mut Keyring) -> Option<Arrival> {
    let (cipher, opened) = keyring.open(&sealed)?;
    Some(Arrival {
        signer: opened.signer,
        original: Some(sealed),
        cipher: Some(cipher),
        source,
        ..Arrival::new(opened.plaintext)
    })
}
