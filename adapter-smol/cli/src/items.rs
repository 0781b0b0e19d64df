//! How messages and gaps are printed.

use std::fmt;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};
use waku_adapter_smol::{Gap, Item, Received, Timestamp};

use crate::output::Escaped;

/// The line for an item.
pub(crate) struct ItemLine<'a>(pub(crate) &'a Item);

impl Serialize for ItemLine<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self.0 {
            Item::Message(received) => serialize_message(received, &mut map)?,
            Item::Gap(gap) => serialize_gap(gap, &mut map)?,
            _ => map.serialize_entry("event", "unknown")?,
        }
        map.end()
    }
}

fn serialize_message<M: SerializeMap>(received: &Received, map: &mut M) -> Result<(), M::Error> {
    let message = received.message();
    map.serialize_entry("event", "message")?;
    map.serialize_entry("topic", received.content_topic().as_str())?;
    map.serialize_entry("hash", &format_args!("{}", received.hash()))?;
    map.serialize_entry("recovered", &received.is_recovered())?;
    if let Some(stamp) = message.timestamp() {
        map.serialize_entry("timestamp", &format_args!("{}", time(stamp)))?;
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
    match str::from_utf8(received.payload()) {
        Ok(text) => map.serialize_entry("payload", text),
        Err(_) => {
            map.serialize_entry("payload_base64", &format_args!("{}", base64(received.payload())))
        }
    }
}

fn serialize_gap<M: SerializeMap>(gap: &Gap, map: &mut M) -> Result<(), M::Error> {
    map.serialize_entry("event", "gap")?;
    map.serialize_entry("topic", gap.content_topic.as_str())?;
    map.serialize_entry("start", &time(gap.start).to_string())?;
    map.serialize_entry("end", &time(gap.end).to_string())?;
    map.serialize_entry("reason", &gap.cause.to_string())
}

impl fmt::Display for ItemLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Item::Message(received) => {
                match received.message().timestamp() {
                    Some(stamp) => write!(f, "{:.0}", time(stamp))?,
                    None => write!(f, "{:20}", "no stamp")?,
                }
                write!(f, "  {}  ", Escaped(received.content_topic().as_str()))?;
                if received.is_recovered() {
                    write!(f, "[stored] ")?;
                }
                match str::from_utf8(received.payload()) {
                    Ok(text) => Escaped(text).fmt(f),
                    Err(_) => write!(f, "[base64] {}", base64(received.payload())),
                }
            }
            Item::Gap(gap) => write!(
                f,
                "Messages of {} from {:.0} to {:.0} may be missing: {}",
                Escaped(gap.content_topic.as_str()),
                time(gap.start),
                time(gap.end),
                gap.cause
            ),
            other => write!(f, "{other:?}"),
        }
    }
}

fn time(stamp: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(stamp.as_nanos().into()).expect("64 bits span only 585 years")
}

fn base64(bytes: &[u8]) -> impl fmt::Display {
    Base64Display::new(bytes, &BASE64_STANDARD)
}
