//! Snapshots of a client's health and peers, and of what a short sync has left undone.

use std::time::Duration;

use waku_adapter_smol as waku;

use crate::convert::texts;

/// How well a shard can be used.
#[derive(uniffi::Enum)]
pub(crate) enum HealthLevel {
    /// Messages cannot be sent, or cannot be received.
    Unhealthy,
    /// Messages pass, but the loss of one peer would stop them.
    MinimallyHealthy,
    /// The shard has all the peers that it wants.
    SufficientlyHealthy,
}

impl From<HealthLevel> for waku::HealthLevel {
    fn from(level: HealthLevel) -> Self {
        match level {
            HealthLevel::Unhealthy => Self::Unhealthy,
            HealthLevel::MinimallyHealthy => Self::MinimallyHealthy,
            HealthLevel::SufficientlyHealthy => Self::SufficientlyHealthy,
        }
    }
}

/// The health of one shard.
#[derive(uniffi::Record)]
pub(crate) struct Health {
    level: HealthLevel,
    /// The level and what is missing, for people.
    summary: String,
}

impl From<waku::Health> for Health {
    fn from(health: waku::Health) -> Self {
        let level = match health.level() {
            waku::HealthLevel::Unhealthy => HealthLevel::Unhealthy,
            waku::HealthLevel::MinimallyHealthy => HealthLevel::MinimallyHealthy,
            _ => HealthLevel::SufficientlyHealthy,
        };
        Self { level, summary: health.to_string() }
    }
}

/// How far the connection to a peer has got.
#[derive(uniffi::Enum)]
pub(crate) enum PeerState {
    Disconnected,
    Connecting,
    Ready,
}

/// What the client knows of one peer.
#[derive(uniffi::Record)]
pub(crate) struct Peer {
    id: String,
    addresses: Vec<String>,
    state: PeerState,
    /// The shards that it has said it serves.
    shards: Vec<u16>,
    round_trip: Option<Duration>,
    /// How it has last failed us, for people.
    last_failure: Option<String>,
}

impl From<waku::PeerInfo> for Peer {
    fn from(peer: waku::PeerInfo) -> Self {
        Self {
            id: peer.id.to_string(),
            addresses: texts(&peer.addresses),
            state: match peer.state {
                waku::PeerState::Ready => PeerState::Ready,
                waku::PeerState::Connecting => PeerState::Connecting,
                _ => PeerState::Disconnected,
            },
            shards: peer.shards,
            round_trip: peer.round_trip,
            last_failure: peer.last_failure.map(|failure| failure.to_string()),
        }
    }
}

/// What a short sync has left undone. The next one goes on with it.
#[derive(uniffi::Record)]
pub(crate) struct SyncReport {
    /// Whether nothing is left.
    finished: bool,
    /// How many messages have no outcome yet.
    pending_sends: u32,
    /// How many subscriptions and channels have not fetched all that they missed.
    subscriptions_behind: u32,
}

impl From<waku::SyncReport> for SyncReport {
    fn from(report: waku::SyncReport) -> Self {
        Self {
            finished: report.is_finished(),
            pending_sends: report.pending_sends() as u32,
            subscriptions_behind: report.subscriptions_behind() as u32,
        }
    }
}
