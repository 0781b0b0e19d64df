//! Decides how many messages to ask a Store for at once. A request can limit only their number, so
//! their size is learnt from the responses.

use waku_proto::store::MAX_PAGE_LEN;

use crate::peer_info::PeerFailure;
use crate::request::Reply;

/// The size that is assumed until a response has shown one: the most that most networks allow.
const ASSUMED_SIZE: usize = 150 << 10;
/// Even on a slow link this many are asked for at first, since most messages are small.
const FIRST_COUNT: usize = 5;
/// A request that failed for its size is divided by this. Two steps lead from a full page to one.
const SHRINKAGE: usize = 8;

/// How much one request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageSize {
    pub(crate) messages: usize,
    /// What the response is expected to weigh.
    pub(crate) bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageSizer {
    message_size: Option<usize>,
    /// It drops after a failure, and doubles with each success.
    most_messages: usize,
}

impl Default for PageSizer {
    fn default() -> Self {
        Self { message_size: None, most_messages: MAX_PAGE_LEN }
    }
}

impl PageSizer {
    /// As many of `wanted` messages as fit in `budget` bytes, and at least one.
    pub(crate) fn fit(&self, wanted: usize, budget: usize) -> PageSize {
        let size = self.message_size.unwrap_or(ASSUMED_SIZE);
        let fewest = if self.message_size.is_some() { 1 } else { FIRST_COUNT };
        let messages = (budget / size).max(fewest).min(self.most_messages).min(wanted).max(1);
        PageSize { messages, bytes: messages * size }
    }

    /// Takes the reply to a request for `asked` bodies. Returns true if it may have failed for its
    /// size. The next request is then smaller, and the Store is not to blame.
    pub(crate) fn handle_reply(&mut self, asked: usize, reply: &Reply) -> bool {
        match reply.page() {
            Ok(page) => self.handle_page(page.entries.len(), reply.bytes),
            Err(PeerFailure::TimedOut | PeerFailure::Malformed) if asked > 1 => {
                self.shrink(asked);
                return true;
            }
            // A muxer ends the whole connection for a frame that is too large for it.
            Err(PeerFailure::Disconnected) => self.most_messages = asked.div_ceil(2),
            Err(_) => {}
        }
        false
    }

    fn handle_page(&mut self, messages: usize, bytes: usize) {
        if let Some(average) = bytes.checked_div(messages) {
            // After large messages, a few small ones do not show that the rest are small.
            self.message_size = Some(average.max(self.message_size.unwrap_or(0) / 2).max(1));
        }
        self.most_messages = (self.most_messages * 2).min(MAX_PAGE_LEN);
    }

    fn shrink(&mut self, asked: usize) {
        self.most_messages = (asked / SHRINKAGE).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_follows_the_size_of_what_has_come() {
        let mut sizer = PageSizer::default();
        assert_eq!(sizer.fit(50, 40_000).messages, FIRST_COUNT);
        sizer.handle_page(5, 25_000);
        assert_eq!(sizer.fit(50, 40_000), PageSize { messages: 8, bytes: 40_000 });
        sizer.handle_page(1, 100_000);
        assert_eq!(sizer.fit(50, 40_000).messages, 1);
    }

    #[test]
    fn request_that_was_too_large_is_not_repeated() {
        let mut sizer = PageSizer::default();
        sizer.handle_page(5, 500);
        let mut counts = [0; 3];
        for count in &mut counts {
            *count = sizer.fit(100, 1 << 20).messages;
            sizer.shrink(*count);
        }
        assert_eq!(counts, [100, 12, 1]);
    }
}
