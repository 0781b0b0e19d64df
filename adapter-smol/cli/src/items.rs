//! How messages, gaps and losses are printed.

use std::fmt;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};
use waku_adapter_smol::proto::cipher::{Opened, Signer};
use waku_adapter_smol::{ContentTopic, Decrypted, Gap, Item, Received, Timestamp, channel};

use crate::output::Escaped;

/// The line for an item.
pub(crate) enum ItemLine {
    Message(Received, Option<Opened>),
    Gap(Gap),
    InChannel(ContentTopic, channel::Received),
    Lost(channel::Lost),
    ChannelGap(ContentTopic, channel::Gap),
    Acknowledged(channel::Acknowledged),
    /// A kind that this program does not know.
    Unknown,
}

impl From<Item> for ItemLine {
    fn from(item: Item) -> Self {
        match item {
            Item::Message(received) => Self::Message(received, None),
            Item::Gap(gap) => Self::Gap(gap),
            _ => Self::Unknown,
        }
    }
}

impl From<Decrypted> for ItemLine {
    fn from(item: Decrypted) -> Self {
        match item {
            Decrypted::Message(received, opened) => Self::Message(received, Some(opened)),
            Decrypted::Gap(gap) => Self::Gap(gap),
            _ => Self::Unknown,
        }
    }
}

impl ItemLine {
    pub(crate) fn of_channel(topic: &ContentTopic, item: channel::Item) -> Self {
        match item {
            channel::Item::Message(received) => Self::InChannel(topic.clone(), received),
            channel::Item::Lost(lost) => Self::Lost(lost),
            channel::Item::Gap(gap) => Self::ChannelGap(topic.clone(), gap),
            channel::Item::Acknowledged(acknowledged) => Self::Acknowledged(acknowledged),
            _ => Self::Unknown,
        }
    }
}

impl Serialize for ItemLine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Message(received, opened) => {
                serialize_envelope(received, &mut map)?;
                serialize_content(Content::of(received, opened.as_ref()), &mut map)?;
            }
            Self::Gap(gap) => GapLine::from(gap).serialize(&mut map)?,
            Self::ChannelGap(topic, gap) => GapLine::in_channel(topic, gap).serialize(&mut map)?,
            Self::Acknowledged(acknowledged) => {
                map.serialize_entry("event", "acknowledged")?;
                map.serialize_entry("id", acknowledged.id.as_str())?;
                map.serialize_entry("by", acknowledged.by.as_str())?;
            }
            Self::InChannel(topic, received) => {
                map.serialize_entry("event", "message")?;
                map.serialize_entry("topic", topic.as_str())?;
                map.serialize_entry("hash", &received.hash().map(|hash| hash.to_string()))?;
                map.serialize_entry("recovered", &received.is_recovered())?;
                map.serialize_entry("id", received.id().as_str())?;
                map.serialize_entry("sender", received.sender().as_str())?;
                if received.is_ephemeral() {
                    map.serialize_entry("ephemeral", &true)?;
                }
                serialize_content(Content::in_channel(received), &mut map)?;
            }
            Self::Lost(lost) => {
                map.serialize_entry("event", "lost")?;
                map.serialize_entry("id", lost.id.as_str())?;
                map.serialize_entry("sender", &lost.sender.as_ref().map(|it| it.as_str()))?;
            }
            Self::Unknown => map.serialize_entry("event", "unknown")?,
        }
        map.end()
    }
}

/// The application's bytes, and who signed them.
struct Content<'a> {
    bytes: &'a [u8],
    signer: Option<&'a Signer>,
}

impl<'a> Content<'a> {
    fn of(received: &'a Received, opened: Option<&'a Opened>) -> Self {
        match opened {
            Some(opened) => Self { bytes: &opened.plaintext, signer: opened.signer.as_ref() },
            None => Self { bytes: received.payload(), signer: None },
        }
    }

    fn in_channel(received: &'a channel::Received) -> Self {
        Self { bytes: received.content(), signer: received.signer() }
    }
}

