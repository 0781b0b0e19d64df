//! What every part of the client is handed: the time, the settings, randomness, and the ways out.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::{Protocol, RequestId};

use crate::boundary::Command;
use crate::capacity::Capacity;
use crate::clock::NetworkClock;
use crate::config::Config;
use crate::notification::{Notification, Notifications};
use crate::relay::RelayCommand;
use crate::report::Report;
use crate::request::Pending;
use crate::stats::Stats;
use crate::streams::Streams;
use crate::time::Now;
use crate::traffic::TrafficMeter;
use crate::upkeep::Upkeep;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Context {
    /// The time of the present call. Its wall reading includes the correction of `clock`.
    pub(crate) now: Now,
    pub(crate) clock: NetworkClock,

    pub(crate) config: Config,
    pub(crate) has_storage: bool,
    pub(crate) restrictions: Restrictions,
    pub(crate) upkeep: Upkeep,

    #[serde(with = "rng_state")]
    pub(crate) rng: Rng,

    /// The way out to the network.
    pub(crate) streams: Streams<Pending>,
    /// How much the nodes and the device's link can take now. Every request draws on it.
    pub(crate) capacity: Capacity,
    /// The way out to the application.
    pub(crate) notifications: Notifications,
    /// The way out to the part that manages peers, which the other parts can only read.
    pub(crate) reports: Vec<Report>,
    /// The parts add to these counters, and no decision reads them. So a snapshot leaves them out.
    #[serde(skip)]
    pub(crate) stats: Stats,
    /// Like `stats`, by peer and protocol.
    #[serde(skip)]
    pub(crate) traffic: TrafficMeter,
}

/// The settings that the application can change while the client runs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Restrictions {
    /// The application wants no traffic at all.
    pub(crate) is_paused: bool,
    /// The application wants nothing fetched that it has not asked for.
    pub(crate) is_metered: bool,
    /// A short sync is under way, which the application has given this much time.
    pub(crate) short_sync: Option<Duration>,
}

impl Restrictions {
    /// Whether the client may ask Stores for what the application has not asked for.
    pub(crate) fn allow_background_fetches(self) -> bool {
        !self.is_paused && !self.is_metered
    }
}

impl Context {
    pub(crate) fn new(config: Config, seed: u64, now: Now, has_storage: bool) -> Self {
        Self {
            now,
            clock: NetworkClock::new(now),
            upkeep: Upkeep::new(now.mono, config.low_power),
            config,
            has_storage,
            restrictions: Restrictions::default(),
            rng: Rng::with_seed(seed),
            streams: Streams::new(),
            capacity: Capacity::default(),
            notifications: Notifications::default(),
            reports: Vec::new(),
            stats: Stats::default(),
            traffic: TrafficMeter::default(),
        }
    }

    pub(crate) fn notify(&mut self, notification: Notification) {
        self.notifications.push(notification);
    }

    pub(crate) fn relay(&mut self, command: RelayCommand) {
        if let RelayCommand::Publish { data, .. } = &command {
            self.traffic.of_others(Protocol::Relay).add_request(data.len());
        }
        self.streams.command(Command::Relay(command));
    }

    /// A random id for a request, of 12 hexadecimal digits.
    pub(crate) fn request_id(&mut self) -> RequestId {
        RequestId::new(format!("{:012x}", self.rng.u64(..) >> 16))
    }
}

/// The whole state of the generator is one number, which is the seed that makes it go on from here.
mod rng_state {
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, Rng};

    pub(super) fn serialize<S: Serializer>(rng: &Rng, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(rng.get_seed())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Rng, D::Error> {
        u64::deserialize(deserializer).map(Rng::with_seed)
    }
}
