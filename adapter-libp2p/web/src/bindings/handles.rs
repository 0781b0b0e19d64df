//! The handles that a client gives out. Each has a `next`, and a `close` that ends its items.

use std::pin::pin;

use futures::StreamExt;
use js_sys::Promise;
use waku_adapter_libp2p as adapter;
use wasm_bindgen::prelude::*;

use super::error::Result;
use super::fields::timeout;
use super::reader::{Reader, completion};
use super::{options, values};

/// The steps of one send.
#[wasm_bindgen]
pub struct Delivery(Reader<adapter::Delivery>);

impl From<adapter::Delivery> for Delivery {
    fn from(delivery: adapter::Delivery) -> Self {
        Self(Reader::new(delivery))
    }
}

#[wasm_bindgen]
impl Delivery {
    pub fn next(&self) -> Promise {
        self.0.next(|delivery, cx| pin!(delivery.progress()).poll(cx), values::progress)
    }

    pub fn id(&self) -> Result<f64> {
        self.0.with(|delivery| delivery.id().number() as f64)
    }

    /// The message, if it is one from an earlier run.
    pub fn message(&self) -> Result<JsValue> {
        self.0.with(|delivery| delivery.message().map(values::message).into())
    }

    pub fn cancel(&self) -> Result<()> {
        self.0.with(|delivery| delivery.cancel())
    }
}

/// Live messages and gaps.
#[wasm_bindgen]
pub struct Subscription(Reader<adapter::Subscription>);

impl From<adapter::Subscription> for Subscription {
    fn from(subscription: adapter::Subscription) -> Self {
        Self(Reader::new(subscription))
    }
}

#[wasm_bindgen]
impl Subscription {
    pub fn next(&self) -> Promise {
        self.0.next(StreamExt::poll_next_unpin, values::item)
    }

    pub fn close(&self) {
        self.0.close();
    }

    pub fn id(&self) -> Result<f64> {
        self.0.with(|subscription| subscription.id().number() as f64)
    }

    #[wasm_bindgen(js_name = isLive)]
    pub fn is_live(&self) -> bool {
        self.0.with(|subscription| subscription.is_live()).unwrap_or(false)
    }

    pub fn live(&self, millis: JsValue) -> Result<Promise> {
        let timeout = timeout(millis)?;
        self.0.with(|subscription| completion(subscription.live_within(timeout)))
    }

    #[wasm_bindgen(js_name = caughtUp)]
    pub fn caught_up(&self, millis: JsValue) -> Result<Promise> {
        let timeout = timeout(millis)?;
        self.0.with(|subscription| completion(subscription.caught_up_within(timeout)))
    }

    #[wasm_bindgen(js_name = addTopics)]
    pub fn add_topics(&self, topics: JsValue) -> Result<()> {
        let topics = options::topics(topics)?;
        Ok(self.0.with(|subscription| subscription.add_topics(topics))??)
    }

    #[wasm_bindgen(js_name = removeTopics)]
    pub fn remove_topics(&self, topics: JsValue) -> Result<()> {
        let topics = options::topics(topics)?;
        self.0.with(|subscription| subscription.remove_topics(topics))
    }

    pub fn sync(&self) -> Result<()> {
        self.0.with(|subscription| subscription.sync())
    }

    pub fn acknowledge(&self) -> Result<()> {
        self.0.with(adapter::Subscription::acknowledge)
    }
}

/// Stored messages and gaps.
#[wasm_bindgen]
pub struct History(Reader<adapter::History>);

impl From<adapter::History> for History {
    fn from(history: adapter::History) -> Self {
        Self(Reader::new(history))
    }
}

#[wasm_bindgen]
impl History {
    pub fn next(&self) -> Promise {
        self.0.next(StreamExt::poll_next_unpin, values::stored_item)
    }

    pub fn close(&self) {
        self.0.close();
    }
}

/// Notifications about health and peers.
#[wasm_bindgen]
pub struct Notifications(Reader<adapter::Notifications>);

impl From<adapter::Notifications> for Notifications {
    fn from(notifications: adapter::Notifications) -> Self {
        Self(Reader::new(notifications))
    }
}

#[wasm_bindgen]
impl Notifications {
    pub fn next(&self) -> Promise {
        self.0.next(StreamExt::poll_next_unpin, values::notification)
    }

    pub fn close(&self) {
        self.0.close();
    }
}
