//! The `tracing` events that an operator watches: peers that come and go, health, and warnings.

use tracing::level_filters::LevelFilter;
use waku_machine::proto::PeerId;
use waku_machine::{Notification, Warning};

const TARGET: &str = "waku::status";

/// Whether any subscriber may want the most severe of these events. This reads a global, and so runs
/// no subscriber's code.
pub(super) fn is_on() -> bool {
    LevelFilter::current() >= LevelFilter::WARN
}

pub(super) fn log(notification: &Notification) {
    match notification {
        Notification::PeerReady(peer) => tracing::info!(target: TARGET, %peer, "peer ready"),
        Notification::PeerDropped(peer) => tracing::info!(target: TARGET, %peer, "peer dropped"),
        Notification::PeerLost(peer, cause) => {
            tracing::warn!(target: TARGET, %peer, %cause, "peer lost");
        }
        Notification::Health(shard, health) => tracing::info!(
            target: TARGET,
            shard = shard.as_str(),
            health = %health.level(),
            missing = ?health.missing().collect::<Vec<_>>(),
            "health changed"
        ),
        Notification::Warning(warning) => tracing::warn!(
            target: TARGET,
            kind = kind(warning),
            peer = peer(warning).map(tracing::field::display),
            "{warning}"
        ),
        _ => tracing::debug!(?notification),
    }
}

/// A name to match on, which stays the same when a warning's text changes.
fn kind(warning: &Warning) -> &'static str {
    match warning {
        Warning::OnlyBadPeer { .. } => "only_bad_peer",
        Warning::TooManyTopics { .. } => "too_many_topics",
        Warning::ClockMayBeOff => "clock_may_be_off",
        Warning::DroppingOnPurpose { .. } => "dropping_on_purpose",
        Warning::BadTree { .. } => "bad_tree",
        Warning::RateLimited => "rate_limited",
        Warning::ClockIsOff { .. } => "clock_is_off",
        Warning::Evicted { .. } => "evicted",
        Warning::QuotaSpent { .. } => "quota_spent",
        Warning::NoRecordOfIds { .. } => "no_record_of_ids",
        Warning::CannotDial { .. } => "cannot_dial",
        Warning::IdsNotSaved => "ids_not_saved",
        _ => "other",
    }
}

fn peer(warning: &Warning) -> Option<&PeerId> {
    match warning {
        Warning::OnlyBadPeer { peer, .. } | Warning::Evicted { peer, .. } => Some(peer),
        _ => None,
    }
}