fn serialize_envelope<M: SerializeMap>(received: &Received, map: &mut M) -> Result<(), M::Error> {
    let message = received.message();
    map.serialize_entry("event", "message")?;
    map.serialize_entry("topic", received.content_topic().as_str())?;
    map.serialize_entry("hash", &format_args!("{}", received.hash()))?;
    map.serialize_entry("recovered", &received.is_recovered())?;
    if let Some(timestamp) = message.timestamp() {
        map.serialize_entry("timestamp", &format_args!("{}", time(timestamp)))?;
    }
    if message.version() != 0 {
        map.serialize_entry("version", &message.version())?;
    }
    if message.is_ephemeral() {
        map.serialize_entry("ephemeral", &true)?;
    }
    if !message.meta().is_empty() {
        map.serialize_entry("meta_base64", &format_args!("{}", base64(message.meta())))?;
    }
    Ok(())
}

fn serialize_content<M: SerializeMap>(content: Content, map: &mut M) -> Result<(), M::Error> {
    let Content { bytes, signer } = content;
    if let Some(signer) = signer {
        map.serialize_entry("signer", &format_args!("{signer}"))?;
    }
    match str::from_utf8(bytes) {
        Ok(text) => map.serialize_entry("payload", text),
        Err(_) => map.serialize_entry("payload_base64", &format_args!("{}", base64(bytes))),
    }
}

/// What is printed of a gap, whether it is a subscription's or a channel's.
struct GapLine<'a> {
    topic: &'a ContentTopic,
    start: Timestamp,
    end: Timestamp,
    cause: &'a dyn fmt::Display,
}

impl<'a> From<&'a Gap> for GapLine<'a> {
    fn from(gap: &'a Gap) -> Self {
        Self { topic: &gap.content_topic, start: gap.start, end: gap.end, cause: &gap.cause }
    }
}

impl<'a> GapLine<'a> {
    fn in_channel(topic: &'a ContentTopic, gap: &'a channel::Gap) -> Self {
        Self { topic, start: gap.start, end: gap.end, cause: &gap.cause }
    }

    fn serialize<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        map.serialize_entry("event", "gap")?;
        map.serialize_entry("topic", self.topic.as_str())?;
        map.serialize_entry("start", &time(self.start).to_string())?;
        map.serialize_entry("end", &time(self.end).to_string())?;
        map.serialize_entry("reason", &self.cause.to_string())
    }
}

impl fmt::Display for GapLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Messages of {} from {:.0} to {:.0} may be missing: {}",
            Escaped(self.topic.as_str()),
            time(self.start),
            time(self.end),
            self.cause
        )
    }
}

impl fmt::Display for ItemLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(received, opened) => {
                match received.message().timestamp() {
                    Some(timestamp) => write!(f, "{:.0}", time(timestamp))?,
                    None => write!(f, "{:20}", "no stamp")?,
                }
                write!(f, "  {}  ", Escaped(received.content_topic().as_str()))?;
                if received.is_recovered() {
                    write!(f, "[stored] ")?;
                }
                show(f, Content::of(received, opened.as_ref()))
            }
            Self::Gap(gap) => write!(f, "{}", GapLine::from(gap)),
            Self::ChannelGap(topic, gap) => write!(f, "{}", GapLine::in_channel(topic, gap)),
            Self::Acknowledged(channel::Acknowledged { id, by, .. }) => {
                write!(f, "{} has message {}", Escaped(by.as_str()), Escaped(id.as_str()))
            }
            Self::InChannel(_, received) => {
                write!(f, "{}  ", Escaped(received.sender().as_str()))?;
                show(f, Content::in_channel(received))
            }
            Self::Lost(lost) => write!(f, "Message {} is lost", Escaped(lost.id.as_str())),
            Self::Unknown => write!(f, "An item of an unknown kind"),
        }
    }
}

/// Writes the content, and then the signer on a line of its own, which a payload cannot forge.
fn show(f: &mut fmt::Formatter<'_>, content: Content) -> fmt::Result {
    match str::from_utf8(content.bytes) {
        Ok(text) => write!(f, "{}", Escaped(text))?,
        Err(_) => write!(f, "[base64] {}", base64(content.bytes))?,
    }
    if let Some(signer) = content.signer {
        write!(f, "\n  signed by {signer}")?;
    }
    Ok(())
}

fn time(timestamp: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(timestamp.as_nanos().into())
        .expect("64 bits span only 585 years")
}

fn base64(bytes: &[u8]) -> impl fmt::Display {
    Base64Display::new(bytes, &BASE64_STANDARD)
}
