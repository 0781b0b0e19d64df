//! Decides how healthy a shard is, and when to tell the application of a change.

use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::peer_info::Service;
use crate::time::Instant;

/// A decline is reported only once it has lasted this long. A spare takes over from a failed peer
/// well within this time, and then nothing is reported.
const DECLINE_DELAY: Duration = Duration::from_secs(1);

/// The mesh size below which gossipsub looks for more peers.
pub(crate) const FULL_MESH: usize = 4;
/// With this many LightPush or Filter peers one of them can fail, so more add nothing to the
/// health.
const REDUNDANT_POOL: usize = 2;

/// How well a shard can be used. Better levels compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum HealthLevel {
    /// There is no working LightPush peer, or no working Filter peer. In relay mode, the mesh is
    /// empty.
    Unhealthy,
    /// There is at least one working LightPush peer and one working Filter peer. In relay mode, the
    /// mesh has one to three peers.
    MinimallyHealthy,
    /// There are two working LightPush peers and two working Filter peers, or one of each if that
    /// is the pool size. In relay mode, the mesh has at least four peers.
    SufficientlyHealthy,
}

/// How many working peers one shard has for each service, compared with how many it should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// One tally for each service that the client uses.
    tallies: [Tally; 3],
}

/// The peers of one service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    service: Service,
    /// How many peers work. This is capped at `wanted`, so that further peers are not a change.
    working: usize,
    /// How many working peers it takes to be sufficiently healthy.
    wanted: usize,
}

impl Tally {
    fn level(&self) -> HealthLevel {
        if self.working >= self.wanted {
            HealthLevel::SufficientlyHealthy
        } else if self.working > 0 {
            HealthLevel::MinimallyHealthy
        } else {
            HealthLevel::Unhealthy
        }
    }

    fn missing(&self) -> usize {
        self.wanted.saturating_sub(self.working)
    }
}

impl Health {
    /// `working` counts the working peers of a service.
    pub(crate) fn new(config: &Config, working: impl Fn(Service) -> usize) -> Self {
        let tally = |service| {
            let wanted = match service {
                Service::Relay => FULL_MESH,
                Service::LightPush if config.relay => 0,
                Service::LightPush | Service::Filter => config.pool_size.min(REDUNDANT_POOL),
                Service::Store => 1,
            };
            Tally { service, working: working(service).min(wanted), wanted }
        };
        Self { tallies: config.services().map(tally) }
    }

    /// The level of the service that is worst off. Store does not count towards it.
    pub fn level(&self) -> HealthLevel {
        let counted = self.tallies.iter().filter(|tally| tally.service != Service::Store);
        counted.map(Tally::level).min().unwrap_or(HealthLevel::Unhealthy)
    }

    /// Each service that is short of peers, and by how many. One Store peer is enough.
    pub fn missing(&self) -> impl Iterator<Item = (Service, usize)> + use<> {
        let short = self.tallies.into_iter().filter(|tally| tally.missing() > 0);
        short.map(|tally| (tally.service, tally.missing()))
    }

    fn is_worse_in_any_service(&self, other: &Self) -> bool {
        self.tallies.iter().zip(&other.tallies).any(|(ours, theirs)| ours.working < theirs.working)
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
            let separator = if index == 0 { "; peers missing:" } else { "," };
            write!(f, "{separator} {peers} {service}")?;
        }
        Ok(())
    }
}

/// Reports an improvement at once, and a decline only when it has lasted.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct HealthReporter {
    /// What the application was last told.
    reported: Health,
    /// Since when the true health has been worse than that, if it is.
    declined_at: Option<Instant>,
}

impl HealthReporter {
    pub(crate) fn new(health: Health) -> Self {
        Self { reported: health, declined_at: None }
    }

    /// Takes the `actual` health at this time. Returns true if [`Self::reported`] has changed.
    pub(crate) fn update(&mut self, now: Instant, actual: Health) -> bool {
        if actual.is_worse_in_any_service(&self.reported) {
            let declined_at = self.declined_at.unwrap_or(now);
            if now < declined_at + DECLINE_DELAY {
                self.declined_at = Some(declined_at);
                return false;
            }
        }
        let has_changed = self.reported != actual;
        self.reported = actual;
        self.declined_at = None;
        has_changed
    }

    pub(crate) fn reported(&self) -> Health {
        self.reported
    }

    /// When the present decline will have lasted long enough to be reported.
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.declined_at.map(|at| at + DECLINE_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    fn config() -> Config {
        Config::new(crate::Network::shard(1, 0))
    }

    fn with_peers(peers: usize) -> Health {
        Health::new(&config(), |_| peers)
    }

    #[test]
    fn in_relay_mode_level_follows_the_mesh_alone() {
        let relay = config().relay(true);
        let with_mesh =
            |size| Health::new(&relay, |service| if service == Service::Relay { size } else { 0 });
        assert_eq!(with_mesh(0).level(), HealthLevel::Unhealthy);
        assert_eq!(with_mesh(3).to_string(), "minimally healthy; peers missing: 1 Relay, 1 Store");
        assert_eq!(with_mesh(4).level(), HealthLevel::SufficientlyHealthy);
    }

    #[test]
    fn level_follows_the_weaker_service() {
        let health =
            Health::new(&config(), |service| if service == Service::Filter { 1 } else { 5 });
        assert_eq!(health.to_string(), "minimally healthy; peers missing: 1 Filter");
        assert_eq!(with_peers(0).level(), HealthLevel::Unhealthy);
        assert_eq!(
            Health::new(&config().pool_size(1), |_| 1).level(),
            HealthLevel::SufficientlyHealthy
        );
    }

    #[test]
    fn brief_decline_is_not_reported_and_a_lasting_one_is() {
        let mut reporter = HealthReporter::new(with_peers(2));
        assert!(!reporter.update(Instant::ZERO, with_peers(1)));
        assert!(!reporter.update(Instant::ZERO + DECLINE_DELAY / 2, with_peers(2)));
        assert_eq!(reporter.poll_timeout(), None);

        assert!(!reporter.update(Instant::ZERO + DECLINE_DELAY, with_peers(1)));
        assert!(reporter.update(reporter.poll_timeout().unwrap(), with_peers(1)));
        assert_eq!(reporter.reported(), with_peers(1));
    }
}
