//! Turns the library's errors into the package's `WakuError`, each with a code for programs.

use std::fmt::Display;

use waku_adapter_libp2p::{ConfigError, Error, QueryError, SendError, SubscribeError, WaitError};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "../error.js")]
extern "C" {
    /// The class of all that the package throws.
    pub type WakuError;

    #[wasm_bindgen(constructor)]
    fn new(code: &str, message: &str) -> WakuError;
}

pub(super) type Result<T> = std::result::Result<T, WakuError>;

pub(super) fn error(code: &str, cause: impl Display) -> WakuError {
    WakuError::new(code, &cause.to_string())
}

/// The error for an argument that cannot be used.
pub(super) fn invalid(cause: impl Display) -> WakuError {
    error("invalid", cause)
}

impl From<Error> for WakuError {
    fn from(cause: Error) -> Self {
        let code = match cause {
            Error::Config(_) | Error::Conflict(_) => "invalid",
            Error::Restore(_) | Error::Storage(_) => "storage",
            Error::Recording(_) => "recording",
            _ => "unavailable",
        };
        error(code, cause)
    }
}

impl From<ConfigError> for WakuError {
    fn from(cause: ConfigError) -> Self {
        invalid(cause)
    }
}

impl From<SendError> for WakuError {
    fn from(cause: SendError) -> Self {
        let code = match cause {
            SendError::TooLarge { .. } => "too-large",
            SendError::Full => "full",
            SendError::NoPeer(_) => "no-peer",
            SendError::ShutDown => "closed",
            _ => "invalid",
        };
        error(code, cause)
    }
}

impl From<SubscribeError> for WakuError {
    fn from(cause: SubscribeError) -> Self {
        let code = match cause {
            SubscribeError::TooMany(_) => "full",
            SubscribeError::Closed => "closed",
            _ => "invalid",
        };
        error(code, cause)
    }
}

impl From<QueryError> for WakuError {
    fn from(cause: QueryError) -> Self {
        let code = match cause {
            QueryError::TooMany => "full",
            QueryError::ShutDown => "closed",
            _ => "invalid",
        };
        error(code, cause)
    }
}

impl From<WaitError> for WakuError {
    fn from(cause: WaitError) -> Self {
        let code = match cause {
            WaitError::TimedOut => "timed-out",
            WaitError::NoStore => "no-peer",
            _ => "closed",
        };
        error(code, cause)
    }
}
