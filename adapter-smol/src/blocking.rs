//! A client for programs without async. Its networking runs on a thread of its own.
//!
//! ```no_run
//! use std::time::Duration;
//! use waku_adapter_smol::{Network, blocking};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let address = "".parse()?;
//! let builder = blocking::Client::builder(Network::cluster(66, 8)).peer(address);
//! let client = blocking::Client::start(builder)?;
//! let mut lobby = client.subscribe(["/toychat/2/lobby/proto".parse()?])?;
//! println!("{:?}", client.send("/toychat/2/lobby/proto".parse()?, "hello")?.wait());
//! println!("{:?}", lobby.receive(Duration::from_secs(10))?);
//! # Ok(()) }
//! ```

use std::thread;
use std::time::Duration;

use smol::Timer;
use smol::future::{FutureExt, block_on};

use crate::{
    Builder, Bytes, ContentTopic, Error, Failure, Health, HealthLevel, Interest, Item, MessageHash,
    Network, Outcome, Outgoing, PubsubTopic, Query, QueryError, SendError, Smol, StreamExt,
    SubscribeError, WaitError,
};

/// A handle whose calls block. Clones are handles on the same client, for any thread.
///
/// The client's thread ends when the client has, as [`crate::Client`] describes.
#[derive(Clone, Debug)]
pub struct Client(crate::Client);

impl Client {
    /// Starts to describe a client, for [`Self::start`].
    pub fn builder(network: Network) -> Builder<Smol> {
        crate::Client::builder(network)
    }

    /// Makes the client and its thread.
    pub fn start(builder: Builder<Smol>) -> Result<Self, Error> {
        let (client, driver) = builder.build()?;
        // The handles report how the driver ended, even if `block_on` fails before polling it.
        let run = || drop(crate::block_on(driver));
        let thread = thread::Builder::new().name("waku".into()).spawn(run);
        thread.map_err(|error| Error::System(error.into()))?;
        Ok(Self(client))
    }

    /// The async handle, for the calls that never wait: `peers`, `stats`, `pause` and the like.
    pub fn handle(&self) -> &crate::Client {
        &self.0
    }

    /// Queues a message, or refuses it at once.
    pub fn send(
        &self,
        topic: ContentTopic,
        payload: impl Into<Bytes>,
    ) -> Result<Delivery, SendError> {
        self.0.send(topic, payload).map(Delivery)
    }

    /// Queues a message with settings of its own, and blocks while the outbox is full or the
    /// message would only wait behind a backlog.
    pub fn send_when_room(&self, message: Outgoing) -> Result<Delivery, SendError> {
        block_on(self.0.send_when_room(message)).map(Delivery)
    }

    /// Subscribes to content topics, or to an [`Interest`]. It needs no peer yet.
    pub fn subscribe(&self, interest: impl Into<Interest>) -> Result<Subscription, SubscribeError> {
        self.0.subscribe(interest).map(Subscription)
    }

    /// Reads stored messages. A page is fetched when the iterator gets to it.
    pub fn history(&self, query: Query) -> Result<impl Iterator<Item = Item> + use<>, QueryError> {
        self.0.history(query).map(smol::stream::block_on)
    }

    /// Blocks until a shard is at least at `level`, for no longer than `timeout`.
    pub fn wait_for_health(
        &self,
        topic: &PubsubTopic,
        level: HealthLevel,
        timeout: Duration,
    ) -> Result<Health, WaitError> {
        block_on(self.0.wait_for_health(topic, level, timeout))
    }

    /// Gives queued messages up to `grace` to reach their outcomes, and ends the client.
    pub fn shutdown(&self, grace: Duration) -> Result<(), Error> {
        block_on(self.0.shutdown(grace))
    }
}

/// A queued message. Dropping it lets the message go on.
#[derive(Debug)]
pub struct Delivery(crate::Delivery);

impl Delivery {
    /// Blocks until the message has its outcome, which is within its time to live.
    pub fn wait(self) -> Outcome {
        block_on(self.0)
    }

    /// Blocks until a node has taken the message, or it has failed.
    pub fn wait_until_sent(&mut self) -> Result<MessageHash, Failure> {
        block_on(self.0.sent())
    }

    /// Stops trying. The outcome follows at once.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

/// The messages and gaps of some topics. As an iterator it blocks, and ends with the client.
///
/// Asking for the next item acknowledges those before it. Dropping it unsubscribes.
#[derive(Debug)]
#[must_use = "dropping a subscription unsubscribes"]
pub struct Subscription(crate::Subscription);

impl Subscription {
    /// The next item, if one comes within `timeout`. Nothing is lost when the time is up.
    pub fn receive(&mut self, timeout: Duration) -> Result<Item, WaitError> {
        let item = async { self.0.next().await.ok_or(WaitError::Closed) };
        block_on(item.or(async {
            Timer::after(timeout).await;
            Err(WaitError::TimedOut)
        }))
    }

    /// Blocks until every topic is live, for no longer than `timeout`.
    pub fn wait_until_live(&self, timeout: Duration) -> Result<(), WaitError> {
        block_on(self.0.live_within(timeout))
    }

    /// The async handle, for the calls that never wait: `add_topics`, `remove_topics` and the like.
    pub fn handle(&self) -> &crate::Subscription {
        &self.0
    }
}

impl Iterator for Subscription {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        block_on(self.0.next())
    }
}
