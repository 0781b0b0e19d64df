//! Makes the timeline of a real run from its recording.

use std::time::Duration;

use waku_machine::Notification;
use waku_machine::proto::PeerId;
use waku_machine::record::{Call, Output, RecordError, Recording};

use super::{Bar, BarKind, Timeline, Track};
use crate::names::ClientId;
use crate::tap::Sniffer;

/// A recording has one client, which is drawn as the first.
const CLIENT: ClientId = ClientId(0);
/// The reason for the loss of a peer can hold that peer's own text, so it is cut to this length.
const MAX_LABEL_CHARS: usize = 60;

impl Timeline {
    /// What the recorded client saw and did. In place of faults, it shows when a peer was lost.
    pub fn of(recording: &Recording) -> Result<Self, RecordError> {
        let mut timeline = Self { client_count: 1, is_recorded: true, ..Self::default() };
        let mut sniffer = Sniffer::default();
        for entry in recording.entries() {
            let entry = entry?;
            let elapsed = entry.now.monotonic().since(recording.start().monotonic());
            // The picture's time never goes back, even if the recorded one does.
            let now = elapsed.max(timeline.end);
            if let Call::Handle(event) = &entry.call {
                sniffer.event(event);
            }
            match &entry.output {
                Some(Output::Command(command)) => sniffer.command(now, command),
                Some(Output::Item(item)) => timeline.add_item(now, CLIENT, item),
                Some(Output::Notification(notification)) => {
                    timeline.add_notification(now, CLIENT, notification);
                    timeline.add_peer_loss(now, notification);
                }
                _ => {}
            }
            for seen in sniffer.seen.drain(..) {
                timeline.add_seen(now, CLIENT, &seen);
            }
            timeline.end = now;
        }
        Ok(timeline)
    }

    /// Keeps a fault bar on a peer's track from when the client loses it until it is ready again.
    fn add_peer_loss(&mut self, now: Duration, notification: &Notification) {
        match notification {
            Notification::PeerLost(peer, failure) if !self.is_lost(*peer) => {
                let label = format!("lost: {failure}").chars().take(MAX_LABEL_CHARS).collect();
                self.begin_bar(now, Track::Peer(*peer), BarKind::Fault(label));
            }
            Notification::PeerReady(peer) => self.end_bar(now, |bar| is_loss_of(*peer, bar)),
            _ => {}
        }
    }

    fn is_lost(&self, peer: PeerId) -> bool {
        let last_loss = self.bars.iter().rfind(|bar| is_loss_of(peer, bar));
        last_loss.is_some_and(|bar| bar.to.is_none())
    }
}

fn is_loss_of(peer: PeerId, bar: &Bar) -> bool {
    bar.track == Track::Peer(peer) && matches!(bar.kind, BarKind::Fault(_))
}
