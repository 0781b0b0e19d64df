//! Decides when a feed has dealt with the time before its subscription was made.
//!
//! A fetch reads from the feed's position to the Stores' newest message, so the first one covers
//! all of that time. Later fetches can end before it, and say nothing about it.

use serde::{Deserialize, Serialize};

use crate::ids::RecoveryId;

/// How far one feed is with its past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum CatchUp {
    /// The next fetch to begin will read the past.
    Waiting,
    /// This task is reading it.
    Fetching(RecoveryId),
    /// It has been fetched or given up, or there was none.
    Done,
}

impl CatchUp {
    pub(super) fn handle_begun(&mut self, task: RecoveryId) {
        if *self == Self::Waiting {
            *self = Self::Fetching(task);
        }
    }

    /// No Store can be asked, so what no task has taken on is given up.
    pub(super) fn handle_no_fetch(&mut self) {
        if *self == Self::Waiting {
            *self = Self::Done;
        }
    }

    /// `task` no longer fetches for the feed. If it was reading the past, `next` follows.
    pub(super) fn handle_ended(&mut self, task: RecoveryId, next: Self) {
        if *self == Self::Fetching(task) {
            *self = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_fetch_decides() {
        let [first, later] = [1, 2].map(RecoveryId);
        let mut catch_up = CatchUp::Waiting;
        catch_up.handle_begun(first);
        catch_up.handle_begun(later);

        catch_up.handle_ended(later, CatchUp::Done);
        catch_up.handle_no_fetch();
        assert_eq!(catch_up, CatchUp::Fetching(first));

        catch_up.handle_ended(first, CatchUp::Done);
        assert_eq!(catch_up, CatchUp::Done);
    }
}
