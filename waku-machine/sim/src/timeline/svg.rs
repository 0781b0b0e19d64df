//! Draws a timeline.

use std::fmt::{self, Write};
use std::time::Duration;

use waku_machine::HealthLevel;

use super::scale::Scale;
use super::{Bar, BarKind, Lane, Style, Timeline};
use crate::names::{ClientId, NodeId};

const WIDTH: f64 = 1200.0;
const LEFT: f64 = 96.0;
const RIGHT: f64 = 24.0;
const TOP: f64 = 30.0;
const LANE: f64 = 46.0;
/// The height of a row of fault labels, and the width of one of their letters.
const ROW: f64 = 13.0;
const LETTER: f64 = 6.0;

const STYLES: &str = "text{font:11px sans-serif;fill:#333}.name{font-size:13px;font-weight:bold}\
.label{font-size:10px;fill:#9b1c1c;paint-order:stroke;stroke:#fff;stroke-width:2.5px}\
.grid{stroke:#e3e3e3}.quiet{fill:#f1f1f1}.fault{fill:#e53e3e;fill-opacity:.16}.edge{fill:#c53030}\
.link{fill:#8a94a3}.good{fill:#48bb78}.fair{fill:#ecc94b}.poor{fill:#e53e3e}\
.taken{stroke:#3182ce;fill:#3182ce}.not-taken{stroke:#c53030;fill:#c53030}\
.live{stroke:#2f9e5f;fill:#2f9e5f}.recovered{stroke:#dd6b20;fill:#dd6b20}\
.confirmed{fill:#3182ce}.accepted{fill:#fff;stroke:#3182ce}.failed{fill:#c53030}.gap{fill:#805ad5}\
.way{stroke-opacity:.45}";

impl Timeline {
    /// The picture, as a document. Hovering over a line or dot tells more.
    pub fn to_svg(&self) -> String {
        let mut text = String::new();
        Canvas::new(self).draw(&mut text).expect("a string takes any text");
        text
    }
}

struct Canvas<'a> {
    timeline: &'a Timeline,
    scale: Scale,
    /// Each lane, with its top and its number of rows for faults.
    lanes: Vec<(Lane, f64, usize)>,
    /// The row of each bar that is a fault.
    rows: Vec<usize>,
    bottom: f64,
}

impl<'a> Canvas<'a> {
    fn new(timeline: &'a Timeline) -> Self {
        let bars = timeline.bars.iter().flat_map(|bar| [Some(bar.from), bar.to]).flatten();
        let marks =
            timeline.lines.iter().map(|line| line.at).chain(timeline.dots.iter().map(|dot| dot.at));
        let scale = Scale::new(bars.chain(marks).chain([timeline.end]));
        let rows = vec![0; timeline.bars.len()];
        let mut canvas = Self { timeline, scale, lanes: Vec::new(), rows, bottom: TOP };

        // With the peers between the clients, a message's way runs down the page.
        let mut clients = (0..timeline.clients).map(|client| Lane::Client(ClientId(client)));
        let peers = timeline.peers.iter().map(|peer| Lane::Peer(*peer));
        for lane in clients.next().into_iter().chain(peers).chain(clients) {
            let rows = canvas.stack_faults(lane);
            canvas.lanes.push((lane, canvas.bottom, rows));
            canvas.bottom += LANE + ROW * (rows - 1) as f64;
        }
        canvas
    }

    /// Gives each fault of a lane the first row with room for its label. Returns how many it took.
    fn stack_faults(&mut self, lane: Lane) -> usize {
        let mut ends: Vec<f64> = Vec::new();
        for (index, bar) in
            self.timeline.bars.iter().enumerate().filter(|(_, bar)| bar.lane == lane)
        {
            let BarKind::Fault(label) = &bar.kind else { continue };
            let (x, width) = self.extent(bar);
            let row = ends.iter().position(|end| *end < x).unwrap_or(ends.len());
            ends.resize(ends.len().max(row + 1), 0.0);
            ends[row] = x + width.max(LETTER * label.len() as f64 + 4.0);
            self.rows[index] = row;
        }
        ends.len().max(1)
    }

