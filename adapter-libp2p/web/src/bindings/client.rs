//! The client's own calls.

use js_sys::{Array, Promise};
use waku_adapter_libp2p::{Builder, PeerAddress, PubsubTopic, WaitError};
use wasm_bindgen::prelude::*;

use super::error::{Result, invalid};
use super::fields::{Field, timeout};
use super::handles::{Delivery, History, Notifications, Subscription};
use super::hooks::{self, Hooks};
use super::object::{Object, array};
use super::reader::{completion, promise};
use super::{options, values};
use crate::Web;

/// A running client.
#[wasm_bindgen]
pub struct Client(pub(super) crate::Client);

/// Sending and receiving.
#[wasm_bindgen]
impl Client {
    #[wasm_bindgen(constructor)]
    pub fn new(options: JsValue, hooks: &Hooks) -> Result<Self> {
        let config = options::config(options)?;
        let builder = Builder::new(Web, config.network().clone()).configure(|_| config);
        Ok(Self(hooks::install(builder, hooks)?.spawn()?))
    }

    pub fn send(&self, topic: JsValue, payload: JsValue, options: JsValue) -> Result<Delivery> {
        Ok(self.0.send_message(options::outgoing(topic, payload, options)?)?.into())
    }

    #[wasm_bindgen(js_name = sendWhenRoom)]
    pub fn send_when_room(
        &self,
        topic: JsValue,
        payload: JsValue,
        options: JsValue,
    ) -> Result<Promise> {
        let message = options::outgoing(topic, payload, options)?;
        let client = self.0.clone();
        Ok(promise(async move { client.send_when_room(message).await.map(Delivery::from) }))
    }

    pub fn resumed(&self) -> Vec<Delivery> {
        self.0.resumed().into_iter().map(Delivery::from).collect()
    }

    pub fn subscribe(&self, topics: JsValue, options: JsValue) -> Result<Subscription> {
        Ok(self.0.subscribe(options::interest(topics, options)?)?.into())
    }

    pub fn history(&self, topics: JsValue, options: JsValue) -> Result<History> {
        Ok(self.0.history(options::query(topics, options)?)?.into())
    }

    pub fn shutdown(&self, grace: JsValue) -> Result<Promise> {
        let grace = Field::new("grace", grace).duration()?;
        let client = self.0.clone();
        Ok(completion(async move { client.shutdown(grace).await }))
    }

    pub fn closed(&self) -> Promise {
        let client = self.0.clone();
        completion(async move { client.closed().await })
    }
}

/// Looking at the client.
#[wasm_bindgen]
impl Client {
    pub fn notifications(&self) -> Notifications {
        self.0.notifications().into()
    }

    pub fn route(&self, topic: JsValue) -> Result<String> {
        let shard = self.0.network().route(&Field::new("topic", topic).parse()?);
        Ok(shard.map_err(invalid)?.to_string())
    }

    pub fn health(&self, topic: JsValue) -> Result<JsValue> {
        let topic: PubsubTopic = Field::new("pubsubTopic", topic).parse()?;
        Ok(values::health(&self.0.health(&topic)).with("pubsubTopic", topic.as_str()).into())
    }

    #[wasm_bindgen(js_name = waitForHealth)]
    pub fn wait_for_health(
        &self,
        topic: JsValue,
        level: JsValue,
        millis: JsValue,
    ) -> Result<Promise> {
        let topic: PubsubTopic = Field::new("pubsubTopic", topic).parse()?;
        let level = Field::new("level", level).choice(&values::HEALTH_LEVELS)?;
        let timeout = timeout(millis)?;
        let client = self.0.clone();
        Ok(promise(async move {
            let health = client.wait_for_health(&topic, level, timeout).await?;
            Ok::<_, WaitError>(values::health(&health).with("pubsubTopic", topic.as_str()))
        }))
    }

    pub fn peers(&self) -> Array {
        array(self.0.peers().iter().map(values::peer))
    }

    pub fn stats(&self) -> JsValue {
        let add = |stats: Object, (name, value)| stats.with(name, value as f64);
        self.0.stats().fields().fold(Object::default(), add).into()
    }
}

/// Steering its use of the network.
#[wasm_bindgen]
impl Client {
    /// Returns the id of the peer.
    #[wasm_bindgen(js_name = addPeer)]
    pub fn add_peer(&self, address: JsValue) -> Result<String> {
        let address: PeerAddress = Field::new("address", address).parse()?;
        let peer = address.peer();
        self.0.add_peer(address)?;
        Ok(peer.to_string())
    }

    #[wasm_bindgen(js_name = removePeer)]
    pub fn remove_peer(&self, peer: JsValue) -> Result<()> {
        self.0.remove_peer(Field::new("peer", peer).parse()?);
        Ok(())
    }

    #[wasm_bindgen(js_name = networkChanged)]
    pub fn network_changed(&self) {
        self.0.network_changed();
    }

    pub fn reconnect(&self) {
        self.0.reconnect();
    }

    pub fn pause(&self) {
        self.0.pause();
    }

    pub fn resume(&self) {
        self.0.resume();
    }

    #[wasm_bindgen(js_name = setMetered)]
    pub fn set_metered(&self, on: bool) {
        self.0.set_metered(on);
    }
}
