//! What the members of a room say to each other. A channel carries bytes, so the first byte tells
//! the kind.

const TEXT: u8 = 1;
const PHOTO: u8 = 2;
const TYPING: u8 = 3;

#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Text(&'a str),
    /// The bytes of the file. Its name is not sent, since the receiver must not trust it.
    Photo(&'a [u8]),
    Typing,
}

impl<'a> Content<'a> {
    /// How many bytes the encoding adds.
    pub(super) const OVERHEAD: usize = 1;

    pub(super) fn encode(self) -> Vec<u8> {
        match self {
            Self::Text(text) => [&[TEXT], text.as_bytes()].concat(),
            Self::Photo(bytes) => [&[PHOTO], bytes].concat(),
            Self::Typing => vec![TYPING],
        }
    }

    /// Gives `None` for bytes that are malformed, or that a later version has written.
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        match bytes {
            [TEXT, text @ ..] => str::from_utf8(text).ok().map(Self::Text),
            [PHOTO, bytes @ ..] => Some(Self::Photo(bytes)),
            [TYPING] => Some(Self::Typing),
            _ => None,
        }
    }
}
