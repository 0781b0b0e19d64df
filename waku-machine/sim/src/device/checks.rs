//! Shows the oracle what a simulated client does, and runs its periodic and final checks.

use std::time::Duration;

use waku_machine::proto::Status;
use waku_machine::{Item, Notification, Outgoing, QueryId, SendId, Warning};

use super::{Device, Request};
use crate::env::Outside;
use crate::fault_history::Cause;
use crate::names::{NodeId, secs};
use crate::oracle::{self, BrokenPromise, CheckResult, Oracle, SubscriptionCounts, View, ensure};
use crate::tap::{Body, Seen};

/// How often the oracle's periodic checks run, while the client is busy.
const CHECK_INTERVAL: Duration = secs(1);
/// For this long after an answer of 429, the node counts as unavailable to the client. Answers that
/// follow each other sooner than this make one period.
const UNAVAILABLE_AFTER_429: Duration = secs(1);
/// A payload of this many bytes takes seconds to upload on a slow link.
const LARGE_PAYLOAD_LEN: usize = 16_000;

impl Device {
    pub(super) fn observe_send(&mut self, out: &mut Outside, id: SendId, message: &Outgoing) {
        self.check(out, |oracle, view| oracle.queued(view, id, message));
    }

    /// `item` is `None` at the end of the query.
    pub(super) fn observe_history(&mut self, out: &mut Outside, id: QueryId, item: Option<&Item>) {
        match item {
            Some(item) => {
                self.check(out, |oracle, view| oracle.queries.yielded(view, id, item));
                self.trace_item(out, item);
            }
            None => self.check(out, |oracle, view| oracle.queries.ended(view, id)),
        }
    }

    pub(super) fn observe_notification(&mut self, out: &mut Outside, notification: &Notification) {
        match notification {
            Notification::Delivery(id, progress) => {
                self.check(out, |oracle, view| oracle.progress(view, *id, progress));
            }
            Notification::Warning(Warning::ClockMayBeOff) => {
                self.check(out, |_, view| oracle::check_clock_warning(view));
            }
            _ => {}
        }
        if let Some(timeline) = &mut out.timeline {
            timeline.add_notification(out.env.now, self.id, notification);
        }
    }

    /// The checks for the moment at which every command has been carried out.
    pub(super) fn check_after_drain(&mut self, out: &mut Outside) {
        let unjudged = self.gossip.awaiting_verdict();
        let has_nothing_to_check = unjudged == 0 && self.choices.is_empty();
        if has_nothing_to_check {
            return;
        }
        self.check(out, |_, view| {
            ensure!(
                unjudged == 0,
                NoLeak,
                "has left {unjudged} relayed messages without a verdict"
            );
            oracle::check_connections(view)
        });
    }

    /// Runs the oracle's checks of sizes and rates, at most once in each [`CHECK_INTERVAL`].
    pub(super) fn check_periodically(&mut self, out: &mut Outside) {
        let Some(process) = &self.process else { return };
        if out.env.now < self.last_periodic_check + CHECK_INTERVAL {
            return;
        }
        self.last_periodic_check = out.env.now;
        let stats = process.stats();
        let counts = SubscriptionCounts {
            subscriptions: self.subscriptions.len(),
            topics: self.subscriptions.iter().map(|it| it.topics.len()).sum(),
        };
        self.check(out, |oracle, view| oracle.check_periodically(view, &stats, counts));
    }

    /// Whether the client has a fixed identity, and no connection that is ready.
    pub(crate) fn may_be_locked_out(&self) -> bool {
        let Some(process) = &self.process else { return false };
        self.config.get_fixed_identity() && process.stats().connections == 0
    }

