//! Gives the builder the JavaScript functions that save, record and look up names.

use std::io;

use js_sys::{Array, Function, Promise, Uint8Array};
use send_wrapper::SendWrapper;
use waku_adapter_libp2p::{Builder, Bytes, Changes, StorageError};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use super::error::Result;
use super::fields::Field;
use super::object::array;
use crate::{Web, describe};

#[wasm_bindgen]
extern "C" {
    /// `Hooks` in `js/engine.ts`.
    pub type Hooks;

    #[wasm_bindgen(method, getter)]
    fn records(this: &Hooks) -> Array;
    #[wasm_bindgen(method, getter)]
    fn save(this: &Hooks) -> Option<Function>;
    #[wasm_bindgen(method, getter)]
    fn resolve(this: &Hooks) -> Option<Function>;
    #[wasm_bindgen(method, getter)]
    fn record(this: &Hooks) -> Option<Function>;
}

pub(super) fn install(mut builder: Builder<Web>, hooks: &Hooks) -> Result<Builder<Web>> {
    if let Some(save) = hooks.save().map(SendWrapper::new) {
        let records = hooks.records().iter().map(record).collect::<Result<_>>()?;
        builder = builder.async_storage(records, move |changes| {
            let saving = call(&save, batch(&changes).into(), |_| ());
            async { saving.await.map_err(StorageError::other) }
        });
    }
    if let Some(resolve) = hooks.resolve().map(SendWrapper::new) {
        let strings = |texts| Array::from(&texts).iter().filter_map(|it| it.as_string()).collect();
        builder = builder.resolver(move |name| call(&resolve, name.into(), strings));
    }
    #[cfg(feature = "bindings-full")]
    if let Some(write) = hooks.record().map(SendWrapper::new) {
        builder = builder.async_record(move |bytes| call(&write, copy(&bytes), |_| ()));
    }
    Ok(builder)
}

/// Reads a `[key, value]` pair.
fn record(pair: JsValue) -> Result<(Bytes, Bytes)> {
    let pair = Array::from(&pair);
    let bytes = |name, index| Field::new(name, pair.get(index)).bytes();
    Ok((bytes("the key of a saved record", 0)?, bytes("the value of a saved record", 1)?))
}

/// Writes `[key, value]` pairs, in which the value of a deleted key is `undefined`.
fn batch(changes: &Changes) -> Array {
    let pair = |(key, value): (&Bytes, Option<&Bytes>)| array([copy(key), value.map(copy).into()]);
    array(changes.iter().map(pair))
}

fn copy(bytes: &Bytes) -> JsValue {
    Uint8Array::from(&bytes[..]).into()
}

/// Calls a function that may return a promise, and may throw or reject.
fn call<T>(
    function: &Function,
    argument: JsValue,
    read: fn(JsValue) -> T,
) -> impl Future<Output = io::Result<T>> + Send + use<T> {
    let returned = function.call1(&JsValue::UNDEFINED, &argument);
    SendWrapper::new(async move {
        let result = async { JsFuture::from(Promise::resolve(&returned?)).await };
        result.await.map(read).map_err(|thrown| io::Error::other(describe(&thrown)))
    })
}
