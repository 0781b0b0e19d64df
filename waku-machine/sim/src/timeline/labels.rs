//! Decides which lines of a timeline are labelled with their message's hash.

use std::collections::BTreeSet;

use waku_machine::proto::MessageHash;

use super::layout::{Layout, WIDTH, text_width};
use super::{Line, LineStyle};
use crate::names::ClientId;

/// How many hex digits of a hash are shown. They are enough to search for it.
const HASH_DIGITS: usize = 6;
/// The least room between two labels, in pixels.
const LABEL_GAP: f64 = 2.0;

/// The start of a hash, on a client's track.
pub(super) struct HashLabel {
    pub(super) client: ClientId,
    pub(super) x: f64,
    pub(super) text: String,
}

impl Layout<'_> {
    /// One label at each message's first line on each client's track, as far as there is room. The
    /// messages that had trouble get theirs first.
    pub(super) fn hash_labels(&self) -> Vec<HashLabel> {
        let timeline = self.timeline;
        let shows_trouble = |line: &&Line| {
            !matches!(line.style, LineStyle::Taken | LineStyle::Live)
                && !timeline.is_duplicate(line)
        };
        let troubled: BTreeSet<Option<MessageHash>> =
            timeline.lines.iter().filter(shows_trouble).map(|line| line.hash).collect();
        let mut lines: Vec<_> = timeline.lines.iter().collect();
        lines.sort_by_key(|line| (!troubled.contains(&line.hash), line.at));

        let mut met = BTreeSet::new();
        let mut labels: Vec<HashLabel> = Vec::new();
        for line in lines {
            let Some(hash) = line.hash.filter(|hash| met.insert((line.client, *hash))) else {
                continue;
            };
            let text = hash.to_string()[..HASH_DIGITS].to_owned();
            let width = text_width(&text) + LABEL_GAP;
            let x = self.x(line.at).min(WIDTH - width);
            if labels.iter().all(|it| it.client != line.client || (it.x - x).abs() >= width) {
                labels.push(HashLabel { client: line.client, x, text });
            }
        }
        labels
    }
}
