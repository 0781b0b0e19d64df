//! Reads the files of values that specifications and other implementations publish.

use std::path::PathBuf;

use serde_json::Value;
use waku_machine::proto::Bytes;

/// Reads a file of vectors. They are not part of the project, so a test is skipped if their
/// directory is missing. If the directory is there, a missing file is a failure.
pub fn load(name: &str) -> Option<Value> {
    let beside = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/vectors"));
    let named = std::env::var_os("WAKU_VECTORS").map(PathBuf::from);
    let Some(directory) = named.or_else(|| beside.exists().then_some(beside)) else {
        crate::skip_for_outside_material(&format!("no {name}; set WAKU_VECTORS to its directory"));
        return None;
    };
    let path = directory.join(name);
    assert!(path.exists(), "{path:?} is missing");
    Some(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
}

/// The content of a field that must be text.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// The bytes of a field in hex. An absent field is empty.
pub fn bytes(value: &Value) -> Bytes {
    hex::decode(value.as_str().unwrap_or_default()).unwrap().into()
}
