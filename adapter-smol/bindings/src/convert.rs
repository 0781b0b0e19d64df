//! Turns the strings and times of other languages into checked values, and back.

use std::fmt::Display;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use waku_adapter_smol::Timestamp;

use crate::error::{Result, WakuError};

/// Parses the argument called `name`. The error does not repeat the text, which may be a key.
pub(crate) fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|cause| WakuError::invalid(name, cause))
}

pub(crate) fn parse_optional<T: FromStr<Err: Display>>(
    name: &str,
    text: Option<String>,
) -> Result<Option<T>> {
    text.map(|text| parse(name, &text)).transpose()
}

pub(crate) fn parse_each<T: FromStr<Err: Display>>(name: &str, texts: &[String]) -> Result<Vec<T>> {
    let parse_one = |(index, text): (usize, &String)| parse(&format!("{name}[{index}]"), text);
    texts.iter().enumerate().map(parse_one).collect()
}

pub(crate) fn texts(values: impl IntoIterator<Item: Display>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

pub(crate) fn timestamp(name: &str, time: SystemTime) -> Result<Timestamp> {
    let since_epoch = time.duration_since(UNIX_EPOCH).ok();
    let nanos = since_epoch.and_then(|since| i64::try_from(since.as_nanos()).ok());
    let out_of_range = || WakuError::invalid(name, "the time must be between 1970 and 2262");
    nanos.map(Timestamp::from_nanos).ok_or_else(out_of_range)
}

/// A sender can choose any timestamp, so this also takes those before 1970.
pub(crate) fn system_time(timestamp: Timestamp) -> SystemTime {
    let distance = Duration::from_nanos(timestamp.as_nanos().unsigned_abs());
    if timestamp.as_nanos() < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
}

/// Lets a chain of setters leave out those whose option the application has not set.
pub(crate) trait SetIf: Sized {
    fn set_if<T>(self, option: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> SetIf for T {}
