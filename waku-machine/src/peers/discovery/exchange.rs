//! Decides when, and of whom, to ask for the records of other nodes.

use alloc::collections::BTreeMap;
use core::time::Duration;

use fastrand::Rng;

use crate::backoff::Backoff;
use crate::boundary::ConnectionId;
use crate::time::Instant;

/// How many are asked for. Each new one costs the check of a signature.
pub(super) const RECORDS: u64 = 30;
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// Between first requests to different peers.
const SPACING: Duration = Duration::from_millis(250);
/// While a pool is short. go-waku allows one request a second.
const EAGER_WAITS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
const ROUTINE_WAIT: Duration = Duration::from_secs(300);

/// How much further peers are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urge {
    Short,
    /// The pools are full, but there is room for a spare.
    Curious,
    Content,
}

#[derive(Debug, Default)]
pub(super) struct Exchange {
    /// When each informant was last asked.
    asked: BTreeMap<ConnectionId, Instant>,
    last_request: Option<Instant>,
    eager_wait: Option<Duration>,
    backoff: Backoff,
    is_in_flight: bool,
    has_newcomer: bool,
}

impl Exchange {
    /// Whom to ask now, or else when to come back. Informants take turns, newcomers first.
    pub(super) fn poll(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        urge: Urge,
        informants: impl Iterator<Item = ConnectionId> + Clone,
    ) -> Result<ConnectionId, Option<Instant>> {
        self.asked.retain(|id, _| informants.clone().any(|other| other == *id));
        if urge != Urge::Short {
            (self.backoff, self.eager_wait) = Default::default();
        }
        let next = informants.min_by_key(|id| self.asked.get(id).copied());
        self.has_newcomer =
            urge != Urge::Content && next.is_some_and(|id| !self.asked.contains_key(&id));
        let next = next.filter(|_| !self.is_in_flight).ok_or(None)?;
        let wait = match urge {
            _ if self.has_newcomer => SPACING,
            Urge::Short => self.eager_wait.unwrap_or(EAGER_WAITS.0),
            Urge::Curious | Urge::Content => ROUTINE_WAIT,
        };
        if let Some(due) = self.last_request.map(|at| at + wait).filter(|due| now < *due) {
            return Err(Some(due));
        }
        if !self.has_newcomer {
            self.eager_wait = Some(self.backoff.next(rng, EAGER_WAITS.0, EAGER_WAITS.1));
        }
        self.asked.insert(next, now);
        (self.last_request, self.is_in_flight) = (Some(now), true);
        Ok(next)
    }

    pub(super) fn handle_reply(&mut self) {
        self.is_in_flight = false;
    }

    /// Whether an informant has yet to give its first answer, or any is being asked.
    pub(super) fn is_busy(&self) -> bool {
        self.is_in_flight || self.has_newcomer
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;
    use crate::properties::at;

    /// Who is asked in ten minutes.
    fn requests(urge: Urge) -> Vec<ConnectionId> {
        let (mut exchange, mut rng, mut now) = (Exchange::default(), Rng::with_seed(1), at(0));
        let mut asked = Vec::new();
        while now < at(600) {
            match exchange.poll(now, &mut rng, urge, (1..=3).map(ConnectionId::outbound)) {
                Ok(id) => asked.push(id),
                Err(Some(due)) => now = due,
                Err(None) => exchange.handle_reply(),
            }
        }
        asked
    }

    #[test]
    fn informants_take_turns_eagerly_while_a_pool_is_short_and_rarely_otherwise() {
        let eager = requests(Urge::Short);
        assert!((15..30).contains(&eager.len()), "{}", eager.len());
        assert!(
            eager.iter().copied().eq((1..=3).map(ConnectionId::outbound).cycle().take(eager.len()))
        );
        assert_eq!(requests(Urge::Curious), eager[..4]);
        assert_eq!(requests(Urge::Content), eager[..2]);
    }
}
