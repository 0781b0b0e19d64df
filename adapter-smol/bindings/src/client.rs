//! The application's handle on a client.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use waku_adapter_smol::channel::Keyring;
use waku_adapter_smol::proto::cipher::Sealed;
use waku_adapter_smol::{self as waku, Outgoing, Socks5};

use crate::channel::{Channel, ChannelOptions};
use crate::cipher::{Cipher, Randomness};
use crate::convert::{SetIf, parse, parse_each, parse_optional, system_time};
use crate::delivery::Delivery;
use crate::error::{Result, WakuError};
use crate::history::History;
use crate::item::Decoder;
use crate::notifications::Notifications;
use crate::options::{HistoryOptions, SendOptions, SubscribeOptions};
use crate::settings::{Network, Settings};
use crate::status::{Health, HealthLevel, Peer, SyncReport};
use crate::storage::Storage;
use crate::subscription::Subscription;
use crate::wakeups::Wakeups;

/// A light client. It does its networking on a thread of the library's.
///
/// It runs until `shutdown`. If instead it is freed, together with all its subscriptions, channels
/// and deliveries, it takes its queued messages to their outcomes and then shuts down.
#[derive(uniffi::Object)]
pub(crate) struct Client {
    inner: waku::Client,
    wakeups: Wakeups,
    randomness: Randomness,
}

impl Client {
    pub(crate) fn wrap(inner: waku::Client, wakeups: Wakeups, randomness: Randomness) -> Self {
        Self { inner, wakeups, randomness }
    }

    fn outgoing(
        &self,
        topic: &str,
        payload: Vec<u8>,
        cipher: Option<Arc<Cipher>>,
        options: SendOptions,
    ) -> Result<Outgoing> {
        let topic = parse("topic", topic)?;
        let sealed = match cipher {
            Some(cipher) => cipher.instantiate(&self.randomness).seal(payload.into())?,
            None => Sealed::new(payload, 0),
        };
        options.outgoing(topic, sealed)
    }

    fn delivery(&self, inner: waku::Delivery) -> Arc<Delivery> {
        Arc::new(Delivery::plain(inner, self.wakeups.clone()))
    }
}

#[uniffi::export]
impl Client {
    /// Starts a client. `peers` are multiaddrs, `enr:` records or `enrtree://` URLs. This reads
    /// `storage`, and waits for nothing else: sends and subscriptions wait for peers by themselves.
    #[uniffi::constructor(default(peers = [], storage = None, settings))]
    fn new(
        network: Network,
        peers: Vec<String>,
        storage: Option<Arc<Storage>>,
        settings: Settings,
    ) -> Result<Self> {
        let config = settings.apply(network.config(&peers)?);
        let proxy: Option<SocketAddr> = parse_optional("proxy", settings.proxy)?;
        let mut builder = waku::Client::builder(config.network().clone())
            .configure(|_| config)
            .name_servers(parse_each("name servers", &settings.name_servers)?)
            .set_if(proxy.map(Socks5::new), waku::Builder::dialer);
        if let Some(storage) = storage {
            builder = storage.open_for(builder)?;
        }
        Ok(Self::wrap(builder.spawn()?, Wakeups::ThreadPool, Randomness::System))
    }

    /// Queues a message, or refuses it at once. It never waits.
    #[uniffi::method(default(cipher = None, options))]
    fn send(
        &self,
        topic: String,
        payload: Vec<u8>,
        cipher: Option<Arc<Cipher>>,
        options: SendOptions,
    ) -> Result<Arc<Delivery>> {
        let message = self.outgoing(&topic, payload, cipher, options)?;
        Ok(self.delivery(self.inner.send_message(message)?))
    }

    /// As `send`, but waits until the message can leave soon. Its time to live starts then.
    #[uniffi::method(default(cipher = None, options))]
    async fn send_when_room(
        &self,
        topic: String,
        payload: Vec<u8>,
        cipher: Option<Arc<Cipher>>,
        options: SendOptions,
    ) -> Result<Arc<Delivery>> {
        let message = self.outgoing(&topic, payload, cipher, options)?;
        Ok(self.delivery(self.wakeups.run(self.inner.send_when_room(message)).await?))
    }

    /// The sends of an earlier run that were taken up from storage. They go out whether or not this
    /// is called, and only the first call returns them.
    fn resumed(&self) -> Vec<Arc<Delivery>> {
        self.inner.resumed().into_iter().map(|inner| self.delivery(inner)).collect()
    }

    /// Subscribes to content topics. With a cipher, messages that do not decrypt are skipped.
    #[uniffi::method(default(cipher = None, options))]
    fn subscribe(
        &self,
        topics: Vec<String>,
        cipher: Option<Arc<Cipher>>,
        options: SubscribeOptions,
    ) -> Result<Subscription> {
        let inner = self.inner.subscribe(options.interest(&topics)?)?;
        Ok(Subscription::new(inner, Decoder::new(cipher), self.wakeups.clone()))
    }

    /// Reads stored messages. With a cipher, those that do not decrypt are skipped.
    #[uniffi::method(default(cipher = None, options))]
    fn history(
        &self,
        topics: Vec<String>,
        cipher: Option<Arc<Cipher>>,
        options: HistoryOptions,
    ) -> Result<History> {
        let inner = self.inner.history(options.query(&topics)?)?;
        Ok(History::new(inner, Decoder::new(cipher), self.wakeups.clone()))
    }

