//! The timeline of a real run.

use std::time::Duration;

use waku_machine::Notification;
use waku_machine::record::{Call, Output, RecordError, Recording};

use super::{Bar, BarKind, Lane, Timeline};
use crate::names::ClientId;
use crate::tap::Tap;

const CLIENT: ClientId = ClientId(0);
const MAX_LABEL_CHARS: usize = 60;

impl Timeline {
    /// What the recorded client saw and did. In place of faults, it shows when a peer was lost.
    pub fn of(recording: &Recording) -> Result<Self, RecordError> {
        let mut timeline = Self { clients: 1, is_recorded: true, ..Self::default() };
        let mut tap = Tap::default();
        for entry in recording.entries() {
            let entry = entry?;
            let now = entry.now.monotonic().since(recording.start().monotonic()).max(timeline.end);
            if let Call::Handle(event) = &entry.call {
                tap.event(event);
            }
            match &entry.output {
                Some(Output::Command(command)) => tap.command(now, command),
                Some(Output::Item(item)) => timeline.add_item(now, CLIENT, item),
                Some(Output::Notification(notification)) => {
                    timeline.add_notification(now, CLIENT, notification);
                    timeline.add_peer_news(now, notification);
                }
                _ => {}
            }
            tap.seen.drain(..).for_each(|seen| timeline.add_seen(now, CLIENT, &seen));
            timeline.end = now;
        }
        Ok(timeline)
    }

    fn add_peer_news(&mut self, now: Duration, notification: &Notification) {
        let (Notification::PeerLost(peer, _) | Notification::PeerReady(peer)) = notification else {
            return;
        };
        let lane = Lane::Peer(*peer);
        let is_loss = |bar: &Bar| bar.lane == lane && matches!(bar.kind, BarKind::Fault(_));
        let Notification::PeerLost(_, failure) = notification else {
            return self.end_bar(now, is_loss);
        };
        if self.bars.iter().rfind(|bar| is_loss(bar)).is_none_or(|bar| bar.to.is_some()) {
            let label = format!("lost: {failure}").chars().take(MAX_LABEL_CHARS).collect();
            self.bars.push(Bar { lane, from: now, to: None, kind: BarKind::Fault(label) });
        }
    }
}
