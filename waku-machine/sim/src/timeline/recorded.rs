//! Makes the timeline of real runs from their recordings.

use std::collections::BTreeMap;

use waku_machine::Notification;
use waku_machine::proto::PeerId;
use waku_machine::record::{Output, RecordError, Recording};

use super::{BarKind, Timeline, Track};
use crate::recordings::{Moment, Recordings};

/// The reason for the loss of a peer can hold that peer's own text, so it is cut to this length.
const MAX_LABEL_CHARS: usize = 60;

impl Timeline {
    /// What the recorded client saw and did. In place of faults, it shows when a peer was lost.
    /// [`Recordings::timeline`] draws several clients.
    pub fn of(recording: &Recording) -> Result<Self, RecordError> {
        Recordings::from(recording.clone()).timeline()
    }
}

impl Recordings {
    /// One picture of what all the clients saw and did. In place of faults, it shows when each had
    /// lost a peer.
    pub fn timeline(&self) -> Result<Timeline, RecordError> {
        let names: Vec<_> = self.names().map(String::from).collect();
        let timeline = Timeline { client_count: names.len(), names, ..Timeline::default() };
        let mut drawer = Drawer { timeline, losses: BTreeMap::new() };
        self.read(|moment| drawer.add(moment))?;
        Ok(drawer.timeline)
    }
}

struct Drawer {
    timeline: Timeline,
    /// For each peer that the current client has lost, the index of the bar that shows it.
    losses: BTreeMap<PeerId, usize>,
}

impl Drawer {
    fn add(&mut self, moment: &Moment) {
        let Moment { client, at, .. } = *moment;
        self.timeline.end = self.timeline.end.max(at);
        let Some(entry) = moment.entry else { return self.end_client(moment) };
        match &entry.output {
            Some(Output::Item(item)) => self.timeline.add_item(at, client, item),
            Some(Output::Notification(notification)) => {
                self.timeline.add_notification(at, client, notification);
                self.add_peer_loss(moment, notification);
            }
            _ => {}
        }
        for seen in moment.seen {
            self.timeline.add_seen(at, client, seen);
        }
    }

    /// Keeps a fault bar on a peer's track from when the client loses it until it is ready again.
    fn add_peer_loss(&mut self, moment: &Moment, notification: &Notification) {
        match notification {
            Notification::PeerLost(peer, failure) if !self.losses.contains_key(peer) => {
                let label = match &self.timeline.names[..] {
                    [_] => format!("lost: {failure}"),
                    names => format!("lost by {}: {failure}", names[moment.client.0]),
                };
                let label = label.chars().take(MAX_LABEL_CHARS).collect();
                self.losses.insert(*peer, self.timeline.bars.len());
                self.timeline.add_track(Track::Peer(*peer));
                self.timeline.begin_bar(moment.at, Track::Peer(*peer), BarKind::Fault(label));
            }
            Notification::PeerReady(peer) => {
                if let Some(index) = self.losses.remove(peer) {
                    self.timeline.bars[index].to = Some(moment.at);
                }
            }
            _ => {}
        }
    }

    /// Ends the client's bars with its recording. Those of earlier clients have ended already.
    fn end_client(&mut self, moment: &Moment) {
        self.losses.clear();
        for bar in &mut self.timeline.bars {
            bar.to.get_or_insert(moment.at);
        }
    }
}
