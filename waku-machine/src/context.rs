//! What every part of the client is handed: the time, the settings, and the ways out.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::vec::Vec;

use fastrand::Rng;
use waku_proto::{PubsubTopic, RequestId};

use crate::boundary::Command;
use crate::capacity::Capacity;
use crate::clock::NetworkClock;
use crate::config::Config;
use crate::exchange::Exchanges;
use crate::notification::{Notification, Notifications};
use crate::peers::Report;
use crate::relay::RelayCommand;
use crate::request::Pending;
use crate::stats::Stats;
use crate::time::{Instant, Now};

#[derive(Debug)]
pub(crate) struct Context {
    /// Its wall reading has the correction of `clock`.
    pub(crate) now: Now,
    pub(crate) clock: NetworkClock,
    pub(crate) config: Config,
    pub(crate) rng: Rng,
    pub(crate) streams: Exchanges<Pending>,
    pub(crate) capacity: Capacity,
    pub(crate) notifications: Notifications,
    /// For `Peers`, which the other parts can only read.
    pub(crate) reports: Vec<Report>,
    pub(crate) stats: Stats,
    pub(crate) has_storage: bool,
    /// The pubsub topics that we relay.
    pub(crate) joined: BTreeSet<PubsubTopic>,
    /// The application wants no traffic at all.
    pub(crate) is_paused: bool,
    /// The application wants nothing fetched that it has not asked for.
    pub(crate) is_metered: bool,
}

impl Context {
    pub(crate) fn new(config: Config, seed: u64, now: Now, has_storage: bool) -> Self {
        Self {
            now,
            clock: NetworkClock::new(now),
            config,
            rng: Rng::with_seed(seed),
            streams: Exchanges::new(),
            capacity: Capacity::default(),
            notifications: Notifications::default(),
            reports: Vec::new(),
            stats: Stats::default(),
            has_storage,
            joined: BTreeSet::new(),
            is_paused: false,
            is_metered: false,
        }
    }

    pub(crate) fn notify(&mut self, notification: Notification) {
        self.notifications.push(notification);
    }

    pub(crate) fn relay(&mut self, command: RelayCommand) {
        self.streams.command(Command::Relay(command));
    }

    pub(crate) fn request_id(&mut self) -> RequestId {
        RequestId::new(format!("{:012x}", self.rng.u64(..) >> 16))
    }
}

/// When a part next has work to do. This keeps one part's traffic from costing the others anything.
#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<Instant>);

impl Alarm {
    /// There is work now.
    pub(crate) fn ring(&mut self) {
        self.0 = Some(Instant::ZERO);
    }

    /// There is work at `deadline`, unless there is some earlier.
    pub(crate) fn set(&mut self, deadline: Option<Instant>) {
        self.0 = crate::time::earliest([self.0, deadline]);
    }

    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.0.is_some_and(|deadline| deadline <= now)
    }

    /// Clears the alarm if it is due. The part then does its work and sets it again.
    pub(crate) fn take(&mut self, now: Instant) -> bool {
        self.0.take_if(|deadline| *deadline <= now).is_some()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.0
    }
}
