//! The leaves of [`Sending`](super::Sending), each against a model.

use core::time::Duration;

use proptest::prelude::*;

use super::pacing::Pacer;
use crate::properties::{at, seeded};

proptest! {
    #![proptest_config(seeded())]

    /// The model is a peer with a bucket of five tokens, and a sender that always has more.
    #[test]
    fn pace_settles_near_what_the_peer_allows(millis in 20..3000u64, jitter: u8) {
        let interval = Duration::from_millis(millis);
        let (mut pacer, mut now, mut full_at, mut refused) = (Pacer::default(), at(0), at(0), 0);
        for _ in 0..500 {
            now = now.max(pacer.next());
            pacer.handle_request(now);
            if full_at.since(now) < interval * 5 {
                full_at = full_at.max(now) + interval;
                pacer.handle_success();
            } else {
                pacer.handle_refusal(now, jitter);
                refused += 1;
            }
        }
        prop_assert!(refused <= 60, "{refused} of 500 were refused");
        prop_assert!(now.since(at(0)) <= interval * 1000, "under half of the allowance was used");
    }
}