    fn draw(&self, out: &mut String) -> fmt::Result {
        let verdict =
            self.timeline.verdict.as_deref().unwrap_or_default().chars().collect::<Vec<_>>();
        let verdict: Vec<String> = verdict.chunks(170).map(String::from_iter).collect();
        let height = self.bottom + 44.0 + 16.0 * verdict.len() as f64;
        writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">"#
        )?;
        writeln!(
            out,
            r##"<style>{STYLES}</style><rect width="{WIDTH}" height="{height}" fill="#fff"/>"##
        )?;
        self.draw_grid(out)?;
        self.timeline
            .bars
            .iter()
            .zip(&self.rows)
            .try_for_each(|(bar, row)| self.draw_bar(out, bar, *row))?;
        self.draw_messages(out)?;
        for (bar, row) in self.timeline.bars.iter().zip(&self.rows) {
            if let BarKind::Fault(label) = &bar.kind {
                let x = (self.x(bar.from) + 3.0).min(WIDTH - LETTER * label.len() as f64);
                let y = self.lane(bar.lane).0 + 12.0 + ROW * *row as f64;
                writeln!(
                    out,
                    r#"<text class="label" x="{x:.1}" y="{y}">{}</text>"#,
                    Escaped(label)
                )?;
            }
        }
        self.draw_legend(out)?;
        for (index, line) in verdict.iter().enumerate() {
            let y = self.bottom + 50.0 + 16.0 * index as f64;
            writeln!(out, r#"<text x="8" y="{y}" style="fill:#c53030">{}</text>"#, Escaped(line))?;
        }
        writeln!(out, "</svg>")
    }

