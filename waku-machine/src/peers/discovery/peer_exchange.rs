//! Decides when to ask for the records of other nodes, and whom.
//!
//! A *provider* is a connected peer that offers peer exchange. One request is under way at a time.

use alloc::collections::BTreeMap;
use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::Demand;
use crate::backoff::Backoff;
use crate::boundary::ConnectionId;
use crate::peers::timing::{BackoffRange, Next};
use crate::time::Instant;

/// How many records we ask for. Each new one costs the check of a signature.
pub(super) const RECORDS_PER_REQUEST: u64 = 30;
/// How long a provider has to answer. No other provider is asked meanwhile.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait before the first request to a new provider. It can be short, since rate limits apply to
/// each node alone.
const NEW_PROVIDER_WAIT: Duration = Duration::from_millis(250);
/// The waits while peers are needed urgently. Jitter may halve the first, and go-waku allows one
/// request a second.
const URGENT_WAITS: BackoffRange = BackoffRange::from_secs(2, 60);
/// The wait otherwise. These requests only keep the address book fresh.
const ROUTINE_WAIT: Duration = Duration::from_secs(300);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct PeerExchange {
    /// When each provider was last asked.
    asked_at: BTreeMap<ConnectionId, Instant>,
    last_request_at: Option<Instant>,
    /// The wait before the next urgent request, once `backoff` has given one.
    urgent_wait: Option<Duration>,
    backoff: Backoff,
    is_request_in_flight: bool,
    /// Whether, at the last poll, peers were wanted and some provider had never been asked.
    has_new_provider: bool,
}

impl PeerExchange {
    /// The provider to ask now, or else when the next request is due. Providers take turns, and new
    /// ones go first.
    pub(super) fn poll(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        demand: Demand,
        providers: impl Iterator<Item = ConnectionId> + Clone,
    ) -> Next<ConnectionId> {
        self.asked_at.retain(|asked, _| providers.clone().any(|id| id == *asked));
        if demand != Demand::Urgent {
            self.backoff.reset();
            self.urgent_wait = None;
        }

        // `None` sorts first, so this is a provider that was never asked if there is one.
        let provider = providers.min_by_key(|id| self.asked_at.get(id).copied());
        let is_new = provider.is_some_and(|id| !self.asked_at.contains_key(&id));
        self.has_new_provider = is_new && demand != Demand::Satisfied;
        let Some(provider) = provider else { return Next::Nothing };
        if self.is_request_in_flight {
            return Next::Nothing;
        }
        if let Some(due) = self.next_request_at(demand)
            && now < due
        {
            return Next::At(due);
        }

        if !self.has_new_provider {
            self.urgent_wait = Some(URGENT_WAITS.next_wait(&mut self.backoff, rng));
        }
        self.asked_at.insert(provider, now);
        self.last_request_at = Some(now);
        self.is_request_in_flight = true;
        Next::Now(provider)
    }

    /// Returns `None` if no request has been made yet, so that there is no wait.
    fn next_request_at(&self, demand: Demand) -> Option<Instant> {
        let wait = if self.has_new_provider {
            NEW_PROVIDER_WAIT
        } else if demand == Demand::Urgent {
            self.urgent_wait.unwrap_or(URGENT_WAITS.first)
        } else {
            ROUTINE_WAIT
        };
        Some(self.last_request_at? + wait)
    }

    /// The request has ended, with or without a response.
    pub(super) fn handle_reply(&mut self) {
        self.is_request_in_flight = false;
    }

    /// Whether a request is under way, or a new provider is about to be asked.
    pub(super) fn is_busy(&self) -> bool {
        self.is_request_in_flight || self.has_new_provider
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;
    use crate::properties::at;

    fn three_providers() -> impl Iterator<Item = ConnectionId> + Clone {
        (1..=3).map(ConnectionId::outbound)
    }

    fn in_turn(count: usize) -> Vec<ConnectionId> {
        three_providers().cycle().take(count).collect()
    }

    /// Who is asked in ten minutes, if every request is answered at once.
    fn asked_in_ten_minutes(demand: Demand) -> Vec<ConnectionId> {
        let mut peer_exchange = PeerExchange::default();
        let mut rng = Rng::with_seed(1);
        let mut now = at(0);
        let mut asked = Vec::new();
        while now < at(600) {
            match peer_exchange.poll(now, &mut rng, demand, three_providers()) {
                Next::Now(id) => asked.push(id),
                Next::At(due) => now = due,
                Next::Nothing => peer_exchange.handle_reply(),
            }
        }
        asked
    }

    #[test]
    fn providers_are_asked_often_and_in_turn_while_the_need_is_urgent() {
        let asked = asked_in_ten_minutes(Demand::Urgent);

        assert!((15..30).contains(&asked.len()), "{}", asked.len());
        assert_eq!(asked, in_turn(asked.len()));
    }

    #[test]
    fn for_a_spare_each_new_provider_is_asked_and_then_one_every_five_minutes() {
        assert_eq!(asked_in_ten_minutes(Demand::Spare), in_turn(4));
    }

    #[test]
    fn satisfied_client_asks_one_provider_every_five_minutes() {
        assert_eq!(asked_in_ten_minutes(Demand::Satisfied), in_turn(2));
    }
}
