//! Draws a timeline as an SVG document. The small numbers here are offsets in pixels, chosen by eye.

use std::fmt::{self, Write};

use waku_machine::HealthLevel;

use super::labels::HashLabel;
use super::layout::{
    AXIS_WIDTH, Extent, LEFT_MARGIN, Layout, ROW_HEIGHT, TOP_MARGIN, WIDTH, text_width,
};
use super::{Bar, BarKind, Dot, DotStyle, Line, LineStyle, Timeline, Track};
use crate::names::peer_name;

/// How many pixels the label of one time needs on the axis.
const TICK_SPACING: f64 = 48.0;
/// The room below the last track, for the legend.
const LEGEND_HEIGHT: f64 = 44.0;
/// The text of a violation is broken into lines of this many characters, which fill the picture's width.
const VIOLATION_LINE_CHARS: usize = 170;
const VIOLATION_LINE_HEIGHT: f64 = 16.0;
/// How many characters of a client's name fit into the left margin.
const MAX_NAME_CHARS: usize = 11;

const STYLES: &str = "text{font:11px sans-serif;fill:#333}.name{font-size:13px;font-weight:bold}\
.label{font-size:10px;fill:#9b1c1c;paint-order:stroke;stroke:#fff;stroke-width:2.5px}\
.grid{stroke:#e3e3e3}.quiet{fill:#f1f1f1}.fault{fill:#e53e3e;fill-opacity:.16}.edge{fill:#c53030}\
.link{fill:#8a94a3}.good{fill:#48bb78}.fair{fill:#ecc94b}.poor{fill:#e53e3e}\
.taken{stroke:#3182ce;fill:#3182ce}.not-taken{stroke:#c53030;fill:#c53030}\
.duplicate{stroke:#a0aec0;fill:#a0aec0}\
.hash{font:9px monospace;fill:#555;paint-order:stroke;stroke:#fff;stroke-width:2px}\
.live{stroke:#2f9e5f;fill:#2f9e5f}.recovered{stroke:#dd6b20;fill:#dd6b20}\
.confirmed{fill:#3182ce}.accepted{fill:#fff;stroke:#3182ce}.failed{fill:#c53030}.gap{fill:#805ad5}\
.way{stroke-opacity:.45}";

/// One entry of the legend. It has a sample of a class of [`STYLES`], and says what that means.
struct LegendEntry {
    class: &'static str,
    sample_width: f64,
    sample_height: f64,
    text: &'static str,
}

impl LegendEntry {
    const fn line(class: &'static str, text: &'static str) -> Self {
        Self { class, sample_width: 1.0, sample_height: 12.0, text }
    }

    const fn dot(class: &'static str, text: &'static str) -> Self {
        Self { class, sample_width: 6.0, sample_height: 6.0, text }
    }

    const fn bar(class: &'static str, sample_height: f64, text: &'static str) -> Self {
        Self { class, sample_width: 14.0, sample_height, text }
    }
}

const LEGEND: [LegendEntry; 14] = [
    LegendEntry::line("taken", "push taken"),
    LegendEntry::line("not-taken", "not taken"),
    LegendEntry::line("duplicate", "duplicate"),
    LegendEntry::line("live", "delivered live"),
    LegendEntry::line("recovered", "from Store"),
    LegendEntry::dot("confirmed", "confirmed"),
    LegendEntry::dot("accepted", "accepted"),
    LegendEntry::dot("failed", "failed"),
    LegendEntry::dot("gap", "gap"),
    LegendEntry::bar("good", 5.0, "healthy"),
    LegendEntry::bar("fair", 5.0, "minimal"),
    LegendEntry::bar("poor", 5.0, "unhealthy"),
    LegendEntry::bar("link", 2.0, "connection"),
    LegendEntry::bar("quiet", 12.0, "time squeezed"),
];

impl Timeline {
    /// The picture, as an SVG document. In a browser, each line and dot tells more when the pointer is
    /// on it.
    pub fn to_svg(&self) -> String {
        let mut svg = String::new();
        Layout::new(self).draw(&mut svg).expect("a string takes any text");
        svg
    }
}

