//! How long a query waits for Stores.

use core::time::Duration;

use fastrand::Rng;

use crate::backoff::Backoff;

/// How long a subquery waits for progress from any Store, before it reports the rest as a gap. This
/// leaves time for several retries, while an application that is waiting still gets an answer soon.
pub(super) const PROGRESS_TIMEOUT: Duration = Duration::from_secs(30);
/// When a request times out, a Store that is excluded or not connected gets at least this long to
/// take over. That one request may have used up all of [`PROGRESS_TIMEOUT`].
pub(super) const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(15);
/// Once one Store is ahead, its messages wait this long for another that is failing or is still
/// being dialled. It is short because the application is being kept from messages that we have.
pub(super) const UNRELIABLE_STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a Store that limits our rate is waited for. Until it has answered nothing but 429 for
/// this long, a 429 counts as an answer. Under a limit by the minute, nwaku refills a peer's bucket
/// only every three minutes.
pub(super) const RATE_LIMIT_TIMEOUT: Duration = Duration::from_secs(240);

/// The wait after a first failure, which is short because the application is waiting.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The longest wait between two attempts. Several of these fit into [`PROGRESS_TIMEOUT`].
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);

/// Counts a failed request in `backoff`, and returns how long to wait before the next one.
pub(super) fn next_retry_delay(backoff: &mut Backoff, rng: &mut Rng) -> Duration {
    backoff.next(rng, FIRST_RETRY_DELAY, MAX_RETRY_DELAY)
}