    fn draw_grid(&self, out: &mut String) -> fmt::Result {
        let (span, height) = (WIDTH - LEFT - RIGHT, self.bottom - TOP);
        for (from, to) in &self.scale.squeezed {
            rect(out, "quiet", (LEFT + from * span, (to - from) * span), (TOP, height))?;
        }
        for tick in self.scale.ticks(48.0 / span) {
            let (x, seconds) = (self.x(tick), tick.as_secs());
            write!(out, r#"<path class="grid" d="M{x:.1} {TOP}v{height}"/>"#)?;
            writeln!(out, r#"<text x="{x:.1}" y="22" text-anchor="middle">{seconds} s</text>"#)?;
        }
        for (lane, top, _) in &self.lanes {
            write!(out, r#"<path class="grid" d="M0 {top}H{WIDTH}"/>"#)?;
            writeln!(
                out,
                r#"<text class="name" x="8" y="{}">{}</text>"#,
                self.lane(*lane).1 + 4.0,
                self.name(*lane)
            )?;
        }
        writeln!(out, r#"<path class="grid" d="M0 {}H{WIDTH}"/>"#, self.bottom)
    }

    fn draw_bar(&self, out: &mut String, bar: &Bar, row: usize) -> fmt::Result {
        let ((x, width), (top, middle)) = (self.extent(bar), self.lane(bar.lane));
        match &bar.kind {
            BarKind::Connection(client, _) => {
                let y = middle + 4.0 * (client.0 as f64 - self.timeline.clients as f64 / 2.0) + 1.0;
                rect(out, "link", (x, width), (y, 2.0))
            }
            BarKind::Health(level) => {
                let class = match level {
                    HealthLevel::Unhealthy => "poor",
                    HealthLevel::MinimallyHealthy => "fair",
                    _ => "good",
                };
                rect(out, class, (x, width), (middle - 2.5, 5.0))
            }
            BarKind::Fault(_) => {
                let y = top + 2.0 + ROW * row as f64;
                rect(out, "fault", (x, width), (y, middle + 14.0 - y))?;
                rect(out, "edge", (x, 1.0), (y, middle + 14.0 - y))
            }
        }
    }

    fn draw_messages(&self, out: &mut String) -> fmt::Result {
        for line in &self.timeline.lines {
            let (client, peer) =
                (self.lane(Lane::Client(line.client)).1, self.lane(Lane::Peer(line.peer)).1);
            let head =
                if matches!(line.style, Style::Taken | Style::NotTaken) { peer } else { client };
            let (x, class, title) = (self.x(line.at), line.style.class(), Escaped(&line.title));
            write!(out, r#"<g class="{class}"><title>{title}</title>"#)?;
            write!(out, r#"<path class="way" d="M{x:.1} {client}V{peer}"/>"#)?;
            writeln!(out, r#"<circle cx="{x:.1}" cy="{head}" r="2"/></g>"#)?;
        }
        for dot in &self.timeline.dots {
            let (x, y) = (self.x(dot.at) - 2.5, self.lane(Lane::Client(dot.client)).1 - 11.0);
            let (class, title) = (dot.style.class(), Escaped(&dot.title));
            writeln!(
                out,
                r#"<rect class="{class}" x="{x:.1}" y="{y}" width="5" height="5"><title>{title}</title></rect>"#
            )?;
        }
        Ok(())
    }

    fn draw_legend(&self, out: &mut String) -> fmt::Result {
        const LINE: (f64, f64) = (1.0, 12.0);
        const DOT: (f64, f64) = (6.0, 6.0);
        let entries = [
            ("taken", LINE, "push taken"),
            ("not-taken", LINE, "not taken"),
            ("live", LINE, "delivered live"),
            ("recovered", LINE, "from Store"),
            ("confirmed", DOT, "confirmed"),
            ("accepted", DOT, "accepted"),
            ("failed", DOT, "failed"),
            ("gap", DOT, "gap"),
            ("good", (14.0, 5.0), "healthy"),
            ("fair", (14.0, 5.0), "minimal"),
            ("poor", (14.0, 5.0), "unhealthy"),
            ("link", (14.0, 2.0), "connection"),
            ("quiet", (14.0, 12.0), "time squeezed"),
        ];
        let (mut x, y) = (12.0, self.bottom + 22.0);
        for (class, (width, height), text) in entries {
            rect(out, class, (x, width), (y - height / 2.0, height))?;
            writeln!(out, r#"<text x="{}" y="{}">{text}</text>"#, x + width + 5.0, y + 4.0)?;
            x += width + 25.0 + LETTER * text.len() as f64;
        }
        Ok(())
    }

    fn name(&self, lane: Lane) -> String {
        match lane {
            Lane::Client(_) if self.timeline.is_recorded => "client".into(),
            Lane::Client(client) => client.to_string(),
            Lane::Peer(peer) => NodeId::of(peer).map_or_else(
                || {
                    let id = peer.to_string();
                    format!("…{}", &id[id.len().saturating_sub(6)..])
                },
                |node| node.to_string(),
            ),
        }
    }

    /// The top of a lane, and the height at which messages meet it.
    fn lane(&self, lane: Lane) -> (f64, f64) {
        let (_, top, rows) =
            self.lanes.iter().find(|other| other.0 == lane).unwrap_or(&(lane, TOP, 1)).to_owned();
        (top, top + ROW * (rows - 1) as f64 + LANE - 16.0)
    }

    fn extent(&self, bar: &Bar) -> (f64, f64) {
        let x = self.x(bar.from);
        (x, (self.x(bar.to.unwrap_or(self.timeline.end)) - x).max(1.0))
    }

    fn x(&self, time: Duration) -> f64 {
        LEFT + self.scale.place(time) * (WIDTH - LEFT - RIGHT)
    }
}

fn rect(
    out: &mut String,
    class: &str,
    (x, width): (f64, f64),
    (y, height): (f64, f64),
) -> fmt::Result {
    writeln!(
        out,
        r#"<rect class="{class}" x="{x:.1}" y="{y}" width="{width:.1}" height="{height}"/>"#
    )
}

impl Style {
    fn class(self) -> &'static str {
        match self {
            Self::Taken => "taken",
            Self::NotTaken => "not-taken",
            Self::Live => "live",
            Self::Recovered => "recovered",
            Self::Confirmed => "confirmed",
            Self::Accepted => "accepted",
            Self::Failed => "failed",
            Self::Gap => "gap",
        }
    }
}

/// Text that stays text in XML.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '\u{fffe}' | '\u{ffff}' => f.write_char('\u{fffd}'),
            c if c.is_control() => write!(f, "{}", c.escape_default()),
            c => f.write_char(c),
        })
    }
}
