//! Turns what a channel publishes into sends of the client, and reports back what became of each.

use core::time::Duration;

use waku_proto::MessageHash;
use waku_proto::cipher::Sealed;

use super::{Blocked, Bridge, LAST_ACK_TIME_TO_LIVE};
use crate::channel::boundary::Transmit;
use crate::channel::carrier::Carrier;
use crate::channel::cipher_task::{CipherTask, Work};
use crate::channel::outcome::Failure;
use crate::{FailureCause, Now, Outcome, Outgoing, Progress, SendError, SendId};

/// The most copies in the client's outbox that no node has taken yet. The rest wait in the channel,
/// where an acknowledgement can make them unnecessary.
const MAX_UNSENT: usize = 64;
/// The time to live of one copy of a message. It is long enough for the client to find that a node
/// discarded the copy, and to try another node.
const COPY_TIME_TO_LIVE: Duration = Duration::from_secs(30);
/// The time to live of a sync message. It is short, because the next one soon replaces it.
const SYNC_TIME_TO_LIVE: Duration = Duration::from_secs(10);
/// A full outbox is tried again after any outcome, or after this time if we were shown none.
const FULL_OUTBOX_RETRY: Duration = Duration::from_secs(1);

impl Bridge {
    /// Hands the client what the channel has to publish, and stops at each message to have it
    /// encrypted. The repair of a signed message is published as it arrived, and so needs no
    /// cipher.
    pub(super) fn transmit(&mut self, now: Now, client: &mut impl Carrier) -> Option<CipherTask> {
        while self.unsent.len() < MAX_UNSENT {
            let transmit = match &self.blocked {
                Some(blocked) if now.mono < blocked.retry_at => return None,
                Some(_) => self.blocked.take()?.transmit,
                None => self.channel.poll_transmit(now)?,
            };
            match transmit.original.clone() {
                Some(original) => self.send(now, client, transmit, original),
                None => return Some(CipherTask(Work::Seal(transmit))),
            }
        }
        None
    }

    pub(super) fn send(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        transmit: Transmit,
        sealed: Sealed,
    ) {
        let has_left = self.subscription.is_none();
        let time_to_live = match transmit.id {
            Some(_) => COPY_TIME_TO_LIVE,
            None if has_left => LAST_ACK_TIME_TO_LIVE,
            None => SYNC_TIME_TO_LIVE,
        };
        let config = self.channel.config();
        let mut message = Outgoing::new(config.topic.clone(), sealed.payload)
            .version(sealed.version)
            .ephemeral(transmit.is_ephemeral)
            .time_to_live(time_to_live);
        if let Some(pubsub_topic) = &config.pubsub_topic {
            message = message.pubsub_topic(pubsub_topic.clone());
        }
        match client.send(now, message) {
            Ok(send) => {
                self.unsent.insert(send, transmit.id);
            }
            Err(SendError::Full) if !has_left => {
                self.blocked = Some(Blocked { transmit, retry_at: now.mono + FULL_OUTBOX_RETRY });
            }
            Err(error) => self.fail(now, &transmit, error.into()),
        }
    }

    /// Tells the channel that a copy did not go out. A sync message that fails needs no report.
    pub(super) fn fail(&mut self, now: Now, transmit: &Transmit, failure: Failure) {
        if let Some(id) = &transmit.id {
            self.channel.handle_failed(now, id, failure);
        }
    }

    /// Takes a step of one of the client's sends. Returns true if the send is ours.
    pub(super) fn handle_progress(&mut self, now: Now, send: SendId, progress: &Progress) -> bool {
        let is_unsent = self.unsent.contains_key(&send);
        let Some(id) = self.unsent.get(&send).or(self.sent.get(&send)).cloned() else {
            return false;
        };
        // The channel is told once whether a node took the copy, and after that only of a new hash.
        let result = match progress {
            Progress::Durable => return true,
            Progress::Restamped { .. } if is_unsent => return true,
            Progress::Sent { hash } | Progress::Restamped { hash } => Some(Ok(*hash)),
            Progress::Done(outcome) if is_unsent => Some(result_of_copy(outcome)),
            Progress::Done(_) => None,
        };
        self.unsent.remove(&send);
        if let Progress::Done(_) = progress {
            self.sent.remove(&send);
        } else {
            self.sent.insert(send, id.clone());
        }
        if let Some(id) = id
            && let Some(result) = result
        {
            match result {
                Ok(hash) => self.channel.handle_sent(now, &id, hash),
                Err(failure) => self.channel.handle_failed(now, &id, failure),
            }
        }
        true
    }
}

/// The hash under which a node took a copy, or why none did.
fn result_of_copy(outcome: &Outcome) -> Result<MessageHash, Failure> {
    match outcome {
        Outcome::Confirmed { hash, .. } | Outcome::Accepted { hash, .. } => Ok(*hash),
        Outcome::Failed(failure) => match failure.cause() {
            FailureCause::ShutDown => Err(Failure::Closed),
            _ => Err(failure.clone().into()),
        },
    }
}
