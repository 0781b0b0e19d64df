//! Hands what a client reports and delivers to the oracle, the log and the application.

use std::task::Poll;

use waku_machine::Notification;
use waku_machine::endpoint::Update;

use super::lifecycle::Stage;
use super::log::QueryResult;
use super::{Application, Device, Session};
use crate::env::Outside;
use crate::fault::Fault;

impl Device {
    /// Passes on the endpoint's next update. Returns false if it had none, and no channel called
    /// the client either.
    pub(super) fn take_update(&mut self, out: &mut Outside) -> bool {
        let Some(process) = &mut self.process else { return false };
        let update = process.endpoint.poll_update(self.clock.read(&out.env));
        let has_channel_called = self.observe_channel_calls(out);
        match update {
            None => return has_channel_called,
            Some(Update::Client(notification)) => self.handle_notification(out, notification),
            Some(Update::ChannelProgress(key, id, progress)) => {
                self.observe_room_progress(out, key, &id, &progress);
                self.call_application(out, |application, session| {
                    application.channel_progress(session, key, &id, &progress);
                });
            }
            Some(Update::ChannelReadable(key)) => {
                self.readable_channels.insert(key);
            }
            Some(Update::ChannelGone(key)) => {
                if let Some(process) = &mut self.process {
                    process.ciphers.remove(&key);
                }
            }
            Some(_) => {}
        }
        true
    }

    fn handle_notification(&mut self, out: &mut Outside, notification: Notification) {
        out.env.trace((self.id, std::mem::discriminant(&notification)));
        match notification {
            Notification::Readable(id) => {
                if let Some(subscription) = self.subscription_mut(id) {
                    subscription.is_readable = true;
                }
                return;
            }
            Notification::HistoryReadable(id) => {
                self.readable_queries.push(id);
                return;
            }
            Notification::Closed => self.stage = Stage::Closed,
            _ => {}
        }
        self.observe_notification(out, &notification);
        self.call_application(out, |application, session| {
            application.notification(session, &notification)
        });
        self.log.notifications.push((out.env.now, notification));
    }

    /// Whether the application takes the items of its subscriptions and channels.
    pub(super) fn is_reading(&self, out: &Outside) -> bool {
        self.stage == Stage::Running && !out.env.faults.has(Fault::SlowConsumer(self.id))
    }

    /// Gives the application one item of a subscription. Returns false if none is readable.
    pub(super) fn read_subscription(&mut self, out: &mut Outside) -> bool {
        let Some(index) = self.subscriptions.iter().position(|it| it.is_readable) else {
            return false;
        };
        if !self.is_reading(out) {
            return false;
        }
        let Some(process) = &mut self.process else { return false };
        let subscription = &mut self.subscriptions[index];
        let id = subscription.id;
        let now = self.clock.read(&out.env);
        let Some(item) = process.poll_received(now, id) else {
            subscription.is_readable = false;
            self.oracle.subscription_bytes.emptied();
            return true;
        };
        self.check(out, |oracle, view| {
            oracle.subscription_bytes.read(view, &item)?;
            oracle.subscriptions.shown(view, id, &item)
        });
        self.trace_item(out, &item);
        self.call_application(out, |application, session| application.item(session, id, &item));
        if let Some(process) = &mut self.process {
            process.acknowledge(now, id);
        }
        self.log.items.push((out.env.now, item));
        true
    }

    /// Gives the application one item of a query, or its end. Returns false if none is readable.
    pub(super) fn read_query(&mut self, out: &mut Outside) -> bool {
        let Some(process) = &mut self.process else { return false };
        let Some(id) = self.readable_queries.pop() else { return false };
        let Poll::Ready(item) = process.poll_history(self.clock.read(&out.env), id) else {
            return true;
        };
        self.observe_history(out, id, item.as_ref());
        if item.is_some() {
            self.readable_queries.push(id);
        }
        self.call_application(out, |application, session| {
            application.history(session, id, item.as_ref())
        });
        self.log.query_results.push(QueryResult { query: id, item });
        true
    }

    /// Calls the application, if there is one and it is running.
    pub(super) fn call_application(
        &mut self,
        out: &mut Outside,
        call: impl FnOnce(&mut dyn Application, &mut Session),
    ) {
        if !self.is_running() {
            return;
        }
        let Some(mut application) = self.application.take() else { return };
        call(application.as_mut(), &mut Session::for_application(self, out));
        self.application = Some(application);
    }
}
