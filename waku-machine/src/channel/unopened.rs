//! The hashes of the latest payloads that no cipher could open.

use alloc::collections::VecDeque;

use waku_proto::MessageHash;

/// A history names at most a few hundred messages, and those are among the latest.
const CAPACITY: usize = 512;

/// A history's hint that is one of these names a message that is not worth waiting for.
#[derive(Debug, Default)]
pub(super) struct Unopened {
    hashes: VecDeque<MessageHash>,
}

impl Unopened {
    pub(super) fn insert(&mut self, hash: MessageHash) {
        if self.hashes.len() == CAPACITY {
            self.hashes.pop_front();
        }
        self.hashes.push_back(hash);
    }

    pub(super) fn contains(&self, hint: &[u8]) -> bool {
        self.hashes.iter().any(|hash| hash.as_bytes() == hint)
    }
}
