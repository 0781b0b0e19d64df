//! Decides what a queued message needs before it can leave.
//!
//! A timestamp ages while its message waits for the prover or for storage. So a message is
//! timestamped only when it has a route, and when the prover and storage have room for it.

use core::time::Duration;

use super::choice::route::{self, Blocked, Route};
use super::choice::store;
use super::entry::{Entry, StoreConsensus};
use super::outbox::Outbox;
use super::proofs::Proofs;
use super::records::Records;
use crate::capacity::Quota;
use crate::context::Context;
use crate::ids::SendId;
use crate::outcome::FailureCause;
use crate::peers::{Connection, Peers};
use crate::time::Instant;

/// How long a message waits for storage to save its timestamp. It then leaves anyway, so that a
/// stuck disk stops nothing.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(1);
/// How many small messages may wait for storage at once. This is as many as the default pool has
/// LightPush streams.
const MAX_SAVING: usize = 16;
/// The same under a rate limit, where the timestamps of more would grow stale before their turn.
const MAX_SAVING_WHEN_RATE_LIMITED: usize = 4;
/// The same for bulk messages, each of which may keep the link busy for seconds.
const MAX_SAVING_BULK: usize = 1;

/// What a message does with its turn.
#[derive(Debug)]
pub(super) enum Plan<'a> {
    /// A Store must be asked for it before it goes out again.
    CheckFirst,
    /// No node would take it, now or later.
    GiveUp(FailureCause),
    /// It sets out by `route`.
    Leave { route: Route<'a>, needs_timestamp: bool },
}

/// Decides what `entry`, which is queued in `outbox`, does with its turn.
pub(super) fn plan<'a>(
    cx: &Context,
    peers: &'a Peers,
    outbox: &Outbox,
    proofs: &Proofs,
    entry: &Entry,
) -> Result<Plan<'a>, Blocked> {
    // It may have gone out before an outage or a restart, and may have grown too old meanwhile.
    let consensus = store::wants_new_timestamp(cx, entry).then(|| store::consensus(peers, entry));
    let wants_check = entry.needs_check(cx.now, &cx.config)
        || consensus == Some(StoreConsensus::NeedsSecondOpinion);
    if wants_check && store::choose(cx, peers, entry).is_some() {
        return Ok(Plan::CheckFirst);
    }

    // Elsewhere an old timestamp only keeps a message out of Stores. With RLN it is refused.
    let is_age_checked = cx.config.allowance.is_some() || entry.was_proof_refused();
    let is_too_old = is_age_checked && entry.is_bound_to_refused_timestamp(cx.now);
    if is_too_old && !entry.is_worth_a_new_timestamp() {
        return Ok(Plan::GiveUp(FailureCause::StaleTimestamp));
    }

    let is_alone = outbox.queued_on(&entry.topic) == 1;
    let route = route::choose(cx, peers, entry, is_alone)?;

    let needs_timestamp =
        entry.needs_timestamp(cx.now) || consensus == Some(StoreConsensus::Absent) || is_too_old;
    let needs_proof = cx.config.proofs && (needs_timestamp || entry.needs_proof());
    if needs_proof && !proofs.has_room() {
        return Err(Blocked::UNTIL_INPUT);
    }
    if needs_timestamp && !has_room_to_save(cx, outbox, entry, &route) {
        return Err(Blocked::UNTIL_INPUT);
    }
    Ok(Plan::Leave { route, needs_timestamp })
}

/// Until when a message should wait for storage to save its timestamp, if it should.
pub(super) fn wait_for_storage(
    now: Instant,
    records: &Records,
    id: SendId,
    entry: &Entry,
) -> Option<Instant> {
    let until = entry.timestamped?.at + STORAGE_TIMEOUT;
    (now < until && records.has_outdated_record(id)).then_some(until)
}

/// Whether `entry` may join the messages of its own size class that wait for storage.
fn has_room_to_save(cx: &Context, outbox: &Outbox, entry: &Entry, route: &Route) -> bool {
    let is_rate_limited =
        |conn: &&Connection| cx.capacity.is_rate_limited(cx.now.mono, conn.id, Quota::LightPush);
    let max_saving = match route {
        _ if entry.is_bulk() => MAX_SAVING_BULK,
        Route::LightPush(targets) if targets.iter().any(is_rate_limited) => {
            MAX_SAVING_WHEN_RATE_LIMITED
        }
        Route::LightPush(_) | Route::Mesh => MAX_SAVING,
    };
    let saving = outbox.saving().filter_map(|id| outbox.get(id));
    saving.filter(|other| other.is_bulk() == entry.is_bulk()).count() < max_saving
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, both, peer};
    use crate::sending::entry::State;
    use crate::sending::testing::{Fixture, absent_at, accepted_entry, config, new_entry};

    /// The plan for `entry` when nothing else waits.
    fn plan_for<'a>(fixture: &'a Fixture, entry: &Entry) -> Plan<'a> {
        plan(fixture.cx(), fixture.peers(), &Outbox::default(), &Proofs::default(), entry).unwrap()
    }

    #[test]
    fn old_message_is_retimestamped_only_once_two_stores_lack_it() {
        let mut fixture = Fixture::new(config(), &[10, 40]);
        let mut entry = accepted_entry(peer(1));
        entry.record(absent_at(peer(2)));
        assert!(matches!(plan_for(&fixture, &entry), Plan::Leave { needs_timestamp: false, .. }));

        fixture.cx_mut().now = both(20);
        assert!(matches!(plan_for(&fixture, &entry), Plan::CheckFirst));

        entry.record(absent_at(peer(1)));
        assert!(matches!(plan_for(&fixture, &entry), Plan::Leave { needs_timestamp: true, .. }));
    }

    #[test]
    fn message_is_not_timestamped_while_the_prover_is_busy() {
        let fixture = Fixture::new(config().proofs(true), &[10]);
        let mut entry = new_entry();
        let mut proofs = Proofs::default();
        while proofs.has_room() {
            let _ = proofs.request(at(0), &config(), SendId(1), &mut entry);
        }

        let plan = plan(fixture.cx(), fixture.peers(), &Outbox::default(), &proofs, &entry);

        assert_eq!(plan.unwrap_err(), Blocked::UNTIL_INPUT);
    }

    #[test]
    fn message_is_not_timestamped_while_many_wait_for_storage() {
        let fixture = Fixture::new(config(), &[10]);
        let can_leave = |outbox: &Outbox| {
            plan(fixture.cx(), fixture.peers(), outbox, &Proofs::default(), &new_entry()).is_ok()
        };
        let mut outbox = Outbox::default();
        for id in (0..MAX_SAVING as u64).map(SendId) {
            assert!(can_leave(&outbox));
            outbox.insert(id, new_entry());
            outbox.set_state(id, State::Saving { until: at(2) });
        }

        assert!(!can_leave(&outbox));
    }
}
