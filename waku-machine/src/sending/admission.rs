//! Decides whether a new message is queued or refused, and whether its producer had better wait.

use waku_proto::PubsubTopic;

use super::backlog::Backlog;
use super::choice::route;
use super::entry::{self, Entry};
use super::outbox::Outbox;
use super::proofs;
use crate::capacity::Quota;
use crate::config::{Config, check_time_to_live};
use crate::context::Context;
use crate::outgoing::{Outgoing, Priority, SendError};
use crate::peer_info::Service;
use crate::peers::Peers;
use crate::restamp;

/// Makes the entry for a message on the shard `topic`, or says why it cannot be queued.
pub(super) fn admit(
    cx: &Context,
    peers: &Peers,
    outbox: &Outbox,
    topic: PubsubTopic,
    outgoing: Outgoing,
) -> Result<Entry, SendError> {
    let Outgoing { message, time_to_live, priority, preferred_timestamp, .. } = outgoing;
    let time_to_live = time_to_live.unwrap_or(cx.config.time_to_live);
    check_time_to_live(time_to_live)?;

    let limit = size_limit(&cx.config, &topic);
    let size = message.clone().with_timestamp(cx.now.wall).encoded_len();
    if size > limit {
        return Err(SendError::TooLarge { size, limit });
    }
    if !outbox.has_room(&cx.config, message.payload().len()) {
        return Err(SendError::Full);
    }
    if !cx.config.retries && !route::exists(&cx.config, peers, &topic) {
        return Err(SendError::NoPeer(topic));
    }

    let mut entry = Entry::new(cx.now.mono, &cx.config, topic, message, time_to_live);
    entry.priority = priority;
    if let Some(timestamp) = preferred_timestamp {
        entry.prefer_timestamp(timestamp);
    }
    // Re-timestamping makes a message longer, and this one would then not be relayed.
    if size + restamp::OVERHEAD > limit {
        entry.new_timestamps_left = 0;
    }
    Ok(entry)
}

/// Whether a producer that can wait should hold `outgoing` back, because it would only use up its
/// time to live in our own queue.
pub(super) fn should_wait(
    cx: &Context,
    peers: &Peers,
    outbox: &Outbox,
    backlog: &Backlog,
    outgoing: &Outgoing,
) -> bool {
    let now = cx.now.mono;
    let message = &outgoing.message;
    let Ok(topic) =
        cx.config.network.resolve(outgoing.pubsub_topic.as_ref(), message.content_topic())
    else {
        // The producer should go on, and get the error from `send`.
        return false;
    };
    if !outbox.has_room(&cx.config, message.payload().len()) {
        return true;
    }
    if outgoing.priority == Priority::High || is_waiting_pointless(cx, peers) {
        return false;
    }
    // A stalled backlog is not waited for, unless a rate limit explains the stall.
    let mut lightpush_peers = peers.serving(&topic, Service::LightPush);
    if backlog.is_stalled()
        && !lightpush_peers.any(|conn| cx.capacity.is_rate_limited(now, conn.id, Quota::LightPush))
    {
        return false;
    }
    backlog.is_full(now, &topic, entry::wire_size(message), cx.capacity.uplink.window(now))
}

/// Whether a producer should hold `outgoing` back while the outbox will take all of the RLN quota.
/// An epoch may be longer than a time to live. A message of high priority is let in, since it goes
/// before those that wait, and so is one whose timestamp would only grow old.
pub(super) fn can_wait_for_quota(cx: &Context, outgoing: &Outgoing) -> bool {
    outgoing.priority != Priority::High
        && outgoing.message.timestamp().is_none()
        && !cx.restrictions.is_paused
}

/// The largest encoded message that is relayed on `topic` once any RLN proof has been added.
fn size_limit(config: &Config, topic: &PubsubTopic) -> usize {
    let proof = if config.proofs { proofs::OVERHEAD } else { 0 };
    config.network.safe_message_size(topic).saturating_sub(proof)
}

/// Whether holding a producer back would keep its messages out of storage, or would never end.
fn is_waiting_pointless(cx: &Context, peers: &Peers) -> bool {
    if cx.restrictions.is_paused {
        return true;
    }
    let is_cut_off = peers.is_offline() && !peers.is_making_first_dials();
    is_cut_off && (cx.has_storage || !peers.knows_any())
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::properties::peer;
    use crate::sending::testing::{Fixture, config, outgoing, shard};

    fn admit_payload(fixture: &Fixture, len: usize) -> Result<Entry, SendError> {
        let message = outgoing(vec![0; len]);
        admit(fixture.cx(), fixture.peers(), &Outbox::default(), shard(), message)
    }

    fn full_backlog() -> Backlog {
        let mut backlog = Backlog::default();
        for _ in 0..100 {
            backlog.insert(&shard(), 100);
        }
        backlog
    }

    fn waits(fixture: &Fixture, backlog: &Backlog, priority: Priority) -> bool {
        let message = outgoing("hello").priority(priority);
        should_wait(fixture.cx(), fixture.peers(), &Outbox::default(), backlog, &message)
    }

    #[test]
    fn largest_message_is_queued_but_never_retimestamped() {
        let fixture = Fixture::new(config(), &[]);
        let too_long = size_limit(&config(), &shard());
        let Err(SendError::TooLarge { size, limit }) = admit_payload(&fixture, too_long) else {
            panic!("the payload alone fills the limit");
        };
        let longest = too_long - (size - limit);

        assert_eq!(admit_payload(&fixture, longest).unwrap().new_timestamps_left, 0);
        let with_room = admit_payload(&fixture, longest - restamp::OVERHEAD).unwrap();
        assert!(with_room.new_timestamps_left > 0);
    }

    #[test]
    fn message_without_a_peer_is_refused_only_with_retries_off() {
        assert!(admit_payload(&Fixture::new(config(), &[]), 1).is_ok());

        let without_retries = Fixture::new(config().retries(false), &[]);
        assert_eq!(admit_payload(&without_retries, 1).unwrap_err(), SendError::NoPeer(shard()));
    }

    #[test]
    fn full_backlog_holds_back_all_but_high_priority_unless_the_client_is_paused() {
        let mut fixture = Fixture::new(config(), &[10]);
        assert!(waits(&fixture, &full_backlog(), Priority::Normal));
        assert!(!waits(&fixture, &full_backlog(), Priority::High));

        fixture.cx_mut().restrictions.is_paused = true;
        assert!(!waits(&fixture, &full_backlog(), Priority::Normal));
    }

    #[test]
    fn stalled_backlog_holds_a_producer_back_only_under_a_rate_limit() {
        let mut fixture = Fixture::new(config(), &[10]);
        let mut backlog = full_backlog();
        backlog.handle_expiry();
        assert!(!waits(&fixture, &backlog, Priority::Normal));

        fixture.rate_limit(peer(1), Quota::LightPush);
        assert!(waits(&fixture, &backlog, Priority::Normal));
    }
}
