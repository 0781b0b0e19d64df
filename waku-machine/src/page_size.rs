//! Decides how many messages to ask a Store for at once. A request can limit only the number of
//! messages and not their bytes, so their size is learnt from the responses.

use serde::{Deserialize, Serialize};
use waku_proto::store::MAX_PAGE_LEN;

use crate::peer_info::PeerFailure;
use crate::request::Reply;

/// The size of a message that is assumed until a response has shown one. It is 150 KiB, the largest
/// message that most networks allow.
const ASSUMED_MESSAGE_SIZE: usize = 150 << 10;
/// Until a response has shown a size, this many messages are asked for even on a slow link, since
/// most messages are far smaller than is assumed.
const MIN_FIRST_MESSAGES: usize = 5;
/// After a response that may have been too large, the number of messages is divided by this. Two
/// such steps lead from a full page to a single message.
const SHRINK_FACTOR: usize = 8;

/// How much one request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageSize {
    /// The most messages that the response may hold.
    pub(crate) messages: usize,
    /// How many bytes the response is expected to have.
    pub(crate) bytes: usize,
}

/// What has been learnt from the responses to one series of requests.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PageSizer {
    /// The expected size of a message in bytes, once a response has held any.
    message_size: Option<usize>,
    /// The most messages that a request may ask for. It drops after a failure, and doubles with
    /// each success.
    max_messages: usize,
}

impl Default for PageSizer {
    fn default() -> Self {
        Self { message_size: None, max_messages: MAX_PAGE_LEN }
    }
}

impl PageSizer {
    /// As many of `wanted` messages as are expected to fit in `budget` bytes, and at least one.
    pub(crate) fn fit(&self, wanted: usize, budget: usize) -> PageSize {
        let message_size = self.message_size.unwrap_or(ASSUMED_MESSAGE_SIZE);
        let mut affordable = budget / message_size;
        if self.message_size.is_none() {
            affordable = affordable.max(MIN_FIRST_MESSAGES);
        }
        let messages = affordable.min(self.max_messages).min(wanted).max(1);
        PageSize { messages, bytes: messages * message_size }
    }

    /// Takes the reply to a request for `asked` bodies. Returns true if the request may have failed
    /// because its response was too large. The next one is then smaller, and the Store is not to
    /// blame.
    pub(crate) fn handle_reply(&mut self, asked: usize, reply: &Reply) -> bool {
        match reply.page() {
            Ok(page) => {
                self.handle_page(page.entries.len(), reply.bytes);
                false
            }
            // A response that is over our limit for its length counts as malformed.
            Err(PeerFailure::TimedOut | PeerFailure::Malformed) if asked > 1 => {
                self.shrink(asked);
                true
            }
            // A muxer ends the whole connection for a frame that is too large for it. A connection
            // can end for many other reasons, so the next request is only halved.
            Err(PeerFailure::Disconnected) => {
                self.max_messages = asked.div_ceil(2);
                false
            }
            Err(_) => false,
        }
    }

    /// A response of `bytes` has brought this many messages.
    fn handle_page(&mut self, messages: usize, bytes: usize) {
        if let Some(average) = bytes.checked_div(messages) {
            // The estimate falls by at most half at a time. After large messages, a few small ones
            // do not show that the rest are small.
            let half_of_previous = self.message_size.unwrap_or(0) / 2;
            self.message_size = Some(average.max(half_of_previous).max(1));
        }
        self.max_messages = (self.max_messages * 2).min(MAX_PAGE_LEN);
    }

    /// A request for `asked` bodies may have been too large.
    fn shrink(&mut self, asked: usize) {
        self.max_messages = (asked / SHRINK_FACTOR).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn number_of_messages_follows_the_size_of_those_that_have_arrived() {
        let mut sizer = PageSizer::default();
        assert_eq!(sizer.fit(50, 40_000).messages, MIN_FIRST_MESSAGES);

        sizer.handle_page(5, 25_000);
        assert_eq!(sizer.fit(50, 40_000), PageSize { messages: 8, bytes: 40_000 });

        sizer.handle_page(1, 100_000);
        assert_eq!(sizer.fit(50, 40_000).messages, 1);
    }

    #[test]
    fn two_responses_that_were_too_large_lead_from_a_full_page_to_one_message() {
        let budget = 1 << 20;
        let mut sizer = PageSizer::default();
        sizer.handle_page(5, 500);
        assert_eq!(sizer.fit(100, budget).messages, 100);

        sizer.shrink(100);
        assert_eq!(sizer.fit(100, budget).messages, 12);

        sizer.shrink(12);
        assert_eq!(sizer.fit(100, budget).messages, 1);
    }
}
