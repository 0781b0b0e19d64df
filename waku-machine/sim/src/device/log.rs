//! What a client has done and told its application, through all its restarts.

use std::collections::BTreeMap;
use std::time::Duration;

use waku_machine::proto::Protocol;
use waku_machine::{Item, Notification, QueryId, Stats};

use crate::names::NodeId;

/// A stream that a client has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The time at which the stream was opened, counted from the start of the world.
    pub at: Duration,
    /// The node to which the stream was opened.
    pub node: NodeId,
    /// The protocol that the client proposed on the stream.
    pub protocol: Protocol,
}

/// One result of reading a query.
#[derive(Debug)]
pub(crate) struct QueryResult {
    pub(crate) query: QueryId,
    /// `None` if the query has ended.
    pub(crate) item: Option<Item>,
}

/// The records from which [`World`](crate::World) answers a test's questions. The lists are in order of
/// time, and those with pairs have the time of each entry first.
#[derive(Debug, Default)]
pub(crate) struct Log {
    /// What the subscriptions have yielded.
    pub(crate) items: Vec<(Duration, Item)>,
    pub(crate) query_results: Vec<QueryResult>,
    pub(crate) notifications: Vec<(Duration, Notification)>,
    pub(crate) requests: Vec<Request>,
    pub(crate) dials: Vec<(Duration, NodeId)>,
    /// How often the client has been called for a deadline.
    pub(crate) wake_ups: u64,
    /// The recording of the latest run, if the client keeps one.
    pub(crate) recording: Option<Vec<u8>>,
    /// The sum of each field of `Stats` over the runs that have ended.
    pub(crate) earlier_stats: BTreeMap<&'static str, u64>,
}

impl Log {
    pub(super) fn add_stats(&mut self, stats: &Stats) {
        for (name, value) in stats.fields() {
            *self.earlier_stats.entry(name).or_default() += value;
        }
    }
}
