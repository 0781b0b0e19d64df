//! Remembers which messages a Store has listed and we still lack, and narrows down their timestamps.
//!
//! A listing has no timestamps, but it is in their order. So a message that we lack lies between the
//! listed ones that we have. If the Store never hands it over, that range is reported as a gap.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::store::Response;
use waku_proto::{MessageHash, Timestamp};

use crate::receiving::time_range::TimeRange;

/// The latest page that one Store has listed. It outlives the failures of that Store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ListedPage {
    entries: Vec<Entry>,
    /// Whether the Store has said that further pages follow.
    has_more: bool,
    /// No Store could hold a later timestamp than this when the page arrived.
    latest_possible: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    hash: MessageHash,
    is_lacking: bool,
    /// The message's timestamp or an earlier one, if we know any.
    timestamp: Option<Timestamp>,
}

impl ListedPage {
    /// Every message counts as lacking until [`Self::review`].
    pub(super) fn new(page: &Response) -> Self {
        let hashes = page.entries.iter().map(|entry| entry.hash);
        Self {
            entries: hashes.map(|hash| Entry { hash, is_lacking: true, timestamp: None }).collect(),
            has_more: page.cursor.is_some(),
            latest_possible: None,
        }
    }

    /// Some Store has handed over a message. There is no `timestamp` if it is of no use.
    pub(super) fn handle_message(&mut self, hash: &MessageHash, timestamp: Option<Timestamp>) {
        for entry in self.entries.iter_mut().filter(|entry| entry.hash == *hash) {
            entry.is_lacking = false;
            entry.timestamp = timestamp;
        }
    }

    /// The messages for which `known` gives a timestamp are lacking no longer. `latest_possible` is
    /// the latest timestamp that a Store can hold at present.
    pub(super) fn review(
        &mut self,
        latest_possible: Timestamp,
        known: impl Fn(&MessageHash) -> Option<Timestamp>,
    ) {
        self.latest_possible.get_or_insert(latest_possible);
        for entry in self.entries.iter_mut().filter(|entry| entry.is_lacking) {
            entry.timestamp = known(&entry.hash);
            entry.is_lacking = entry.timestamp.is_none();
        }
    }

    pub(super) fn lacks_any(&self) -> bool {
        self.entries.iter().any(|entry| entry.is_lacking)
    }

    /// The timestamps from `earliest` on that the lacking messages can have. The pages that follow
    /// count as lacking too, since nothing is known of them.
    pub(super) fn lacking_range(&self, earliest: Timestamp) -> Option<TimeRange> {
        let first = self.entries.iter().position(|entry| entry.is_lacking)?;
        let last = self.entries.iter().rposition(|entry| entry.is_lacking)?;
        let before = self.entries[..first].iter().filter_map(|entry| entry.timestamp);
        let start = before.fold(earliest, Timestamp::max);

        let mut after = self.entries[last..].iter().filter_map(|entry| entry.timestamp);
        // A timestamp that is not beyond the start may be the stand-in for a message of a baseline.
        let next_known = after.find(|timestamp| *timestamp > start).filter(|_| !self.has_more);
        let range = TimeRange { start, end: next_known.or(self.latest_possible)? };
        (!range.is_empty()).then_some(range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{hash, wall};
    use crate::receiving::recovery::testing::page_with_more;

    /// A last page of the messages 1 to 4, of which we have `known`. Message 1 is of second 10,
    /// message 2 of second 20, and so on. The page has arrived by second 100.
    fn last_page(known: &[u32]) -> ListedPage {
        let mut page = ListedPage::new(&page_with_more(&[1, 2, 3, 4]));
        page.has_more = false;
        page.review(wall(100), |listed| {
            let number = known.iter().find(|number| hash(**number) == *listed)?;
            Some(wall(u64::from(*number) * 10))
        });
        page
    }

    fn range(start: u64, end: u64) -> Option<TimeRange> {
        Some(TimeRange { start: wall(start), end: wall(end) })
    }

    #[test]
    fn lacking_messages_lie_between_their_known_neighbours() {
        assert_eq!(last_page(&[1, 2, 4]).lacking_range(wall(5)), range(20, 40));
        assert_eq!(last_page(&[3, 4]).lacking_range(wall(5)), range(5, 30));
        assert_eq!(last_page(&[1, 3]).lacking_range(wall(5)), range(10, 100));
        assert_eq!(last_page(&[1, 2, 3, 4]).lacking_range(wall(5)), None);
    }

    #[test]
    fn range_takes_in_further_pages_up_to_the_time_of_the_listing() {
        let mut page = ListedPage { has_more: true, ..last_page(&[1, 2, 4]) };
        page.review(wall(300), |_| None);

        assert_eq!(page.lacking_range(wall(5)), range(20, 100));
    }

    #[test]
    fn message_that_another_store_has_handed_over_is_not_lacking() {
        let mut page = last_page(&[1, 2, 4]);
        page.handle_message(&hash(3), Some(wall(30)));

        assert!(!page.lacks_any());
    }
}
