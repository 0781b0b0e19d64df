//! The pools and the health of one shard that is in use.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PubsubTopic;

use super::book::AddressBook;
use super::health::{Gauge, Health};
use super::pool::{Candidate, Pool};
use super::standing::Rank;
use super::tier::{self, Tier};
use super::{Link, Service};
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::time::Instant;

/// A gap is fetched from up to this many Stores, since each may have holes.
pub(crate) const STORE_POOL_SIZE: usize = 3;
/// A peer that keeps reconnecting never lasts this long, and so displaces nobody.
pub(super) const SETTLING_TIME: Duration = Duration::from_secs(30);

pub(super) type Links = BTreeMap<ConnectionId, Link>;

#[derive(Debug)]
pub(super) struct ShardPeers {
    pools: [Pool; 3],
    /// For each pool, whether all its members are benched and the application has been told.
    warned: [bool; 3],
    pub(super) gauge: Gauge,
    pub(super) last_used: Instant,
}

impl ShardPeers {
    pub(super) fn new(cx: &Context) -> Self {
        let gauge = Gauge::new(Health::new(cx.config.pool_size, |_| 0));
        Self { pools: Default::default(), warned: [false; 3], gauge, last_used: cx.now.mono }
    }

    pub(super) fn members(&self, service: Service) -> &[ConnectionId] {
        self.pools[service as usize].members()
    }

    pub(super) fn has_member(&self, id: ConnectionId) -> bool {
        self.pools.iter().any(|pool| pool.members().contains(&id))
    }

    /// Members that are not benched.
    pub(super) fn working(&self, links: &Links, service: Service) -> usize {
        let members = self.members(service).iter().filter_map(|id| links.get(id));
        members.filter(|link| !link.is_benched(service)).count()
    }

    /// Whether it is worth looking for more peers.
    pub(super) fn is_short(&self, cx: &Context, links: &Links) -> bool {
        Service::ALL.into_iter().any(|service| self.lacks(cx, links, service))
    }

    pub(super) fn lacks(&self, cx: &Context, links: &Links, service: Service) -> bool {
        let wanted = if service == Service::Store { 1 } else { cx.config.pool_size };
        self.working(links, service) < wanted
    }

    /// Returns true if any pool has changed.
    pub(super) fn update(
        &mut self,
        cx: &mut Context,
        topic: &PubsubTopic,
        links: &Links,
        book: &AddressBook,
    ) -> bool {
        let mut changed = false;
        for service in Service::ALL {
            let candidate = |(link, tier): (&Link, Tier)| Candidate {
                id: link.id,
                rank: Rank { tier, ..link.rank(service) },
                round_trip: link.round_trip(),
                is_settled: link.since + SETTLING_TIME <= cx.now.mono,
            };
            let candidates = links.values().filter(|link| link.serves(topic, service));
            let size =
                if service == Service::Store { STORE_POOL_SIZE } else { cx.config.pool_size };
            let tiered = tier::assign(book, (service, size), self.members(service), candidates);
            let candidates = tiered.into_iter().map(candidate).collect();
            let before: Vec<_> = self.members(service).into();
            cx.stats.peers_replaced += self.pools[service as usize].update(size, candidates);
            changed |= before != self.members(service);

            let kept = self.members(service).first().and_then(|id| links.get(id));
            let bad = kept.filter(|_| self.working(links, service) == 0);
            let was_warned = core::mem::replace(&mut self.warned[service as usize], bad.is_some());
            if let Some(&Link { peer, .. }) = bad.filter(|_| !was_warned)
                && let Some(entry) = book.get(&peer)
                && let Some(failure) = entry.standings[service as usize].failure().cloned()
            {
                let warning = Warning::OnlyBadPeer { topic: topic.clone(), service, peer, failure };
                cx.notify(Notification::Warning(warning));
            }
        }
        changed
    }
}
