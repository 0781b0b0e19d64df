//! The errors that cross the boundary, in both directions.

use std::fmt::Display;

use waku_adapter_smol as waku;
use waku_adapter_smol::channel;
use waku_adapter_smol::proto::cipher::CipherError;

pub(crate) type Result<T, E = WakuError> = std::result::Result<T, E>;

/// Why a call failed. The variant is for programs, and the message is for people.
#[derive(Debug, thiserror::Error, uniffi::Error)]
#[uniffi(flat_error)]
pub(crate) enum WakuError {
    /// An argument or a setting cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The message is larger than the network or the channel allows.
    #[error("{0}")]
    TooLarge(String),
    /// A queue or a table is full. The call may succeed later.
    #[error("{0}")]
    Full(String),
    /// No peer can serve the call.
    #[error("{0}")]
    NoPeer(String),
    /// The timeout passed first.
    #[error("{0}")]
    TimedOut(String),
    /// The client has shut down, or the handle has been ended.
    #[error("{0}")]
    Closed(String),
    /// The send has failed. Its outcome says why, and whether it may have gone out.
    #[error("{0}")]
    SendFailed(String),
    /// The cipher did not encrypt the message.
    #[error("{0}")]
    Encryption(String),
    /// The saved state is encrypted, and its key was not given.
    #[error("{0}")]
    WrongKey(String),
    /// Storage cannot be read or written. What it held is still there.
    #[error("{0}")]
    StorageFailed(String),
    /// The operating system refused.
    #[error("{0}")]
    Unavailable(String),
}

impl WakuError {
    /// The error for the argument or setting called `name`.
    pub(crate) fn invalid(name: &str, cause: impl Display) -> Self {
        Self::Invalid(format!("{name}: {cause}"))
    }
}

/// What the application's own cipher or database throws. Any other exception counts as this one.
#[derive(Debug, thiserror::Error, uniffi::Error)]
pub(crate) enum CallbackError {
    /// The call has failed.
    #[error("{reason}")]
    Failed { reason: String },
}

impl From<uniffi::UnexpectedUniFFICallbackError> for CallbackError {
    fn from(error: uniffi::UnexpectedUniFFICallbackError) -> Self {
        Self::Failed { reason: error.reason }
    }
}

impl From<waku::Error> for WakuError {
    fn from(error: waku::Error) -> Self {
        let text = error.to_string();
        match error {
            waku::Error::Config(_) | waku::Error::Conflict(_) => Self::Invalid(text),
            waku::Error::Storage(error) => error.into(),
            waku::Error::Restore(_) => Self::StorageFailed(text),
            waku::Error::DriverDropped => Self::Closed(text),
            _ => Self::Unavailable(text),
        }
    }
}

impl From<waku::StorageError> for WakuError {
    fn from(error: waku::StorageError) -> Self {
        let text = error.to_string();
        match error {
            waku::StorageError::NeedsKey | waku::StorageError::WrongKey => Self::WrongKey(text),
            _ => Self::StorageFailed(text),
        }
    }
}

impl From<waku::ConfigError> for WakuError {
    fn from(error: waku::ConfigError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<waku::SendError> for WakuError {
    fn from(error: waku::SendError) -> Self {
        let text = error.to_string();
        match error {
            waku::SendError::TooLarge { .. } => Self::TooLarge(text),
            waku::SendError::Full => Self::Full(text),
            waku::SendError::NoPeer(_) => Self::NoPeer(text),
            waku::SendError::ShutDown => Self::Closed(text),
            _ => Self::Invalid(text),
        }
    }
}

impl From<waku::SubscribeError> for WakuError {
    fn from(error: waku::SubscribeError) -> Self {
        let text = error.to_string();
        match error {
            waku::SubscribeError::TooMany(_) => Self::Full(text),
            waku::SubscribeError::Closed => Self::Closed(text),
            _ => Self::Invalid(text),
        }
    }
}

impl From<waku::QueryError> for WakuError {
    fn from(error: waku::QueryError) -> Self {
        let text = error.to_string();
        match error {
            waku::QueryError::TooMany => Self::Full(text),
            waku::QueryError::ShutDown => Self::Closed(text),
            _ => Self::Invalid(text),
        }
    }
}

impl From<waku::WaitError> for WakuError {
    fn from(error: waku::WaitError) -> Self {
        let text = error.to_string();
        match error {
            waku::WaitError::TimedOut => Self::TimedOut(text),
            waku::WaitError::NoStore => Self::NoPeer(text),
            _ => Self::Closed(text),
        }
    }
}

impl From<CipherError> for WakuError {
    fn from(error: CipherError) -> Self {
        Self::Encryption(error.to_string())
    }
}

impl From<channel::JoinError> for WakuError {
    fn from(error: channel::JoinError) -> Self {
        let text = error.to_string();
        match error {
            channel::JoinError::Client(waku::machine::channel::JoinError::Subscribe(error)) => {
                error.into()
            }
            channel::JoinError::Restore(_) => Self::StorageFailed(text),
            channel::JoinError::System(_) => Self::Unavailable(text),
            _ => Self::Invalid(text),
        }
    }
}

impl From<channel::SendError> for WakuError {
    fn from(error: channel::SendError) -> Self {
        let text = error.to_string();
        match error {
            channel::SendError::TooLarge { .. } => Self::TooLarge(text),
            channel::SendError::Full => Self::Full(text),
            channel::SendError::Closed => Self::Closed(text),
            _ => Self::Invalid(text),
        }
    }
}
