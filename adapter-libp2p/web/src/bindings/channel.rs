//! Channels, and the sends in them.

mod values;

use std::pin::pin;

use futures::StreamExt;
use js_sys::{Array, Promise};
use waku_adapter_libp2p::channel::{self as adapter, Config, JoinError, Keyring, SendError};
use waku_adapter_libp2p::{Plain, PubsubTopic, WaitError};
use wasm_bindgen::prelude::*;

use super::cipher::{ImportedCipher, JsCipher};
use super::client::Client;
use super::error::{Result, WakuError, error};
use super::fields::{Field, timeout};
use super::object::array;
use super::reader::{Reader, completion, promise};

/// The items of one channel.
#[wasm_bindgen]
pub struct Channel(Reader<adapter::Channel>);

#[wasm_bindgen]
impl Channel {
    /// `ciphers` has the oldest first, and is empty for a channel without encryption.
    #[wasm_bindgen(constructor)]
    pub fn join(client: &Client, options: JsValue, ciphers: Vec<JsCipher>) -> Result<Self> {
        let mut ciphers = ciphers.into_iter().map(ImportedCipher::new);
        let mut keyring = match ciphers.next() {
            Some(oldest) => Keyring::new(oldest?),
            None => Keyring::new(Plain),
        };
        for cipher in ciphers {
            keyring = keyring.then(cipher?);
        }
        Ok(Self(Reader::new(client.0.join(config(options)?, keyring)?)))
    }

    pub fn next(&self) -> Promise {
        self.0.next(StreamExt::poll_next_unpin, values::item)
    }

    pub fn send(&self, content: JsValue) -> Result<ChannelDelivery> {
        let content = Field::new("content", content).bytes()?;
        Ok(self.sender()?.send(content)?.into())
    }

    #[wasm_bindgen(js_name = sendWhenRoom)]
    pub fn send_when_room(&self, content: JsValue) -> Result<Promise> {
        let content = Field::new("content", content).bytes()?;
        let sender = self.sender()?;
        Ok(promise(async move { sender.send_when_room(content).await.map(ChannelDelivery::from) }))
    }

    #[wasm_bindgen(js_name = sendEphemeral)]
    pub fn send_ephemeral(&self, content: JsValue) -> Result<()> {
        Ok(self.sender()?.send_ephemeral(Field::new("content", content).bytes()?)?)
    }

    pub fn resumed(&self) -> Result<Vec<ChannelDelivery>> {
        Ok(self.sender()?.resumed().into_iter().map(ChannelDelivery::from).collect())
    }

    #[wasm_bindgen(js_name = changeCipher)]
    pub fn change_cipher(&self, cipher: JsCipher) -> Result<()> {
        Ok(self.sender()?.change_cipher(ImportedCipher::new(cipher)?)?)
    }

    pub fn participant(&self) -> Result<String> {
        self.0.with(|channel| channel.participant().to_string())
    }

    #[wasm_bindgen(js_name = maxContentLength)]
    pub fn max_content_len(&self) -> Result<usize> {
        self.0.with(|channel| channel.max_content_len())
    }

    pub fn log(&self) -> Result<Array> {
        self.0.with(|channel| array(channel.log_entries().iter().map(values::log_entry)))
    }

    pub fn live(&self, millis: JsValue) -> Result<Promise> {
        let timeout = timeout(millis)?;
        self.0.with(|channel| completion(channel.live_within(timeout)))
    }

    #[wasm_bindgen(js_name = caughtUp)]
    pub fn caught_up(&self, millis: JsValue) -> Result<Promise> {
        let timeout = timeout(millis)?;
        self.0.with(|channel| completion(channel.caught_up_within(timeout)))
    }

    pub fn acknowledge(&self) -> Result<()> {
        self.0.with(adapter::Channel::acknowledge)
    }

    pub fn leave(&self) -> Promise {
        let channel = self.0.close();
        completion(async {
            if let Some(channel) = channel {
                channel.leave().await;
            }
            Ok::<_, WaitError>(())
        })
    }

    pub fn forget(&self) -> Result<Promise> {
        let channel = self.0.close();
        let channel =
            channel.ok_or_else(|| error("closed", "join the channel again to forget it"))?;
        Ok(completion(channel.forget()))
    }

    fn sender(&self) -> Result<adapter::Sender> {
        self.0.with(|channel| channel.sender().clone())
    }
}

/// The steps of one send in a channel.
#[wasm_bindgen]
pub struct ChannelDelivery(Reader<adapter::Delivery>);

impl From<adapter::Delivery> for ChannelDelivery {
    fn from(delivery: adapter::Delivery) -> Self {
        Self(Reader::new(delivery))
    }
}

#[wasm_bindgen]
impl ChannelDelivery {
    pub fn next(&self) -> Promise {
        self.0.next(|delivery, cx| pin!(delivery.progress()).poll(cx), values::progress)
    }

    pub fn id(&self) -> Result<String> {
        self.0.with(|delivery| delivery.id().to_string())
    }

    pub fn cancel(&self) -> Result<()> {
        self.0.with(|delivery| delivery.cancel())
    }
}

fn config(options: JsValue) -> Result<Config> {
    let mut fields = Field::new("options", options).fields()?;
    let mut config =
        Config::new(fields.require("topic")?.parse()?, fields.require("name")?.parse()?);
    for (name, field) in fields.iter() {
        config = match name {
            "pubsubTopic" => config.pubsub_topic(field.parse::<PubsubTopic>()?),
            "participant" => config.participant(field.parse()?),
            "lookBack" => config.look_back(field.duration()?),
            "since" => config.since(field.timestamp()?),
            "maxContentLength" => config.max_content_len(field.number()?),
            "reportAcknowledgements" => config.report_acknowledgements(field.flag()?),
            "reportArriving" => config.report_arriving(field.flag()?),
            "listenOnly" => config.listen_only(field.flag()?),
            "timeToLive" => config.time_to_live(field.duration()?),
            "giveUp" => config.give_up(field.duration()?),
            _ => return Err(field.is_unknown()),
        };
    }
    Ok(config)
}

impl From<JoinError> for WakuError {
    fn from(cause: JoinError) -> Self {
        let code = match cause {
            JoinError::Restore(_) => "storage",
            JoinError::InUse => "in-use",
            JoinError::System(_) => "unavailable",
            _ => "invalid",
        };
        error(code, cause)
    }
}

impl From<SendError> for WakuError {
    fn from(cause: SendError) -> Self {
        let code = match cause {
            SendError::TooLarge { .. } => "too-large",
            SendError::Full => "full",
            SendError::Closed => "closed",
            _ => "invalid",
        };
        error(code, cause)
    }
}