impl Layout<'_> {
    /// What is drawn later covers what is drawn earlier, so the labels come after the lines.
    fn draw(&self, svg: &mut String) -> fmt::Result {
        let violation = self.violation_lines();
        let height = self.bottom + LEGEND_HEIGHT + VIOLATION_LINE_HEIGHT * violation.len() as f64;
        writeln!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">"#
        )?;
        writeln!(
            svg,
            r##"<style>{STYLES}</style><rect width="{WIDTH}" height="{height}" fill="#fff"/>"##
        )?;
        self.draw_time_axis(svg)?;
        self.draw_tracks(svg)?;
        for (bar, row) in self.bars() {
            self.draw_bar(svg, bar, row)?;
        }
        for line in &self.timeline.lines {
            self.draw_line(svg, line)?;
        }
        for dot in &self.timeline.dots {
            self.draw_dot(svg, dot)?;
        }
        for (bar, row) in self.bars() {
            self.draw_fault_label(svg, bar, row)?;
        }
        for label in self.hash_labels() {
            self.draw_hash_label(svg, &label)?;
        }
        self.draw_legend(svg)?;
        for (index, line) in violation.iter().enumerate() {
            let y = self.bottom + 50.0 + VIOLATION_LINE_HEIGHT * index as f64;
            writeln!(svg, r#"<text x="8" y="{y}" style="fill:#c53030">{}</text>"#, Escaped(line))?;
        }
        writeln!(svg, "</svg>")
    }

    fn violation_lines(&self) -> Vec<String> {
        let text = self.timeline.violation.as_deref().unwrap_or_default();
        let chars: Vec<_> = text.chars().collect();
        chars.chunks(VIOLATION_LINE_CHARS).map(String::from_iter).collect()
    }

    /// Shades the stretches in which time is squeezed, and draws a vertical line at each tick.
    fn draw_time_axis(&self, svg: &mut String) -> fmt::Result {
        let height = self.bottom - TOP_MARGIN;
        for stretch in self.scale.quiet_stretches() {
            let x = LEFT_MARGIN + stretch.start.position * AXIS_WIDTH;
            let width = stretch.width() * AXIS_WIDTH;
            writeln!(svg, "{}", Rect { class: "quiet", x, y: TOP_MARGIN, width, height })?;
        }
        for tick in self.scale.ticks(TICK_SPACING / AXIS_WIDTH) {
            let x = self.x(tick);
            let seconds = tick.as_secs();
            write!(svg, r#"<path class="grid" d="M{x:.1} {TOP_MARGIN}v{height}"/>"#)?;
            writeln!(svg, r#"<text x="{x:.1}" y="22" text-anchor="middle">{seconds} s</text>"#)?;
        }
        Ok(())
    }

    /// Draws the name of each track, and the horizontal lines between them.
    fn draw_tracks(&self, svg: &mut String) -> fmt::Result {
        for placed in &self.tracks {
            let y = placed.baseline() + 4.0;
            let name = self.name_of(placed.track);
            write!(svg, r#"<path class="grid" d="M0 {}H{WIDTH}"/>"#, placed.top)?;
            writeln!(svg, r#"<text class="name" x="8" y="{y}">{}</text>"#, Escaped(&name))?;
        }
        writeln!(svg, r#"<path class="grid" d="M0 {}H{WIDTH}"/>"#, self.bottom)
    }

    fn name_of(&self, track: Track) -> String {
        match track {
            Track::Client(client) => match self.timeline.names.get(client.0) {
                Some(name) if name.chars().count() <= MAX_NAME_CHARS => name.clone(),
                Some(name) => name.chars().take(MAX_NAME_CHARS - 1).chain(['…']).collect(),
                None => client.to_string(),
            },
            Track::Peer(peer) => peer_name(peer),
        }
    }

    fn draw_bar(&self, svg: &mut String, bar: &Bar, row: usize) -> fmt::Result {
        let Extent { x, width } = self.extent(bar);
        let track = self.track(bar.track);
        match &bar.kind {
            BarKind::Connection(client, _) => {
                // Each client's connections have their own height around the baseline.
                let from_middle = client.0 as f64 - self.timeline.client_count as f64 / 2.0;
                let y = track.baseline() + 4.0 * from_middle + 1.0;
                writeln!(svg, "{}", Rect { class: "link", x, y, width, height: 2.0 })
            }
            BarKind::Health(level) => {
                let class = match level {
                    HealthLevel::Unhealthy => "poor",
                    HealthLevel::MinimallyHealthy => "fair",
                    _ => "good",
                };
                let y = track.baseline() - 2.5;
                writeln!(svg, "{}", Rect { class, x, y, width, height: 5.0 })
            }
            BarKind::Fault(_) => {
                let y = track.top + 2.0 + ROW_HEIGHT * row as f64;
                let height = track.baseline() + 14.0 - y;
                writeln!(svg, "{}", Rect { class: "fault", x, y, width, height })?;
                writeln!(svg, "{}", Rect { class: "edge", x, y, width: 1.0, height })
            }
        }
    }

    fn draw_fault_label(&self, svg: &mut String, bar: &Bar, row: usize) -> fmt::Result {
        let BarKind::Fault(label) = &bar.kind else { return Ok(()) };
        let x = (self.x(bar.from) + 3.0).min(WIDTH - text_width(label));
        let y = self.track(bar.track).top + 12.0 + ROW_HEIGHT * row as f64;
        writeln!(svg, r#"<text class="label" x="{x:.1}" y="{y}">{}</text>"#, Escaped(label))
    }

    fn draw_hash_label(&self, svg: &mut String, label: &HashLabel) -> fmt::Result {
        let x = label.x + 2.0;
        let y = self.track(Track::Client(label.client)).baseline() + 13.0;
        writeln!(svg, r#"<text class="hash" x="{x:.1}" y="{y}">{}</text>"#, label.text)
    }

    /// Draws the line of a message, with a circle at the end that it goes to.
    fn draw_line(&self, svg: &mut String, line: &Line) -> fmt::Result {
        let x = self.x(line.at);
        let client_y = self.track(Track::Client(line.client)).baseline();
        let peer_y = self.track(Track::Peer(line.peer)).baseline();
        let destination_y = match line.style {
            LineStyle::Taken | LineStyle::NotTaken | LineStyle::NotRelayed(_) => peer_y,
            LineStyle::Live | LineStyle::Recovered => client_y,
        };
        let class = match line.style {
            LineStyle::Taken => "taken",
            _ if self.timeline.is_duplicate(line) => "duplicate",
            LineStyle::NotTaken | LineStyle::NotRelayed(_) => "not-taken",
            LineStyle::Live => "live",
            LineStyle::Recovered => "recovered",
        };
        let hash = line.hash.map(|hash| format!("{hash} ")).unwrap_or_default();
        write!(svg, r#"<g class="{class}"><title>{hash}{}</title>"#, Escaped(&line.tooltip))?;
        write!(svg, r#"<path class="way" d="M{x:.1} {client_y}V{peer_y}"/>"#)?;
        writeln!(svg, r#"<circle cx="{x:.1}" cy="{destination_y}" r="2"/></g>"#)
    }

    fn draw_dot(&self, svg: &mut String, dot: &Dot) -> fmt::Result {
        let x = self.x(dot.at) - 2.5;
        let y = self.track(Track::Client(dot.client)).baseline() - 11.0;
        let class = match dot.style {
            DotStyle::Confirmed => "confirmed",
            DotStyle::Accepted => "accepted",
            DotStyle::Failed => "failed",
            DotStyle::Gap => "gap",
        };
        write!(svg, r#"<rect class="{class}" x="{x:.1}" y="{y}" width="5" height="5">"#)?;
        writeln!(svg, "<title>{}</title></rect>", Escaped(&dot.tooltip))
    }

    fn draw_legend(&self, svg: &mut String) -> fmt::Result {
        let middle = self.bottom + LEGEND_HEIGHT / 2.0;
        let mut x = 12.0;
        for LegendEntry { class, sample_width: width, sample_height: height, text } in LEGEND {
            writeln!(svg, "{}", Rect { class, x, y: middle - height / 2.0, width, height })?;
            writeln!(svg, r#"<text x="{}" y="{}">{text}</text>"#, x + width + 5.0, middle + 4.0)?;
            x += width + 19.0 + text_width(text);
        }
        Ok(())
    }
}

/// A rectangle in the style of a class of [`STYLES`].
struct Rect {
    class: &'static str,
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

impl fmt::Display for Rect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { class, x, y, width, height } = self;
        write!(
            f,
            r#"<rect class="{class}" x="{x:.1}" y="{y}" width="{width:.1}" height="{height}"/>"#
        )
    }
}

/// Writes any text so that XML reads it as text. A character that XML forbids is replaced.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            match c {
                '<' => f.write_str("&lt;")?,
                '>' => f.write_str("&gt;")?,
                '&' => f.write_str("&amp;")?,
                '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER)?,
                c if c.is_control() => write!(f, "{}", c.escape_default())?,
                c => f.write_char(c)?,
            }
        }
        Ok(())
    }
}
