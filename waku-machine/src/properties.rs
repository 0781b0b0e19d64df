//! What the property tests share. Each checks a machine against a model too plain to be wrong.

mod shared;

use core::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use waku_proto::{MessageHash, PeerId, Timestamp};

use crate::time::{Instant, Now};

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` give others.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(128) }
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn at(seconds: u64) -> Instant {
    Instant::ZERO + secs(seconds)
}

pub(crate) fn wall(seconds: u64) -> Timestamp {
    Timestamp::from_nanos(1_800_000_000_000_000_000) + secs(seconds)
}

pub(crate) fn both(seconds: u64) -> Now {
    Now::new(at(seconds), wall(seconds))
}

pub(crate) fn peer(number: u16) -> PeerId {
    let [high, low] = number.to_be_bytes();
    PeerId::from_bytes(&[0, 2, high, low]).unwrap()
}

pub(crate) fn hash(number: u32) -> MessageHash {
    MessageHash::from_bytes(core::array::from_fn(|index| number.to_be_bytes()[index % 4]))
}
