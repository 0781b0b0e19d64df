//! Counts the RLN message ids that are used in each epoch.
//!
//! A clock can step back into any earlier epoch, so no count may be forgotten. To stay small, the
//! table instead raises the counts of some epochs to that of their neighbours.

use alloc::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How many steps are kept. An epoch takes at most two, so the last 32 that were used are exact.
const MAX_STEPS: usize = 64;

/// Ids are used from zero upwards, so one number tells which are used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UsedIds {
    /// Each count holds from its epoch up to the next step. Before the first, it is zero.
    pub(crate) steps: BTreeMap<u64, u32>,
}

impl UsedIds {
    pub(crate) fn count(&self, epoch: u64) -> u32 {
        self.steps.range(..=epoch).next_back().map_or(0, |(_, count)| *count)
    }

    /// Notes that at least `count` ids are used in `epoch`.
    pub(crate) fn raise(&mut self, epoch: u64, count: u32) {
        if count <= self.count(epoch) {
            return;
        }
        if let Some(next) = epoch.checked_add(1) {
            self.steps.insert(next, self.count(next));
        }
        self.steps.insert(epoch, count);
        while self.steps.len() > MAX_STEPS
            && let Some(merge) = self.cheapest_merge(epoch)
        {
            self.steps.remove(&merge.later);
            self.steps.insert(merge.earlier, merge.count);
        }
    }

    /// The merge that raises the fewest counts, and neither that of `present` nor the one after it.
    /// So the time between today and the epochs of a clock that was far off is given up last.
    fn cheapest_merge(&self, present: u64) -> Option<Merge> {
        let steps = || self.steps.iter().map(|(epoch, count)| (*epoch, *count));
        let triples = steps().zip(steps().skip(1)).zip(steps().skip(2));
        let merges = triples.filter_map(|(((earlier, first), (later, second)), (end, _))| {
            let raised = if first < second { earlier..later } else { later..end };
            let merge = Merge {
                raised_epochs: if first == second { 0 } else { raised.end - raised.start },
                earlier,
                later,
                count: first.max(second),
            };
            let is_in_use = raised.contains(&present) || raised.start == present.saturating_add(1);
            (!is_in_use).then_some(merge)
        });
        merges.min()
    }
}

/// Two neighbouring steps that could become one. The fields are compared from the top.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merge {
    raised_epochs: u64,
    earlier: u64,
    later: u64,
    count: u32,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn count_is_never_too_low_and_the_table_stays_small(
            uses in proptest::collection::vec((0..2000_u64, 1..20_u32), 0..200),
        ) {
            let mut used = UsedIds::default();
            for (epoch, count) in &uses {
                let expected = used.count(*epoch).max(*count);
                used.raise(*epoch, *count);
                prop_assert_eq!(used.count(*epoch), expected);
            }

            prop_assert!(uses.iter().all(|(epoch, count)| used.count(*epoch) >= *count));
            prop_assert!(used.steps.len() <= MAX_STEPS);
            prop_assert_eq!(used.count(2000), 0);
        }
    }

    #[test]
    fn long_run_with_a_clock_that_is_ahead_leaves_today_free() {
        let mut used = UsedIds::default();
        for epoch in (0..100).chain(5000..5500) {
            used.raise(epoch, 1 + epoch as u32 % 7);
        }

        assert_eq!([used.count(100), used.count(4999), used.count(5500)], [0; 3]);
    }
}
