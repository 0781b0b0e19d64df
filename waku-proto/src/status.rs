//! The status codes that LightPush, Filter and Store share.

use core::fmt;

macro_rules! statuses {
    ($($(#[$doc:meta])* $name:ident = $code:literal, $text:literal;)*) => {
        /// How a node answered a request.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[non_exhaustive]
        pub enum Status {
            $($(#[$doc])* $name,)*
            /// A code with no name here.
            Other(u32),
        }

        impl Status {
            /// The status with this code.
            pub const fn from_code(code: u32) -> Self {
                match code {
                    $($code => Self::$name,)*
                    other => Self::Other(other),
                }
            }

            /// The code on the wire.
            pub const fn code(self) -> u32 {
                match self {
                    $(Self::$name => $code,)*
                    Self::Other(code) => code,
                }
            }
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$name => write!(f, "{} ({})", $code, $text),)*
                    Self::Other(code) => write!(f, "{code}"),
                }
            }
        }
    };
}

statuses! {
    /// 200: the request succeeded.
    Ok = 200, "ok";
    /// 300: nwaku's answer to every archive error, an unknown cursor among them.
    ArchiveError = 300, "archive error";
    /// 400: the request is malformed.
    BadRequest = 400, "bad request";
    /// 404: the node holds no such Filter subscription.
    NotFound = 404, "no subscription";
    /// 413: the message is too large. nwaku sends 420 instead.
    TooLarge = 413, "too large";
    /// 420: the message is too large, or a validator refused it.
    InvalidMessage = 420, "invalid message";
    /// 421: the node does not relay the pubsub topic. nwaku sends 505 instead.
    TopicNotServed = 421, "topic not served";
    /// 429: the request exceeds the node's rate limit.
    TooManyRequests = 429, "too many requests";
    /// 500: the node failed for a reason of its own.
    InternalError = 500, "internal error";
    /// 503: the node is full, or cannot serve the request now.
    Unavailable = 503, "unavailable";
    /// 504: the node could not make an RLN proof.
    NoProof = 504, "no RLN proof";
    /// 505: the node has no relay peers, or has already relayed this very message.
    NoPeers = 505, "no relay peers";
}

impl Status {
    /// Whether the code is in the range 200 to 299.
    pub const fn is_success(self) -> bool {
        matches!(self.code(), 200..=299)
    }

    /// Whether a LightPush request failed because of its message, so that no node would accept it.
    pub const fn is_message_fault(self) -> bool {
        matches!(self, Self::BadRequest | Self::TooLarge | Self::InvalidMessage)
    }
}
