//! Builds plain JavaScript objects.

use std::fmt::Display;

use js_sys::{Array, Date, Reflect, Uint8Array};
use waku_adapter_libp2p::Timestamp;
use wasm_bindgen::prelude::*;

/// A JavaScript object that is being given its properties.
#[derive(Default)]
pub(super) struct Object(js_sys::Object);

impl Object {
    /// An object whose property `type` says which member of a union it is.
    pub(super) fn of_type(name: &str) -> Self {
        Self::default().with("type", name)
    }

    pub(super) fn with(self, name: &str, value: impl Into<JsValue>) -> Self {
        self.set(name, value.into())
    }

    /// Sets a property to the text that `value` displays.
    pub(super) fn text(self, name: &str, value: &dyn Display) -> Self {
        self.with(name, value.to_string())
    }

    /// As [`Self::text`]. `None` becomes `undefined`.
    pub(super) fn optional_text(self, name: &str, value: Option<impl Display>) -> Self {
        self.with(name, value.map(|value| value.to_string()))
    }

    pub(super) fn bytes(self, name: &str, bytes: &[u8]) -> Self {
        self.with(name, Uint8Array::from(bytes))
    }

    /// This is not generic, so that the module holds one copy of it.
    fn set(self, name: &str, value: JsValue) -> Self {
        Reflect::set(&self.0, &name.into(), &value).expect("a new object takes any property");
        self
    }
}

impl From<Object> for JsValue {
    fn from(object: Object) -> Self {
        object.0.into()
    }
}

pub(super) fn array(values: impl IntoIterator<Item: Into<JsValue>>) -> Array {
    values.into_iter().map(Into::<JsValue>::into).collect()
}

pub(super) fn texts(values: impl IntoIterator<Item: Display>) -> Array {
    array(values.into_iter().map(|value| value.to_string()))
}

/// The millisecond in which `time` falls.
pub(super) fn date(time: Timestamp) -> Date {
    Date::new(&(time.as_nanos().div_euclid(1_000_000) as f64).into())
}
