//! The stand-in for an RLN prover.

use std::time::Duration;

use waku_machine::proto::{Bytes, PubsubTopic, WakuMessage};

/// How long the simulated prover takes for one proof.
pub(crate) const PROVING_TIME: Duration = Duration::from_millis(500);

/// The proof that the simulated prover makes for a message. It is the message's hash, so it does not
/// fit the same message under another timestamp.
pub(crate) fn proof_of(topic: &PubsubTopic, message: &WakuMessage) -> Bytes {
    Bytes::copy_from_slice(message.hash(topic).as_bytes())
}
