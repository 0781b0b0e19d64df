//! Standard output: for people on a terminal, and otherwise JSON lines.

use std::fmt::{self, Display, Write as _};
use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// The lines that wait for a flush. Each is pushed as JSON with an `event` key, or by its `Display`
/// if a person is reading.
pub(crate) struct Output {
    json: bool,
    buffer: Vec<u8>,
}

impl Output {
    /// A write to a pipe of up to this many bytes happens at once or not at all. POSIX promises
    /// 512, and Linux 4,096.
    const ATOMIC_WRITE_LEN: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

    pub(crate) fn new(json: bool) -> Self {
        Self { json: json || !io::stdout().is_terminal(), buffer: Vec::new() }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn push(&mut self, line: &(impl Serialize + Display)) {
        if self.json {
            let mut serializer = Serializer::with_formatter(&mut self.buffer, SafeJson);
            line.serialize(&mut serializer).expect("every line has a JSON form");
        } else {
            write!(self.buffer, "{line}").expect("a vector takes any bytes");
        }
        self.buffer.push(b'\n');
    }

    /// Prints a hint on stderr, if a person is reading. It is no part of the result.
    pub(crate) fn remark(&self, text: &str) {
        if !self.json {
            let _nowhere_to_complain = writeln!(io::stderr(), "{text}");
        }
    }

    /// Whether enough has gathered that waiting for more saves nothing.
    pub(crate) fn is_full(&self) -> bool {
        self.buffer.len() >= Self::ATOMIC_WRITE_LEN * 3 / 4
    }

    pub(crate) async fn print(&mut self, line: &(impl Serialize + Display)) -> io::Result<()> {
        self.push(line);
        self.flush().await
    }

    /// Writes the waiting lines. A write that might block is made on another thread, because this
    /// one also answers the nodes, and a node that gets no answer holds up the topic for everyone.
    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        let write = |bytes: &[u8]| io::stdout().write_all(bytes);
        if self.buffer.is_empty() {
            return Ok(());
        }
        if self.buffer.len() <= Self::ATOMIC_WRITE_LEN && has_room() {
            write(&self.buffer)?;
            self.buffer.clear();
            return Ok(());
        }
        let bytes = std::mem::take(&mut self.buffer);
        smol::unblock(move || write(&bytes)).await
    }
}

/// Whether standard output can take a write without blocking.
#[cfg(unix)]
fn has_room() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&io::stdout(), PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}

#[cfg(not(unix))]
fn has_room() -> bool {
    false
}

/// A reader such as `head` that has had enough is no failure of a verb that only prints.
pub(crate) fn unless_reader_left(result: anyhow::Result<()>) -> anyhow::Result<()> {
    let reader_left = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match result {
        Err(error) if error.downcast_ref().is_some_and(reader_left) => Ok(()),
        result => result,
    }
}

/// Text from others, shown so that it cannot move the cursor, forge a line or reverse the rest.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            if steers_a_terminal(character) {
                write!(f, "{}", character.escape_default())
            } else {
                f.write_char(character)
            }
        })
    }
}

/// Controls, line separators, and the marks that set the direction of text.
fn steers_a_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// JSON needs only the lowest controls escaped, but its lines reach terminals too.
struct SafeJson;

impl Formatter for SafeJson {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        const DELETE: u8 = 0x7f;
        // Most text is plain ASCII, which these two tests pass over a word at a time.
        if !text.is_ascii() || text.as_bytes().contains(&DELETE) {
            while let Some((at, character)) =
                text.char_indices().find(|(_, it)| steers_a_terminal(*it))
            {
                write!(writer, "{}\\u{:04x}", &text[..at], u32::from(character))?;
                text = &text[at + character.len_utf8()..];
            }
        }
        writer.write_all(text.as_bytes())
    }
}

/// For `serialize_with`: a value as the text that it displays.
pub(crate) fn as_text<S: serde::Serializer>(
    value: &impl Display,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

/// Milliseconds to a hundredth, as figures are reported.
pub(crate) fn millis(time: std::time::Duration) -> f64 {
    (time.as_secs_f64() * 1e5).round() / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_other_scripts_are_not() {
        let shown = Escaped("\x1b[2Jnamaste नमस्ते \"é\"\r\n\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r#"\u{1b}[2Jnamaste नमस्ते "é"\r\n\u{9b}\u{202e}"#);
    }
}