    /// The checks for the end of a run, after [`oracle::IDLE_PERIOD`].
    pub(crate) fn finish(&mut self, out: &mut Outside) {
        let Some(process) = &self.process else { return };
        let stats = process.stats();
        let topics = self.topics();
        // Exception: an application or a channel may make requests of its own, so with either of those
        // no request is held against the budget for idling.
        let should_be_idle = self.application.is_none() && process.ciphers.is_empty();
        let requests = if should_be_idle { self.log.requests.clone() } else { Vec::new() };
        self.check(out, |oracle, view| {
            oracle.sends.finish(view)?;
            oracle.queries.finish()?;
            oracle.subscriptions.finish(view)?;
            oracle::check_leaks(view, &stats)?;
            oracle::check_idling(view, &oracle.budgets, &requests, &topics)
        });
    }

    /// Adds an item to the run's trace hash and timeline.
    pub(super) fn trace_item(&self, out: &mut Outside, item: &Item) {
        let hash = if let Item::Message(message) = item { Some(message.hash()) } else { None };
        out.env.trace((self.id, hash));
        if let Some(timeline) = &mut out.timeline {
            timeline.add_item(out.env.now, self.id, item);
        }
    }

    /// Passes what the sniffer has decoded to the log, the fault history, the timeline and the oracle.
    pub(super) fn observe_traffic(&mut self, out: &mut Outside) {
        if self.sniffer.seen.is_empty() {
            return;
        }
        let mut traffic = std::mem::take(&mut self.sniffer.seen);
        for seen in traffic.drain(..) {
            self.add_to_log(out.env.now, &seen);
            self.add_to_fault_history(out, &seen);
            if let Some(timeline) = &mut out.timeline {
                timeline.add_seen(out.env.now, self.id, &seen);
            }
            self.check(out, |oracle, view| oracle.observe(view, &seen));
        }
        // The empty vector goes back, so that its allocation is used again.
        self.sniffer.seen = traffic;
    }

    fn add_to_log(&mut self, now: Duration, seen: &Seen) {
        match *seen {
            Seen::Dialled(peer) => {
                if let Some(node) = NodeId::of(peer) {
                    self.log.dials.push((now, node));
                }
            }
            Seen::Opened { peer, protocol, .. } => {
                if let Some(node) = NodeId::of(peer) {
                    self.log.requests.push(Request { at: now, node, protocol });
                }
            }
            _ => {}
        }
    }

    /// Records the traffic after which the oracle demands less: an answer of 429, a renewal of a Filter
    /// subscription, and a large upload.
    fn add_to_fault_history(&mut self, out: &mut Outside, seen: &Seen) {
        let now = out.env.now;
        match seen {
            Seen::Answered(request, Status::TooManyRequests, ..) => {
                if let Some(node) = NodeId::of(request.peer) {
                    let cause = Cause::Unavailable { client: self.id, node };
                    out.fault_history.add(cause, now, now + UNAVAILABLE_AFTER_429);
                }
            }
            Seen::Answered(request, status, ..) if status.is_success() => {
                if let Body::Filter(filter) = &request.body
                    && let Some(during) = self.renewals.handle_success(now, request, filter.action)
                    && let Some(node) = NodeId::of(request.peer)
                {
                    out.fault_history.note_renewal(node, during);
                }
            }
            Seen::Asked(request) => {
                if let Body::LightPush(lightpush) = &request.body
                    && lightpush.message.payload().len() >= LARGE_PAYLOAD_LEN
                    && let Some(node) = NodeId::of(request.peer)
                {
                    out.fault_history.note_large_upload(now, self.id, node);
                }
            }
            _ => {}
        }
    }

    /// Calls the oracle with a view of the world, and reports a violation if a promise is broken.
    pub(super) fn check(
        &mut self,
        out: &mut Outside,
        check: impl FnOnce(&mut Oracle, View) -> CheckResult,
    ) {
        if self.has_program() {
            return;
        }
        let wall = self.clock.read(&out.env).wall();
        let view = View {
            out,
            client: self.id,
            config: &self.config,
            known_nodes: &self.known_nodes,
            has_storage: self.disk.is_some(),
            choices: &self.choices,
            wall,
        };
        if let Err(BrokenPromise { promise, detail }) = check(&mut self.oracle, view) {
            out.report_violation(promise, format!("{} {detail}", self.id));
        }
    }
}
