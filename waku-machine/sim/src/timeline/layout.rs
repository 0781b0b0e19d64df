//! Decides where each track and each bar of a timeline goes. All lengths are in pixels, and `y` grows
//! downwards.

use std::time::Duration;

use super::scale::Scale;
use super::{Bar, BarKind, Timeline, Track};
use crate::names::ClientId;

/// The width of the whole picture.
pub(super) const WIDTH: f64 = 1200.0;
/// The room on the left, for the names of the tracks.
pub(super) const LEFT_MARGIN: f64 = 96.0;
const RIGHT_MARGIN: f64 = 24.0;
/// The width of the time axis.
pub(super) const AXIS_WIDTH: f64 = WIDTH - LEFT_MARGIN - RIGHT_MARGIN;
/// The room above the first track, for the times.
pub(super) const TOP_MARGIN: f64 = 30.0;
/// The height of a track that has one row of fault labels.
const TRACK_HEIGHT: f64 = 46.0;
/// How far above the bottom of a track its baseline is.
const BELOW_BASELINE: f64 = 16.0;
/// The height of each row of fault labels.
pub(super) const ROW_HEIGHT: f64 = 13.0;
/// About how wide one letter is.
const LETTER_WIDTH: f64 = 6.0;

/// About how wide `text` is drawn.
pub(super) fn text_width(text: &str) -> f64 {
    LETTER_WIDTH * text.chars().count() as f64
}

/// Where one track lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct TrackLayout {
    pub(super) track: Track,
    pub(super) top: f64,
    /// How many rows its fault labels take, which is at least one.
    rows: usize,
}

impl TrackLayout {
    fn height(&self) -> f64 {
        TRACK_HEIGHT + ROW_HEIGHT * (self.rows - 1) as f64
    }

    /// The `y` at which its bars run, and at which the lines of messages meet it.
    pub(super) fn baseline(&self) -> f64 {
        self.top + self.height() - BELOW_BASELINE
    }
}

/// Where a bar lies along the time axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) x: f64,
    pub(super) width: f64,
}

pub(super) struct Layout<'a> {
    pub(super) timeline: &'a Timeline,
    pub(super) scale: Scale,
    /// From top to bottom.
    pub(super) tracks: Vec<TrackLayout>,
    /// For each of the timeline's bars, the row of its label. That is 0 for a bar that is not a fault.
    rows: Vec<usize>,
    /// The `y` at which the last track ends.
    pub(super) bottom: f64,
}

impl<'a> Layout<'a> {
    pub(super) fn new(timeline: &'a Timeline) -> Self {
        let of_bars = timeline.bars.iter().flat_map(|bar| [Some(bar.from), bar.to]).flatten();
        let of_lines = timeline.lines.iter().map(|line| line.at);
        let of_dots = timeline.dots.iter().map(|dot| dot.at);
        let mut layout = Self {
            timeline,
            scale: Scale::new(of_bars.chain(of_lines).chain(of_dots).chain([timeline.end])),
            tracks: Vec::new(),
            rows: vec![0; timeline.bars.len()],
            bottom: TOP_MARGIN,
        };

        // The peers go between the first client and the others, so that a message runs down the page.
        let mut clients = (0..timeline.client_count).map(|index| Track::Client(ClientId(index)));
        let first_client = clients.next();
        let peers = timeline.peers.iter().map(|peer| Track::Peer(*peer));
        for track in first_client.into_iter().chain(peers).chain(clients) {
            let rows = layout.assign_rows(track);
            let placed = TrackLayout { track, top: layout.bottom, rows };
            layout.tracks.push(placed);
            layout.bottom += placed.height();
        }
        layout
    }

    /// Puts each fault of a track in the first row that has room for its bar and its label. Returns how
    /// many rows the track needs.
    fn assign_rows(&mut self, track: Track) -> usize {
        // The `x` up to which each row is taken.
        let mut row_ends: Vec<f64> = Vec::new();
        for (index, bar) in self.timeline.bars.iter().enumerate() {
            let BarKind::Fault(label) = &bar.kind else { continue };
            if bar.track != track {
                continue;
            }
            let Extent { x, width } = self.extent(bar);
            let end = x + width.max(text_width(label) + 4.0);
            let row = row_ends.iter().position(|row_end| *row_end < x).unwrap_or(row_ends.len());
            match row_ends.get_mut(row) {
                Some(row_end) => *row_end = end,
                None => row_ends.push(end),
            }
            self.rows[index] = row;
        }
        row_ends.len().max(1)
    }

    /// Each bar, with the row of its label.
    pub(super) fn bars(&self) -> impl Iterator<Item = (&Bar, usize)> {
        self.timeline.bars.iter().zip(self.rows.iter().copied())
    }

    /// Where `track` lies. One that the timeline does not list is drawn over the first.
    pub(super) fn track(&self, track: Track) -> TrackLayout {
        let placed = self.tracks.iter().copied().find(|placed| placed.track == track);
        placed.unwrap_or(TrackLayout { track, top: TOP_MARGIN, rows: 1 })
    }

    /// A bar is at least one pixel wide. One that has not ended runs to the end of the timeline.
    pub(super) fn extent(&self, bar: &Bar) -> Extent {
        let x = self.x(bar.from);
        let end = self.x(bar.to.unwrap_or(self.timeline.end));
        Extent { x, width: (end - x).max(1.0) }
    }

    pub(super) fn x(&self, time: Duration) -> f64 {
        LEFT_MARGIN + self.scale.position(time) * AXIS_WIDTH
    }
}
