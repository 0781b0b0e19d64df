//! Decides which Filter peer misses what the others deliver. It follows one message at a time, so
//! a busy topic costs no more than a slow one, and a quiet topic accuses nobody.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::MessageHash;

use crate::boundary::ConnectionId;
use crate::time::Instant;

/// A peer that is later than this might as well be mute.
const PATIENCE: Duration = Duration::from_secs(8);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// One miss can be a race with the subscription. This many in a row are not.
const MAX_MISSES: u32 = 2;
/// Total silence while this many messages came from elsewhere needs no second sample.
const CONCLUSIVE: u32 = 4;

#[derive(Debug)]
struct Sample {
    hash: MessageHash,
    deadline: Instant,
    /// Who has not pushed it, and whether it has pushed anything else.
    awaited: Vec<(ConnectionId, bool)>,
    news: u32,
}

#[derive(Debug, Default)]
pub(super) struct Monitor {
    sample: Option<Sample>,
    next_sample: Instant,
    misses: BTreeMap<ConnectionId, u32>,
}

impl Monitor {
    /// A message has been seen for the first time. `expected` names the peers that should push it.
    pub(super) fn handle_news(
        &mut self,
        now: Instant,
        hash: MessageHash,
        expected: impl Iterator<Item = ConnectionId>,
    ) {
        if let Some(sample) = &mut self.sample {
            sample.news = sample.news.saturating_add(1);
        } else if self.next_sample <= now {
            let awaited: Vec<_> = expected.map(|id| (id, false)).collect();
            self.next_sample =
                now + if awaited.is_empty() { SAMPLE_INTERVAL / 100 } else { SAMPLE_INTERVAL };
            if !awaited.is_empty() {
                self.sample = Some(Sample { hash, deadline: now + PATIENCE, awaited, news: 1 });
            }
        }
    }

    /// Whether [`Self::handle_news`] would make a difference. On a busy topic it seldom does.
    pub(super) fn wants_news(&self, now: Instant) -> bool {
        self.sample.as_ref().map_or(self.next_sample <= now, |sample| sample.news < CONCLUSIVE)
    }

    pub(super) fn handle_push(&mut self, from: ConnectionId, hash: &MessageHash) {
        let Some(sample) = &mut self.sample else { return };
        if sample.hash == *hash {
            self.excuse(from);
        } else if let Some((_, has_pushed)) = sample.awaited.iter_mut().find(|(id, _)| *id == from)
        {
            *has_pushed = true;
        }
    }

    /// The peer owes nothing: it has delivered, or has stopped holding our topics.
    pub(super) fn excuse(&mut self, peer: ConnectionId) {
        self.misses.remove(&peer);
        self.sample.take_if(|sample| {
            sample.awaited.retain(|(id, _)| *id != peer);
            sample.awaited.is_empty()
        });
    }

    /// The peers that have missed the sample, each with whether it should now be replaced.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Vec<(ConnectionId, bool)> {
        let Some(sample) = self.sample.take_if(|it| it.deadline <= now) else { return Vec::new() };
        let judge = |(id, has_pushed): (ConnectionId, bool)| {
            let misses = self.misses.entry(id).or_default();
            *misses = misses.saturating_add(1);
            (id, *misses >= MAX_MISSES || !has_pushed && sample.news >= CONCLUSIVE)
        };
        sample.awaited.into_iter().map(judge).collect()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.sample.as_ref().map(|sample| sample.deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATE: ConnectionId = ConnectionId::outbound(1);
    const MUTE: ConnectionId = ConnectionId::outbound(2);

    #[test]
    fn mute_peer_is_replaced_at_its_second_miss_and_a_late_one_never() {
        let (mut monitor, mut now) = (Monitor::default(), Instant::ZERO);
        for (number, is_replaced) in [(1, false), (2, true)] {
            let hash = MessageHash::from_bytes([number; 32]);
            monitor.handle_news(now, hash, [LATE, MUTE].into_iter());
            assert_eq!(monitor.handle_timeout(now + PATIENCE / 2), []);
            monitor.handle_push(LATE, &hash);
            now = monitor.poll_timeout().unwrap();
            assert_eq!(monitor.handle_timeout(now), [(MUTE, is_replaced)]);
        }
        assert_eq!(monitor.poll_timeout(), None);
    }
}
