//! Cuts standard input into payloads, one a line.

use std::io;

use futures::{AsyncBufRead, AsyncBufReadExt};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

#[derive(Debug, PartialEq)]
pub(crate) enum Line {
    /// The bytes of a line, without its line feed or carriage return.
    Payload(Vec<u8>),
    /// A line of this many bytes, which is over the limit. Its bytes were skipped and not held.
    TooLong(usize),
}

pub(crate) struct Lines<R> {
    reader: R,
    /// The length in bytes of the longest line that is held.
    limit: usize,
    /// How many lines have been read.
    count: u64,
    has_warned_of_empty_line: bool,
}

/// One line as it was read, up to its line feed or the end of the input.
#[derive(Default)]
struct RawLine {
    /// Its first bytes: all of them, unless it is too long.
    start: Vec<u8>,
    /// Its whole length in bytes, without the line feed.
    len: usize,
    ends_in_return: bool,
    has_line_feed: bool,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub(crate) fn new(reader: R, limit: usize) -> Self {
        Self { reader, limit, count: 0, has_warned_of_empty_line: false }
    }

    pub(crate) async fn next(&mut self) -> io::Result<Option<Line>> {
        let mut line = self.read().await?;
        if self.count == 0 {
            if UTF16_BOMS.iter().any(|bom| line.start.starts_with(bom)) {
                let text = "it is UTF-16: convert it, as with `iconv -f UTF-16 -t UTF-8`";
                return Err(io::Error::new(io::ErrorKind::InvalidData, text));
            }
            if line.start.starts_with(UTF8_BOM) {
                line.start.drain(..UTF8_BOM.len());
                line.len -= UTF8_BOM.len();
            }
        }
        if line.len == 0 && !line.has_line_feed {
            return Ok(None);
        }
        if line.ends_in_return {
            line.len -= 1;
            line.start.truncate(line.len);
        }
        self.count += 1;
        self.warn_of_likely_mistake(&line);
        if line.len > self.limit {
            return Ok(Some(Line::TooLong(line.len)));
        }
        Ok(Some(Line::Payload(line.start)))
    }

    async fn read(&mut self) -> io::Result<RawLine> {
        let mut line = RawLine::default();
        while !line.has_line_feed {
            let available = self.reader.fill_buf().await?;
            if available.is_empty() {
                break;
            }
            let line_feed = available.iter().position(|byte| *byte == b'\n');
            let part = &available[..line_feed.unwrap_or(available.len())];
            let room = (self.limit + UTF8_BOM.len()).saturating_sub(line.start.len());
            line.start.extend_from_slice(&part[..part.len().min(room)]);
            line.len += part.len();
            if let Some(last) = part.last() {
                line.ends_in_return = *last == b'\r';
            }
            line.has_line_feed = line_feed.is_some();
            let used = line_feed.map_or(available.len(), |position| position + 1);
            self.reader.consume_unpin(used);
        }
        Ok(line)
    }

    /// A payload can be any bytes, so these are taken as they are. They are seldom meant, though.
    fn warn_of_likely_mistake(&mut self, line: &RawLine) {
        if line.len == 0 && !self.has_warned_of_empty_line {
            self.has_warned_of_empty_line = true;
            tracing::warn!(
                "line {} is empty, and each empty line is a message too: `grep .` leaves them out",
                self.count
            );
        }
        let is_whole_input = self.count == 1 && !line.has_line_feed;
        if is_whole_input && line.start.contains(&b'\r') {
            tracing::warn!(
                "the input has carriage returns and no line feed, so it is one message: if those \
                 end its lines, convert it with `tr '\\r' '\\n'`"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::io::BufReader;

    use super::*;

    /// The result must not depend on where reads end, so every size of read is tried.
    fn lines(input: &[u8]) -> Vec<Line> {
        let read = |size| {
            let mut lines = Lines::new(BufReader::with_capacity(size, input), 5);
            std::iter::from_fn(|| smol::block_on(lines.next()).unwrap()).collect::<Vec<_>>()
        };
        for size in 1..input.len() {
            assert_eq!(read(size), read(4096), "in reads of {size}");
        }
        read(4096)
    }

    fn payload(bytes: &[u8]) -> Line {
        Line::Payload(bytes.into())
    }

    #[test]
    fn line_ends_and_a_byte_order_mark_are_not_payload() {
        let clean = [payload(b"12345"), payload(b""), payload(b"\xff\r ")];
        assert_eq!(lines(b"12345\n\n\xff\r \n"), clean);
        assert_eq!(lines(b"12345\n\n\xff\r "), clean);
        assert_eq!(lines(b"\xef\xbb\xbf12345\r\n\r\n\xff\r \r\n"), clean);
        assert_eq!(lines(b"\xef\xbb\xbf"), []);
    }

    #[test]
    fn an_oversized_line_fails_alone() {
        let expected = [Line::TooLong(6), Line::TooLong(20), payload(b"ok")];
        assert_eq!(lines(b"123456\n12345678901234567890\r\nok\n"), expected);
    }

    #[test]
    fn utf16_is_refused_by_name() {
        let error = smol::block_on(Lines::new(&b"\xff\xfeh\0i\0\n\0"[..], 5).next()).unwrap_err();
        assert!(error.to_string().contains("UTF-16"));
    }
}
