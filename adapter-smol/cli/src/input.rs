//! Cuts standard input into payloads, one a line.

use std::io;

use futures::{AsyncBufRead, AsyncBufReadExt};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

#[derive(Debug, PartialEq)]
pub(crate) enum Line {
    /// Any bytes, without the line's end.
    Payload(Vec<u8>),
    /// It has this many bytes, which were skipped and not held.
    TooLong(usize),
}

pub(crate) struct Lines<R> {
    reader: R,
    limit: usize,
    at_start: bool,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub(crate) fn new(reader: R, limit: usize) -> Self {
        Self { reader, limit, at_start: true }
    }

    pub(crate) async fn next(&mut self) -> io::Result<Option<Line>> {
        let (mut line, mut len, mut ended) = (Vec::new(), 0, false);
        let mut ends_in_return = false;
        while !ended {
            let available = self.reader.fill_buf().await?;
            if available.is_empty() {
                break;
            }
            let end = available.iter().position(|byte| *byte == b'\n');
            let part = &available[..end.unwrap_or(available.len())];
            let room = (self.limit + UTF8_BOM.len()).saturating_sub(line.len());
            line.extend_from_slice(&part[..part.len().min(room)]);
            ends_in_return = part.last().map_or(ends_in_return, |byte| *byte == b'\r');
            (len, ended) = (len + part.len(), end.is_some());
            let used = part.len() + usize::from(ended);
            self.reader.consume_unpin(used);
        }
        if std::mem::take(&mut self.at_start) {
            if UTF16_BOMS.iter().any(|bom| line.starts_with(bom)) {
                let text = "it is UTF-16: convert it, as with `iconv -f UTF-16 -t UTF-8`";
                return Err(io::Error::new(io::ErrorKind::InvalidData, text));
            }
            if line.starts_with(UTF8_BOM) {
                len -= line.drain(..UTF8_BOM.len()).len();
            }
        }
        if len == 0 && !ended {
            return Ok(None);
        }
        len -= usize::from(ends_in_return);
        line.truncate(len);
        Ok(Some(if len > self.limit { Line::TooLong(len) } else { Line::Payload(line) }))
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
        (1..input.len()).for_each(|size| assert_eq!(read(size), read(4096), "in reads of {size}"));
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
