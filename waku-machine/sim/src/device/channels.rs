//! Runs the channels of a simulated client, and shows the oracle what they ask of the client.

use waku_machine::endpoint::ChannelCall;
use waku_machine::record::{Call, Output};
use waku_machine::{Item, Notification};

use super::Device;
use super::subscriptions::Owner;
use crate::env::Outside;

impl Device {
    /// Encrypts or decrypts one payload. Returns false if no channel is waiting for that.
    pub(super) fn run_cipher_task(&mut self, out: &mut Outside) -> bool {
        let Some(process) = &mut self.process else { return false };
        let Some((key, task)) = process.endpoint.poll_cipher_task() else { return false };
        let cipher = process.ciphers.get_mut(&key).expect("each channel has a cipher");
        let output = task.run(cipher);
        process.endpoint.handle_cipher_output(self.clock.read(&out.env), key, output);
        self.observe_channel_calls(out);
        true
    }

    /// Gives the application one item of a channel. Returns false if no channel is readable.
    pub(super) fn read_channel(&mut self, out: &mut Outside) -> bool {
        if !self.is_reading(out) {
            return false;
        }
        let Some(process) = &mut self.process else { return false };
        let Some(&key) = self.readable_channels.first() else { return false };
        let item = if self.room.has_left(key) { None } else { process.endpoint.poll_received(key) };
        let Some(item) = item else {
            self.readable_channels.remove(&key);
            return true;
        };
        self.observe_room_item(out, key, &item);
        self.call_application(out, |application, session| {
            application.channel_item(session, key, &item)
        });
        if let Some(process) = &mut self.process {
            process.endpoint.acknowledge(key);
        }
        true
    }

    /// Shows the oracle each call that a channel has made on the client, so that a channel's traffic
    /// is checked like the application's. This must come before the commands that those calls cause
    /// are carried out. Returns false if there was no call.
    pub(super) fn observe_channel_calls(&mut self, out: &mut Outside) -> bool {
        let mut has_observed = false;
        while let Some(call) = self.process.as_mut().and_then(|it| it.endpoint.poll_channel_call())
        {
            self.observe_channel_call(out, call);
            has_observed = true;
        }
        has_observed
    }

    fn observe_channel_call(&mut self, out: &mut Outside, call: ChannelCall) {
        let ChannelCall { call, output, .. } = call;
        let is_reading = matches!(
            call,
            Call::PollNotification
                | Call::PollReceived(_)
                | Call::PollHistory(_)
                | Call::Acknowledge(_)
        );
        if !is_reading {
            self.oracle.budgets.add_job();
        }
        if let Some(Output::Item(Item::Message(received))) = &output {
            self.tell_room(out, |oracle, view| oracle.arrived(view, received.message()));
        }
        match (call, output) {
            (Call::Send(message), Some(Output::Queued(id))) => {
                self.observe_send(out, id, &message);
                self.check_room(out, |oracle, view| oracle.published(view, message.get_message()));
            }
            (Call::Cancel(id), _) => self.oracle.sends.cancelled(id),
            (Call::Subscribe(interest), Some(Output::Subscribed(id))) => {
                self.add_subscription(out, id, interest, Owner::Channel);
            }
            (Call::RemoveTopics(id, topics), _) => self.remove_topics(id, &topics),
            (Call::Unsubscribe(id), _) => self.remove_subscription(id),
            (Call::PollReceived(id), Some(Output::Item(item))) => {
                self.check(out, |oracle, view| oracle.subscriptions.delivered(view, id, &item));
                self.trace_item(out, &item);
                self.log.items.push((out.env.now, item));
            }
            (Call::Query(query), Some(Output::Queried(id))) => {
                self.oracle.queries.started(out.env.now, id, query);
            }
            (Call::PollHistory(id), Some(Output::Item(item))) => {
                self.observe_history(out, id, Some(&item));
            }
            (Call::PollHistory(id), Some(Output::End)) => self.observe_history(out, id, None),
            (Call::CancelQuery(id), _) => self.oracle.queries.cancelled(id),
            (_, Some(Output::Notification(delivery @ Notification::Delivery(..)))) => {
                self.observe_notification(out, &delivery);
                self.log.notifications.push((out.env.now, delivery));
            }
            _ => {}
        }
    }
}
