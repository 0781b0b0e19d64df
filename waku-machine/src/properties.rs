//! Helpers that the crate's unit tests and property tests share. A property test checks a machine
//! against a model that is too plain to be wrong.

mod shared;

use core::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use waku_proto::{MessageHash, PeerId, Timestamp};

use crate::time::{Instant, Now};

/// Has a property test try the same cases on every run. Set `PROPTEST_RNG_SEED` or `PROPTEST_CASES`
/// in the environment to try others.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(128) }
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The monotonic clock, this many seconds after the start of a test.
pub(crate) fn at(seconds: u64) -> Instant {
    Instant::ZERO + secs(seconds)
}

/// The wall clock, this many seconds after the start of a test. Tests start in January 2027.
pub(crate) fn wall(seconds: u64) -> Timestamp {
    Timestamp::from_nanos(1_800_000_000_000_000_000) + secs(seconds)
}

/// Both clocks, this many seconds after the start of a test.
pub(crate) fn both(seconds: u64) -> Now {
    Now::new(at(seconds), wall(seconds))
}

/// A different peer id for each number. It is an identity multihash of two bytes.
pub(crate) fn peer(number: u16) -> PeerId {
    let [high, low] = number.to_be_bytes();
    PeerId::from_bytes(&[0, 2, high, low]).unwrap()
}

/// A different message hash for each number. The hashes sort as the numbers do.
pub(crate) fn hash(number: u32) -> MessageHash {
    MessageHash::from_bytes(core::array::from_fn(|index| number.to_be_bytes()[index % 4]))
}
