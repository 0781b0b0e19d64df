//! Decides how healthy a shard is, and when to say so.

use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Service;
use crate::time::Instant;

/// A spare takes over from a failed peer well within this time, and then nothing is reported.
const HOLD: Duration = Duration::from_secs(1);

/// How well a shard can be used. Better levels compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum HealthLevel {
    /// There is no working LightPush peer, or no working Filter peer.
    Unhealthy,
    /// There is at least one of each.
    MinimallyHealthy,
    /// There are two of each, or one if that is the pool size.
    SufficientlyHealthy,
}

/// The working peers of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// In the order of [`Service::ALL`], and no more than are wanted.
    working: [usize; 3],
    redundancy: usize,
}

impl Health {
    pub(crate) fn new(pool_size: usize, working: impl Fn(Service) -> usize) -> Self {
        let mut health = Self { working: [0; 3], redundancy: pool_size.min(2) };
        health.working = Service::ALL.map(|service| working(service).min(health.wanted(service)));
        health
    }

    /// The summary. Store does not count towards it.
    pub fn level(&self) -> HealthLevel {
        match self.working(Service::LightPush).min(self.working(Service::Filter)) {
            0 => HealthLevel::Unhealthy,
            peers if peers < self.redundancy => HealthLevel::MinimallyHealthy,
            _ => HealthLevel::SufficientlyHealthy,
        }
    }

    /// Each service that is short of peers, and by how many. One Store peer is enough.
    pub fn missing(&self) -> impl Iterator<Item = (Service, usize)> + use<> {
        let short =
            Service::ALL.map(|service| (service, self.wanted(service) - self.working(service)));
        short.into_iter().filter(|(_, peers)| *peers > 0)
    }

    fn working(&self, service: Service) -> usize {
        self.working[service as usize].min(self.wanted(service))
    }

    fn wanted(&self, service: Service) -> usize {
        if service == Service::Store { 1 } else { self.redundancy }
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
        let is_worse = |service| actual.working(service) < self.reported.working(service);
        if Service::ALL.into_iter().any(is_worse)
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

    fn with(peers: usize) -> Health {
        Health::new(2, |_| peers)
    }

    #[test]
    fn level_follows_the_weaker_service() {
        let health = Health::new(2, |service| if service == Service::Filter { 1 } else { 5 });
        assert_eq!(health.to_string(), "minimally healthy; peers missing: 1 Filter");
        assert_eq!(with(0).level(), HealthLevel::Unhealthy);
        assert_eq!(Health::new(1, |_| 1).level(), HealthLevel::SufficientlyHealthy);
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
