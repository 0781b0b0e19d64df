//! Reads JavaScript's values. A value of the wrong type gets an error that names it, since callers
//! need not use TypeScript.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use js_sys::{Array, Date, Object, Reflect, Uint8Array};
use waku_adapter_libp2p::{Bytes, Timestamp};
use wasm_bindgen::prelude::*;

use super::error::{Result, WakuError, invalid};

/// A JavaScript value, and the name that errors call it by.
pub(super) struct Field<'a> {
    name: &'a str,
    value: JsValue,
}

impl<'a> Field<'a> {
    pub(super) fn new(name: &'a str, value: JsValue) -> Self {
        Self { name, value }
    }

    pub(super) fn is_string(&self) -> bool {
        self.value.is_string()
    }

    pub(super) fn flag(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.must_be("true or false"))
    }

    pub(super) fn number<T: TryFrom<u64>>(&self) -> Result<T> {
        let whole = self.value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
        let whole = whole.ok_or_else(|| self.must_be("a whole number that is not negative"))?;
        T::try_from(whole as u64).map_err(|_| self.must_be("a smaller number"))
    }

    /// Reads milliseconds. `Infinity` is a time that never ends.
    pub(super) fn duration(&self) -> Result<Duration> {
        let millis = self.value.as_f64().filter(|millis| *millis >= 0.0);
        let millis = millis.ok_or_else(|| self.must_be("a number of milliseconds"))?;
        Ok(Duration::from_millis(millis.ceil() as u64))
    }

    /// Reads a `Date`, or a `bigint` of nanoseconds since 1970.
    pub(super) fn timestamp(&self) -> Result<Timestamp> {
        let nanos = match self.value.dyn_ref::<Date>().map(Date::get_time) {
            Some(millis) if millis.is_nan() => None,
            Some(millis) => Some((millis as i64).saturating_mul(1_000_000)),
            None => i64::try_from(self.value.clone()).ok(),
        };
        let error = || self.must_be("a valid Date, or a bigint of nanoseconds");
        nanos.map(Timestamp::from_nanos).ok_or_else(error)
    }

    /// Reads a `Uint8Array`, or a string as UTF-8.
    pub(super) fn bytes(&self) -> Result<Bytes> {
        let bytes = match self.value.dyn_ref::<Uint8Array>() {
            Some(array) => Some(array.to_vec()),
            None => self.value.as_string().map(String::into_bytes),
        };
        bytes.map(Bytes::from).ok_or_else(|| self.must_be("a Uint8Array or a string"))
    }

    pub(super) fn text(&self) -> Result<String> {
        self.value.as_string().ok_or_else(|| self.must_be("a string"))
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.text()?.parse().map_err(|cause| self.is_wrong(&cause))
    }

    /// Reads an array of strings, or one string as an array of one.
    pub(super) fn parse_each<T: FromStr<Err: Display>>(&self) -> Result<Vec<T>> {
        if self.is_string() {
            return Ok(vec![self.parse()?]);
        }
        let array = self.value.dyn_ref::<Array>();
        let array = array.ok_or_else(|| self.must_be("a string or an array of strings"))?;
        array.iter().map(|value| Field::new(self.name, value).parse()).collect()
    }

    /// Reads a string that must be the name of one of `choices`.
    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let found = choices.iter().find(|(name, _)| *name == text);
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.must_be(&format!("one of {}", names.join(", ")))
        })
    }

    /// Reads an object. Its properties that are `undefined` or `null` count as absent, as does the
    /// whole object.
    pub(super) fn fields(&self) -> Result<Fields> {
        if self.value.is_null_or_undefined() {
            return Ok(Fields::default());
        }
        let object = Object::try_from(&self.value).ok_or_else(|| self.must_be("an object"))?;
        let mut fields = Vec::new();
        for key in Object::keys(object).iter() {
            let value = Reflect::get(object, &key).unwrap_or_default();
            if !value.is_null_or_undefined() {
                fields.push((key.as_string().unwrap_or_default(), value));
            }
        }
        Ok(Fields(fields))
    }

    pub(super) fn is_wrong(&self, cause: &dyn Display) -> WakuError {
        invalid(format_args!("{}: {cause}", self.name))
    }

    /// The error for a property that its object cannot have.
    pub(super) fn is_unknown(&self) -> WakuError {
        invalid(format_args!("{:?} is not an option here: is it misspelt?", self.name))
    }

    fn must_be(&self, expected: &str) -> WakuError {
        invalid(format_args!("{} must be {expected}", self.name))
    }
}

/// The properties of a JavaScript object that have not been taken yet.
#[derive(Default)]
pub(super) struct Fields(Vec<(String, JsValue)>);

impl Fields {
    pub(super) fn take<'a>(&mut self, name: &'a str) -> Option<Field<'a>> {
        let index = self.0.iter().position(|(key, _)| key == name)?;
        Some(Field::new(name, self.0.remove(index).1))
    }

    pub(super) fn require<'a>(&mut self, name: &'a str) -> Result<Field<'a>> {
        self.take(name).ok_or_else(|| invalid(format_args!("{name} is missing")))
    }

    /// The remaining properties, each with its name.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, Field<'_>)> {
        self.0.iter().map(|(name, value)| (name.as_str(), Field::new(name, value.clone())))
    }

    /// Fails if any property remains.
    pub(super) fn finish(self) -> Result<()> {
        self.iter().next().map_or(Ok(()), |(_, field)| Err(field.is_unknown()))
    }
}

/// Reads an optional timeout. Without one, a wait lasts for as long as it takes.
pub(super) fn timeout(millis: JsValue) -> Result<Duration> {
    if millis.is_undefined() { Ok(Duration::MAX) } else { Field::new("timeout", millis).duration() }
}
