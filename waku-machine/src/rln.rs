//! Sending as a member of a network that limits its senders by RLN.
//!
//! Time is cut into epochs, and in each a member has a fixed number of message ids. A proof is made
//! under one of them. **Two different messages under one id give away the member's secret**, and a
//! new timestamp makes a different message. So a client with an [`Allowance`] chooses the ids
//! itself, and names one to the prover, in a [`ProofRequest`], only once storage knows that it is
//! used.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{PubsubTopic, Timestamp, WakuMessage};

use crate::config::ConfigError;

/// The longest epoch that is allowed.
const MAX_EPOCH_SECONDS: u64 = 24 * 3600;

/// How much one member may send. Give it to [`Config::allowance`](crate::Config::allowance).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Allowance {
    pub(crate) member: u64,
    pub(crate) limit: u32,
    epoch_seconds: u64,
    pub(crate) assumes_unused: bool,
    /// Epochs, each with a number of ids that the application knows to be used in it.
    pub(crate) used: Vec<(u64, u32)>,
}

impl Allowance {
    /// Allows `limit` messages, at least 1, in each epoch of `epoch_seconds`, from 1 s to a day.
    ///
    /// `member` tells this membership's record in storage from any other's. It must be the same in
    /// every run. Recordings hold it, so it should reveal nothing of the membership.
    pub fn new(member: u64, limit: u32, epoch_seconds: u64) -> Self {
        Self { member, limit, epoch_seconds, assumes_unused: false, used: Vec::new() }
    }

    /// Whether a client that has no record of this member's ids sends at once. If not, it waits for
    /// an epoch in which no earlier run can have sent. Default: off.
    ///
    /// This is safe only for a member that has not sent in the present epoch, from any device. If
    /// it has, an id is used twice, and any node can then work out the member's secret.
    pub fn assume_unused(self, on: bool) -> Self {
        Self { assumes_unused: on, ..self }
    }

    /// Says that the ids below `count` have been used in `epoch`, whatever the client's own record
    /// says.
    pub fn already_used(mut self, epoch: u64, count: u32) -> Self {
        self.used.push((epoch, count));
        self
    }

    /// How many messages may be sent in one epoch.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// The epoch of a message with this timestamp. Nodes round down, unlike the specification.
    pub fn epoch_of(&self, timestamp: Timestamp) -> u64 {
        timestamp.since(Timestamp::default()).as_secs() / self.epoch_seconds.max(1)
    }

    /// What is left of the epoch of `now`, going only by [`Self::already_used`]. A running client
    /// knows more, and tells it in [`Client::quota`](crate::Client::quota).
    pub fn quota_at(&self, now: Timestamp) -> Quota {
        let epoch = self.epoch_of(now);
        let counts = self.used.iter().filter(|(other, _)| *other == epoch).map(|(_, count)| *count);
        Quota {
            limit: self.limit,
            left: self.limit.saturating_sub(counts.max().unwrap_or(0)),
            renewed_in: self.end_of(epoch).since(now),
        }
    }

    /// The first moment after `epoch`.
    pub(crate) fn end_of(&self, epoch: u64) -> Timestamp {
        let seconds = epoch.saturating_add(1).saturating_mul(self.epoch_seconds);
        Timestamp::default() + Duration::from_secs(seconds)
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        ConfigError::check("the RLN limit", self.limit.into(), 1..=u32::MAX.into())?;
        ConfigError::check("the RLN epoch in s", self.epoch_seconds, 1..=MAX_EPOCH_SECONDS)
    }
}

/// What is left of an [`Allowance`] at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub(crate) limit: u32,
    pub(crate) left: u32,
    pub(crate) renewed_in: Duration,
}

impl Quota {
    /// How many messages may be sent in one epoch.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// How many more messages can get a proof in the present epoch.
    pub fn left(&self) -> u32 {
        self.left
    }

    /// How long it is until an epoch begins whose ids can be used.
    pub fn renewed_in(&self) -> Duration {
        self.renewed_in
    }
}

/// A message that needs a proof, and the id under which to make it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProofRequest {
    pub(crate) topic: PubsubTopic,
    pub(crate) message: WakuMessage,
    pub(crate) epoch: u64,
    pub(crate) message_id: u32,
    pub(crate) wants_fresh_path: bool,
}

impl ProofRequest {
    /// The pubsub topic on which the message will be published.
    pub fn topic(&self) -> &PubsubTopic {
        &self.topic
    }

    /// The message, with its timestamp.
    pub fn message(&self) -> &WakuMessage {
        &self.message
    }

    /// The epoch of the message's timestamp.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The id to use, which is below the limit. In this epoch it is never named again, except for
    /// the very same message.
    pub fn message_id(&self) -> u32 {
        self.message_id
    }

    /// Whether a node has refused the message's last proof. Others may have registered since the
    /// prover read the member's path in the tree, so it should read that again.
    pub fn wants_fresh_path(&self) -> bool {
        self.wants_fresh_path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epoch_is_rounded_down() {
        let allowance = Allowance::new(1, 20, 600);
        let end = allowance.end_of(2);

        assert_eq!(end, Timestamp::default() + Duration::from_secs(1800));
        assert_eq!(allowance.epoch_of(end - Duration::from_nanos(1)), 2);
        assert_eq!(allowance.epoch_of(end), 3);
        assert_eq!(allowance.epoch_of(Timestamp::MIN), 0);
    }
}
