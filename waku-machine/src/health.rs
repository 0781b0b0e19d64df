//! Decides how healthy a shard is, and when to say so.

use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::peer_info::Service;
use crate::time::Instant;

/// A spare takes over from a failed peer well within this time, and then nothing is reported.
const HOLD: Duration = Duration::from_secs(1);

/// The mesh size below which gossipsub looks for more peers.
pub(crate) const FULL_MESH: usize = 4;

/// How well a shard can be used. Better levels compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum HealthLevel {
    /// There is no working LightPush peer, or no working Filter peer. In relay mode, the mesh is empty.
    Unhealthy,
    /// There is at least one of each. In relay mode, the mesh has one to three peers.
    MinimallyHealthy,
    /// There are two of each, or one if that is the pool size. In relay mode, the mesh has four.
    SufficientlyHealthy,
}

/// The working peers of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Each service that is in use.
    tallies: [Tally; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    service: Service,
    /// No more than are wanted.
    working: usize,
    wanted: usize,
}

impl Health {
    pub(crate) fn new(config: &Config, working: impl Fn(Service) -> usize) -> Self {
        let tally = |service| {
            let wanted = match service {
                Service::Relay => FULL_MESH,
                Service::LightPush if config.relay => 0,
                Service::LightPush | Service::Filter => config.pool_size.min(2),
                Service::Store => 1,
            };
            Tally { service, working: working(service).min(wanted), wanted }
        };
        Self { tallies: config.services().map(tally) }
    }

    /// The summary. Store does not count towards it.
    pub fn level(&self) -> HealthLevel {
        let level = |tally: &Tally| match tally.working {
            peers if peers >= tally.wanted => HealthLevel::SufficientlyHealthy,
            0 => HealthLevel::Unhealthy,
            _ => HealthLevel::MinimallyHealthy,
        };
        let counted = self.tallies.iter().filter(|tally| tally.service != Service::Store);
        counted.map(level).min().unwrap_or(HealthLevel::Unhealthy)
    }

    /// Each service that is short of peers, and by how many. One Store peer is enough.
    pub fn missing(&self) -> impl Iterator<Item = (Service, usize)> + use<> {
        let short = self.tallies.map(|it| (it.service, it.wanted.saturating_sub(it.working)));
        short.into_iter().filter(|(_, peers)| *peers > 0)
    }

    fn is_worse_in_any_service(&self, other: &Self) -> bool {
        self.tallies.iter().zip(&other.tallies).any(|(ours, its)| ours.working < its.working)
    }
}

impl fmt::Display for HealthLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unhealthy => "unhealthy",
            Self::MinimallyHealthy => "minimally healthy",
            Self::SufficientlyHealthy => "sufficiently healthy",
        })
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.level())?;
        for (index, (service, peers)) in self.missing().enumerate() {
            let lead = if index == 0 { "; peers missing:" } else { "," };
            write!(f, "{lead} {peers} {service}")?;
        }
        Ok(())
    }
}

/// Reports an improvement at once, and a decline only when it has lasted.
#[derive(Debug)]
pub(crate) struct Gauge {
    reported: Health,
    declined_at: Option<Instant>,
}

impl Gauge {
    pub(crate) fn new(health: Health) -> Self {
        Self { reported: health, declined_at: None }
    }

    /// Returns true if [`Self::reported`] has changed.
    pub(crate) fn update(&mut self, now: Instant, actual: Health) -> bool {
        if actual.is_worse_in_any_service(&self.reported)
            && now < *self.declined_at.get_or_insert(now) + HOLD
        {
            return false;
        }
        self.declined_at = None;
        core::mem::replace(&mut self.reported, actual) != actual
    }

    pub(crate) fn reported(&self) -> Health {
        self.reported
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.declined_at.map(|at| at + HOLD)
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    fn config() -> Config {
        Config::new(crate::Network::shard(1, 0))
    }

    fn with(peers: usize) -> Health {
        Health::new(&config(), |_| peers)
    }

    #[test]
    fn in_relay_mode_level_follows_the_mesh_alone() {
        let relay = config().relay(true);
        let with = |mesh| Health::new(&relay, |it| if it == Service::Relay { mesh } else { 0 });
        assert_eq!(with(0).level(), HealthLevel::Unhealthy);
        assert_eq!(with(3).to_string(), "minimally healthy; peers missing: 1 Relay, 1 Store");
        assert_eq!(with(4).level(), HealthLevel::SufficientlyHealthy);
    }

    #[test]
    fn level_follows_the_weaker_service() {
        let health =
            Health::new(&config(), |service| if service == Service::Filter { 1 } else { 5 });
        assert_eq!(health.to_string(), "minimally healthy; peers missing: 1 Filter");
        assert_eq!(with(0).level(), HealthLevel::Unhealthy);
        assert_eq!(
            Health::new(&config().pool_size(1), |_| 1).level(),
            HealthLevel::SufficientlyHealthy
        );
    }

    #[test]
    fn brief_decline_is_not_reported_and_a_lasting_one_is() {
        let mut gauge = Gauge::new(with(2));
        assert!(!gauge.update(Instant::ZERO, with(1)));
        assert!(!gauge.update(Instant::ZERO + HOLD / 2, with(2)));
        assert_eq!(gauge.poll_timeout(), None);

        assert!(!gauge.update(Instant::ZERO + HOLD, with(1)));
        assert!(gauge.update(gauge.poll_timeout().unwrap(), with(1)));
        assert_eq!(gauge.reported(), with(1));
    }
}
