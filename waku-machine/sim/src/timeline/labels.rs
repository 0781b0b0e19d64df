//! Decides which lines of a timeline are labelled with their message's hash.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::{Layout, WIDTH, text_width};
use crate::names::ClientId;

/// How many hex digits of a hash are shown. They are enough to search for it.
const HASH_DIGITS: usize = 6;
/// The least room between two labels, in pixels.
const LABEL_GAP: f64 = 4.0;

/// The start of a hash, on a client's track.
pub(super) struct HashLabel {
    pub(super) client: ClientId,
    pub(super) x: f64,
    pub(super) text: String,
}

impl Layout<'_> {
    /// One label at each message's first line on each client's track, as far as there is room.
    pub(super) fn hash_labels(&self) -> Vec<HashLabel> {
        let mut lines: Vec<_> = self.timeline.lines.iter().collect();
        lines.sort_by_key(|line| line.at);
        let mut met = BTreeSet::new();
        // The `x` from which each client's track has room.
        let mut free_from: BTreeMap<ClientId, f64> = BTreeMap::new();
        let mut labels = Vec::new();
        for line in lines {
            let Some(hash) = line.hash else { continue };
            let x = self.x(line.at);
            let free_from = free_from.entry(line.client).or_default();
            if met.insert((line.client, hash)) && x >= *free_from {
                let text = hash.to_string()[..HASH_DIGITS].to_owned();
                let x = x.min(WIDTH - text_width(&text));
                *free_from = x + text_width(&text) + LABEL_GAP;
                labels.push(HashLabel { client: line.client, x, text });
            }
        }
        labels
    }
}
