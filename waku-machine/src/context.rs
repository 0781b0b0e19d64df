//! What every part of the client is handed: the time, the settings, and the ways out.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::{
    Bytes, MessageHash, PeerId, Protocol, PubsubTopic, RequestId, Status, Wire, filter, lightpush,
    store,
};

use crate::boundary::{Command, ConnectionId, StreamId};
use crate::config::Config;
use crate::exchange::{Exchanges, NoAnswer};
use crate::history::QueryId;
use crate::notification::{Notification, Notifications};
use crate::peers::{Link, PeerFailure, Report, Service};
use crate::receiving::TaskId;
use crate::relay::RelayCommand;
use crate::sending::{SendId, Transmission};
use crate::stats::Stats;
use crate::time::{Instant, Now};

/// What a request is for, and so who gets its reply.
#[derive(Debug)]
pub(crate) enum Purpose {
    Identify,
    Metadata,
    Ping,
    Retire,
    Exchange,
    Push(Transmission),
    Lookup(Vec<(SendId, MessageHash)>),
    Filter,
    Recover(TaskId),
    History(QueryId, usize),
}

/// A share of the ten streams that nwaku serves at once for one peer and protocol. Two stay free,
/// for streams that we have let go and it has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Quota {
    Push,
    Lookup,
    Recover,
    History,
}

impl Quota {
    fn streams(self) -> usize {
        match self {
            Self::Push => 8,
            Self::Recover => 4,
            Self::Lookup | Self::History => 2,
        }
    }

    fn of(purpose: &Purpose) -> Option<Self> {
        match purpose {
            Purpose::Push(..) => Some(Self::Push),
            Purpose::Lookup(_) => Some(Self::Lookup),
            Purpose::Recover(_) => Some(Self::Recover),
            Purpose::History(..) => Some(Self::History),
            _ => None,
        }
    }
}

/// The end of one request. The connection may be gone by now.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) connection: ConnectionId,
    pub(crate) peer: PeerId,
    pub(crate) protocol: Protocol,
    pub(crate) result: Result<Bytes, NoAnswer>,
}

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) now: Now,
    pub(crate) config: Config,
    pub(crate) rng: Rng,
    pub(crate) streams: Exchanges<(PeerId, Purpose)>,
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
    in_flight: BTreeMap<(ConnectionId, Quota), usize>,
}

impl Context {
    pub(crate) fn new(config: Config, seed: u64, now: Now, has_storage: bool) -> Self {
        Self {
            now,
            config,
            rng: Rng::with_seed(seed),
            streams: Exchanges::new(),
            notifications: Notifications::default(),
            reports: Vec::new(),
            stats: Stats::default(),
            has_storage,
            joined: BTreeSet::new(),
            is_paused: false,
            is_metered: false,
            in_flight: BTreeMap::new(),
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

    pub(crate) fn free_streams(&self, connection: ConnectionId, quota: Quota) -> usize {
        quota.streams().saturating_sub(self.in_flight.get(&(connection, quota)).map_or(0, |n| *n))
    }

    pub(crate) fn ask(&mut self, link: &Link, protocol: Protocol, frame: Bytes, purpose: Purpose) {
        self.ask_within((link.id, link.peer), protocol, frame, link.patience(protocol), purpose);
    }

    pub(crate) fn ask_store(&mut self, link: &Link, mut request: store::Request, purpose: Purpose) {
        self.stats.store_requests += 1;
        request.id = self.request_id();
        self.ask(link, Protocol::Store, request.to_frame(), purpose);
    }

    pub(crate) fn ask_within(
        &mut self,
        (connection, peer): (ConnectionId, PeerId),
        protocol: Protocol,
        frame: Bytes,
        patience: Duration,
        purpose: Purpose,
    ) {
        let stream = self.streams.open(connection, protocol);
        self.ask_on((stream, peer), protocol, frame, patience, purpose);
    }

    pub(crate) fn ask_on(
        &mut self,
        (stream, peer): (StreamId, PeerId),
        protocol: Protocol,
        frame: Bytes,
        patience: Duration,
        purpose: Purpose,
    ) {
        if let Some(quota) = Quota::of(&purpose) {
            *self.in_flight.entry((stream.connection(), quota)).or_default() += 1;
        }
        self.streams.ask_on(self.now.mono, (stream, protocol), frame, patience, (peer, purpose));
    }

    /// Frees the stream of a request that has its reply.
    pub(crate) fn release(&mut self, connection: ConnectionId, purpose: &Purpose) {
        let Some(key) = Quota::of(purpose).map(|quota| (connection, quota)) else { return };
        match self.in_flight.get_mut(&key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.in_flight.remove(&key)),
        }
    }

    /// The successful response in `reply`, or what went wrong.
    pub(crate) fn read<T: Response>(&mut self, reply: &Reply) -> Result<T, PeerFailure> {
        let decode = |frame| T::decode(frame).map_err(|_| NoAnswer::Malformed);
        let response = reply.result.clone().and_then(decode).map_err(|why| match why {
            NoAnswer::TimedOut => PeerFailure::TimedOut,
            NoAnswer::Closed => PeerFailure::Unanswered,
            NoAnswer::Unsupported => PeerFailure::Unsupported,
            NoAnswer::Malformed => PeerFailure::Malformed,
            NoAnswer::Interrupted => PeerFailure::Disconnected,
        });
        self.stats.malformed_frames += u64::from(matches!(response, Err(PeerFailure::Malformed)));
        let response = response?;
        let (status, description) = response.status();
        self.stats.rate_limited += u64::from(status == Status::TooManyRequests);
        if status.is_success() {
            Ok(response)
        } else {
            Err(PeerFailure::refused(status, description))
        }
    }

    /// Holds `failure` against the peer that gave `reply`, as far as it can be the peer's fault.
    pub(crate) fn blame(&mut self, reply: &Reply, failure: &PeerFailure) {
        let Some(service) = Service::of(reply.protocol) else { return };
        self.reports.push(match failure {
            PeerFailure::Disconnected | PeerFailure::Unsupported => return,
            PeerFailure::TimedOut | PeerFailure::Unanswered => {
                Report::Suspect(reply.connection, service, failure.clone())
            }
            _ => Report::Blame(reply.peer, service, failure.clone()),
        });
    }
}

/// A response that carries a status.
pub(crate) trait Response: Wire {
    fn status(&self) -> (Status, Option<&str>);
}

impl Response for lightpush::Response {
    fn status(&self) -> (Status, Option<&str>) {
        let went_nowhere = self.status.is_success() && self.relay_peer_count == Some(0);
        (if went_nowhere { Status::NoPeers } else { self.status }, self.description.as_deref())
    }
}

impl Response for lightpush::V2<lightpush::Response> {
    fn status(&self) -> (Status, Option<&str>) {
        self.0.status()
    }
}

impl Response for filter::Response {
    fn status(&self) -> (Status, Option<&str>) {
        (self.status, self.description.as_deref())
    }
}

impl Response for store::Response {
    fn status(&self) -> (Status, Option<&str>) {
        (self.status, Some(&self.description))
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
