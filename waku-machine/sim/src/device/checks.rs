//! Shows the oracle what a simulated client does, and runs its periodic and final checks.

use std::time::Duration;

use waku_machine::{Item, Notification, Outgoing, Query, QueryId, SendId, Warning};

use super::{Device, Request};
use crate::env::Outside;
use crate::names::{NodeId, secs};
use crate::oracle::{self, Oracle, Promise, Verdict, View};
use crate::tap::Seen;

/// How often the sizes of the client's tables are checked, while it is busy.
const AUDIT_PERIOD: Duration = secs(1);

impl Device {
    pub(super) fn observe_send(&mut self, out: &mut Outside, id: SendId, message: &Outgoing) {
        self.check(out, |oracle, view| {
            oracle.throughput.queued(view, id, message);
            oracle.sends.queued(view, id, message)
        });
    }

    pub(super) fn observe_query(&mut self, out: &mut Outside, id: QueryId, query: Query) {
        self.check(out, |oracle, view| {
            oracle.queries.started(view, id, query);
            Ok(())
        });
    }

    /// `item` is `None` at the end of the query.
    pub(super) fn observe_history(&mut self, out: &mut Outside, id: QueryId, item: Option<&Item>) {
        self.check(out, |oracle, view| oracle.queries.yielded(view, id, item));
        if let Some(item) = item {
            self.trace_item(out, item);
        }
    }

    pub(super) fn observe_notification(&mut self, out: &mut Outside, notification: &Notification) {
        match notification {
            Notification::Delivery(id, progress) => {
                self.oracle.throughput.progress(*id, progress);
                self.check(out, |oracle, view| oracle.sends.progress(view, *id, progress));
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

    /// Checks the sizes of the client's tables, at most once in each [`AUDIT_PERIOD`].
    pub(super) fn audit_if_due(&mut self, out: &mut Outside) {
        let Some(process) = &self.machine else { return };
        if out.env.now < self.audited_at + AUDIT_PERIOD {
            return;
        }
        self.audited_at = out.env.now;
        let stats = process.stats();
        let subscriptions = self.subscriptions.len();
        let topics = self.subscriptions.iter().map(|it| it.topics.len()).sum();
        self.check(out, |oracle, view| {
            oracle.audit_sends(view)?;
            oracle.conduct.audit(view, &stats, oracle.sends.pending(), (subscriptions, topics))
        });
    }

    /// The checks for the end of a run, after [`oracle::IDLE`].
    pub(crate) fn finish(&mut self, out: &mut Outside) {
        let Some(process) = &self.machine else { return };
        let stats = process.stats();
        let topics = self.topics();
        // An application or a channel may make requests of its own, so the client need not be idle.
        let should_be_idle = self.application.is_none() && process.ciphers.is_empty();
        let requests = if should_be_idle { self.log.requests.clone() } else { Vec::new() };
        self.check(out, |oracle, view| {
            oracle.sends.finish(view)?;
            oracle.queries.finish()?;
            oracle.receipts.finish(view)?;
            oracle::check_leaks(view, &stats)?;
            oracle::check_idling(view, &oracle.conduct, &requests, &topics)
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

    /// Passes what the tap has decoded from the client's traffic to the log, the timeline and the oracle.
    pub(super) fn observe_tap(&mut self, out: &mut Outside) {
        if self.tap.seen.is_empty() {
            return;
        }
        let now = out.env.now;
        let mut all = std::mem::take(&mut self.tap.seen);
        for seen in all.drain(..) {
            match seen {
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
            if let Some(node) = oracle::rate_limiter(&seen) {
                out.weather.note(Some(self.id), Some(node), now, now + secs(1));
            }
            if let Some(node) = oracle::large_upload(&seen) {
                out.weather.note_upload(now, self.id, node);
            }
            if let Some(timeline) = &mut out.timeline {
                timeline.add_seen(now, self.id, &seen);
            }
            self.check(out, |oracle, view| oracle.observe(view, &seen));
        }
        // The empty vector goes back, so that its allocation is used again.
        self.tap.seen = all;
    }

    /// Runs one check of the oracle, and reports its violation.
    pub(super) fn check(
        &mut self,
        out: &mut Outside,
        check: impl FnOnce(&mut Oracle, View) -> Verdict,
    ) {
        let wall = self.clock.read(&out.env).wall();
        let view = View {
            out,
            client: self.id,
            config: &self.config,
            known: &self.known,
            has_storage: self.disk.is_some(),
            choices: &self.choices,
            wall,
        };
        if let Err((promise, detail)) = check(&mut self.oracle, view) {
            self.violate(out, promise, &detail);
        }
    }

    pub(crate) fn violate(&self, out: &mut Outside, promise: Promise, detail: &str) {
        out.violate(promise, format!("{} {detail}", self.id));
    }
}
