//! The options with which a channel is joined.

use std::time::{Duration, SystemTime};

use waku_adapter_smol::channel::Config;

use crate::convert::{SetIf, parse, parse_optional};
use crate::error::Result;
use crate::options::{optional_timestamp, pubsub_topic};

/// A channel's options. One that is left out has the default that `docs/channels.md` gives.
#[derive(uniffi::Record)]
pub(crate) struct ChannelOptions {
    /// Our id, which nobody else may use. The default is the saved one, or else a random one.
    #[uniffi(default = None)]
    participant: Option<String>,
    /// The shard, in place of the one that the network's rule gives.
    #[uniffi(default = None)]
    pubsub_topic: Option<String>,
    /// The time from which a first join reads the past. The default is 48 hours ago.
    #[uniffi(default = None)]
    since: Option<SystemTime>,
    /// How long a send waits for an acknowledgement.
    #[uniffi(default = None)]
    time_to_live: Option<Duration>,
    /// How long a missing message is sought.
    #[uniffi(default = None)]
    give_up: Option<Duration>,
    /// Whether an item tells of each further participant that has one of our messages.
    #[uniffi(default = false)]
    report_acknowledgements: bool,
    /// Whether items count the parts of a large message as they arrive.
    #[uniffi(default = false)]
    report_arriving: bool,
    /// Whether the channel publishes nothing, not even acknowledgements.
    #[uniffi(default = false)]
    listen_only: bool,
}

impl ChannelOptions {
    pub(crate) fn config(self, topic: &str, name: &str) -> Result<Config> {
        Ok(Config::new(parse("topic", topic)?, parse("name", name)?)
            .set_if(parse_optional("participant", self.participant)?, Config::participant)
            .set_if(pubsub_topic(self.pubsub_topic)?, Config::pubsub_topic)
            .set_if(optional_timestamp("since", self.since)?, Config::since)
            .set_if(self.time_to_live, Config::time_to_live)
            .set_if(self.give_up, Config::give_up)
            .report_acknowledgements(self.report_acknowledgements)
            .report_arriving(self.report_arriving)
            .listen_only(self.listen_only))
    }
}