    /// Joins the channel called `name` on a content topic. `cipher` seals its messages. If the key
    /// has changed before, `earlier_ciphers` open the older ones, and are given oldest first.
    #[uniffi::method(default(cipher = None, earlier_ciphers = [], options))]
    fn join(
        &self,
        topic: String,
        name: String,
        cipher: Option<Arc<Cipher>>,
        earlier_ciphers: Vec<Arc<Cipher>>,
        options: ChannelOptions,
    ) -> Result<Channel> {
        let instantiate = |cipher: &Arc<Cipher>| cipher.instantiate(&self.randomness);
        let current = cipher.as_ref().map_or_else(|| Box::new(waku::Plain) as _, instantiate);
        let mut ciphers = earlier_ciphers.iter().map(instantiate).chain([current]);
        let oldest = ciphers.next().expect("there is a current cipher");
        let keyring = ciphers.fold(Keyring::new(oldest), Keyring::then);
        let inner = self.inner.join(options.config(&topic, &name)?, keyring)?;
        Ok(Channel::new(inner, self.wakeups.clone(), self.randomness.clone()))
    }

    /// Notifications about health, peers and subscriptions. Each call gives a stream of its own.
    fn notifications(&self) -> Notifications {
        Notifications::new(self.inner.notifications(), self.wakeups.clone())
    }

    /// The pubsub topic of the shard that carries a content topic.
    fn route(&self, topic: String) -> Result<String> {
        let routed = self.inner.network().route(&parse("topic", &topic)?);
        Ok(routed.map_err(|cause| WakuError::invalid("topic", cause))?.as_str().into())
    }

    /// How well a shard can be used. `route` gives the shard of a content topic.
    fn health(&self, pubsub_topic: String) -> Result<Health> {
        Ok(self.inner.health(&parse("pubsub topic", &pubsub_topic)?).into())
    }

    /// Waits until a shard is at least at `level`. The client looks for its peers meanwhile.
    #[uniffi::method(default(timeout = None))]
    async fn wait_for_health(
        &self,
        pubsub_topic: String,
        level: HealthLevel,
        timeout: Option<Duration>,
    ) -> Result<Health> {
        let topic = parse("pubsub topic", &pubsub_topic)?;
        let timeout = timeout.unwrap_or(Duration::MAX);
        let waiting = self.inner.wait_for_health(&topic, level.into(), timeout);
        Ok(self.wakeups.run(waiting).await?.into())
    }

    /// Every known peer, as it is now.
    fn peers(&self) -> Vec<Peer> {
        self.inner.peers().into_iter().map(Peer::from).collect()
    }

    /// Adds a peer by its multiaddr, which ends in `/p2p/ID`.
    fn add_peer(&self, address: String) -> Result<()> {
        Ok(self.inner.add_peer(parse("address", &address)?)?)
    }

    /// Disconnects and forgets a peer. Discovery does not bring it back.
    fn remove_peer(&self, id: String) -> Result<()> {
        self.inner.remove_peer(parse("peer id", &id)?);
        Ok(())
    }

    /// Reads the clock that the client timestamps its messages by.
    fn now(&self) -> SystemTime {
        system_time(self.inner.now())
    }

    /// Closes every connection and stops all upkeep, as for an application in the background. Sends
    /// are still queued, and their time to live goes on running.
    fn pause(&self) {
        self.inner.pause();
    }

    /// Ends a pause: dials at once, sends what has waited, and recovers what was missed.
    fn resume(&self) {
        self.inner.resume();
    }

    /// Says that the device has moved to another network. The client redials at once, instead of
    /// when its connections have missed their pings.
    fn network_changed(&self) {
        self.inner.network_changed();
    }

    /// While this is on, live delivery, confirmation and history go on, but missed messages are not
    /// fetched. They are when it is turned off.
    fn set_metered(&self, on: bool) {
        self.inner.set_metered(on);
    }

    /// While this is on, the client keeps no spare connections, and does all its upkeep in one burst
    /// every four minutes. Messages still leave and arrive at once, but a connection that breaks in
    /// silence is noticed only in the next burst.
    fn set_low_power(&self, on: bool) {
        self.inner.set_low_power(on);
    }

    /// Connects, sends what is queued, fetches what was missed, closes every connection and saves,
    /// all within `limit`. The client is then paused. Subscribe and join first: the items wait in
    /// their handles. The sync goes on if the wait is cancelled, and `pause` ends it early.
    async fn short_sync(&self, limit: Duration) -> Result<SyncReport> {
        Ok(self.wakeups.run(self.inner.short_sync(limit)).await?.into())
    }

    /// Gives queued messages up to `grace` to reach their outcomes, and waits until storage is
    /// written and released. The shutdown goes on if the wait is cancelled.
    async fn shutdown(&self, grace: Duration) -> Result<()> {
        Ok(self.wakeups.run(self.inner.shutdown(grace)).await?)
    }

    /// Waits until the client has ended. Fails if that was because its storage failed.
    async fn closed(&self) -> Result<()> {
        Ok(self.wakeups.run(self.inner.closed()).await?)
    }
}
