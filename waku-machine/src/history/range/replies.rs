//! Reads what the Stores reply to the requests for a range.

use super::RangeFetch;
use crate::context::Context;
use crate::fetch::Asked;
use crate::history::effect::ReplyEffect;
use crate::history::scope::{Scope, StoredMessage};
use crate::peer_info::PeerFailure;
use crate::query::Bookmark;
use crate::request::Reply;

/// How many fetched messages are remembered. This is more than all the readers can have listed at
/// one time, which is a page of 100 each.
const REMEMBERED_BODIES: usize = 2048;

impl RangeFetch {
    pub(in crate::history) fn handle_reply(
        &mut self,
        cx: &mut Context,
        scope: &Scope,
        reply: &Reply,
    ) -> ReplyEffect {
        let Some(index) = self.readers.iter().position(|reader| reader.peer == reply.peer) else {
            return ReplyEffect::NoProgress;
        };
        let Some(asked) = self.readers[index].in_flight.take() else {
            return ReplyEffect::NoProgress;
        };
        let was_too_large = match asked.bodies() {
            Some(bodies_asked) => self.page_sizer.handle_reply(bodies_asked, reply),
            None => false,
        };
        match self.read_page(scope, index, &asked, reply) {
            // A Store could alternate for ever between failures and pages that bring no message, so
            // such pages must not restart the timeout.
            Ok(()) if self.readers[index].is_failing() => ReplyEffect::NoProgress,
            Ok(()) => ReplyEffect::Progress,
            Err(_) if was_too_large => ReplyEffect::TooLarge,
            // The reader keeps its position and its page, and the same request is made again.
            Err(failure) if reply.is_rate_limited() || failure == PeerFailure::Disconnected => {
                ReplyEffect::Failed(failure)
            }
            Err(failure) => {
                self.readers[index].handle_failure(cx.now.mono, &mut cx.rng);
                ReplyEffect::Failed(failure)
            }
        }
    }

    /// Takes the hashes and the bodies with which the Store of the reader at `index` has answered.
    fn read_page(
        &mut self,
        scope: &Scope,
        index: usize,
        asked: &Asked,
        reply: &Reply,
    ) -> Result<(), PeerFailure> {
        let page = reply.page()?;
        let messages = scope.messages_in(reply)?;
        match asked {
            Asked::Listing | Asked::FullPage(..) => self.readers[index].handle_page(page)?,
            Asked::Bodies(hashes, _) => {
                // A Store that returns none of what it has listed would be asked for it for ever.
                if !page.entries.iter().any(|entry| hashes.contains(&entry.hash)) {
                    return Err(PeerFailure::BadPage);
                }
            }
        }
        self.readers[index].has_answered = true;

        for StoredMessage { bookmark, received } in messages {
            self.fetched.insert(bookmark.hash, bookmark.stamp);
            if self.is_wanted(bookmark) {
                self.held.insert(bookmark, received);
                self.readers[index].handle_new_message();
            }
        }
        if asked.bodies().is_some() {
            // An entry that has come without its body, or is of another topic, is of no use.
            for entry in page.entries.iter().filter(|entry| !self.fetched.contains(&entry.hash)) {
                self.readers[index].skip(&entry.hash);
            }
        }

        // The new bodies may be the ones that the readers of other Stores are waiting for too.
        for reader in &mut self.readers {
            reader.advance(&self.fetched);
        }
        self.fetched.keep_latest(REMEMBERED_BODIES);
        Ok(())
    }

    /// Whether the message at `bookmark` is in the range, and is neither released nor held already.
    fn is_wanted(&self, bookmark: Bookmark) -> bool {
        let follows_last_released =
            self.last_released.is_none_or(|last| self.unreleased.is_beyond(bookmark, last));
        follows_last_released
            && self.unreleased.is_ahead(bookmark.stamp)
            && !self.held.contains_key(&bookmark)
    }
}
