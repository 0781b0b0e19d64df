//! A content topic together with its cipher.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use waku_machine::proto::cipher::{CipherError, Opened, Sealed};
use waku_machine::proto::{Cipher, ContentTopic};
use waku_machine::{Interest, Outgoing, Query, QueryError, SendError, SubscribeError};

use super::{Client, Decrypting, Delivery, History, Subscription};

/// A content topic whose messages all go through one cipher. [`Client::topic`] makes it.
///
/// Its clones and streams share the cipher, and use it one at a time in the task that calls them.
/// The cipher may call the client, but not this topic.
#[derive(Clone)]
pub struct Topic {
    client: Client<()>,
    content_topic: ContentTopic,
    cipher: SharedCipher,
}

/// Why a [`Topic`] did not queue a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopicSendError {
    /// The cipher did not encrypt it.
    #[error(transparent)]
    Cipher(#[from] CipherError),
    /// The client refused it.
    #[error(transparent)]
    Send(#[from] SendError),
}

impl Topic {
    pub(super) fn new(
        client: Client<()>,
        content_topic: ContentTopic,
        cipher: impl Cipher + 'static,
    ) -> Self {
        Self { client, content_topic, cipher: SharedCipher(Arc::new(Mutex::new(cipher))) }
    }

    /// The content topic of its messages.
    pub fn content_topic(&self) -> &ContentTopic {
        &self.content_topic
    }

    /// Encrypts a message without sending it. Give it further settings, and then pass it to
    /// [`Client::send_message`] or to a [`Requester`](super::Requester).
    pub fn seal(&self, plaintext: impl Into<Bytes>) -> Result<Outgoing, CipherError> {
        let plaintext = plaintext.into();
        let sealed = self.cipher.lock().seal(plaintext)?;
        Ok(Outgoing::new(self.content_topic.clone(), sealed.payload).version(sealed.version))
    }

    /// Encrypts a message, and queues it as [`Client::send`] does.
    pub fn send(&self, plaintext: impl Into<Bytes>) -> Result<Delivery, TopicSendError> {
        Ok(self.client.send_message(self.seal(plaintext)?)?)
    }

    /// Encrypts a message, and queues it as [`Client::send_when_room`] does.
    pub async fn send_when_room(
        &self,
        plaintext: impl Into<Bytes>,
    ) -> Result<Delivery, TopicSendError> {
        let message = self.seal(plaintext)?;
        Ok(self.client.send_when_room(message).await?)
    }

    /// Subscribes to the topic, and decrypts its messages.
    pub fn subscribe(&self) -> Result<Decrypting<Subscription>, SubscribeError> {
        self.subscribe_with(|interest| interest)
    }

    /// As [`Self::subscribe`], with settings such as `|interest| interest.since(time)`.
    pub fn subscribe_with(
        &self,
        configure: impl FnOnce(Interest) -> Interest,
    ) -> Result<Decrypting<Subscription>, SubscribeError> {
        let interest = configure(Interest::new([self.content_topic.clone()]));
        Ok(Decrypting::new(self.client.subscribe(interest)?, self.cipher.clone()))
    }

    /// Reads the topic's stored messages, and decrypts them.
    pub fn history(&self) -> Result<Decrypting<History>, QueryError> {
        self.history_with(|query| query)
    }

    /// As [`Self::history`], with settings such as `|query| query.since(time)`.
    pub fn history_with(
        &self,
        configure: impl FnOnce(Query) -> Query,
    ) -> Result<Decrypting<History>, QueryError> {
        let query = configure(Query::new([self.content_topic.clone()]));
        Ok(Decrypting::new(self.client.history(query)?, self.cipher.clone()))
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.content_topic).finish()
    }
}

/// One cipher with many owners. Its lock is not the client's.
#[derive(Clone)]
struct SharedCipher(Arc<Mutex<dyn Cipher>>);

impl SharedCipher {
    fn lock(&self) -> MutexGuard<'_, dyn Cipher + 'static> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cipher for SharedCipher {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        self.lock().seal(plaintext)
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        self.lock().open(sealed)
    }

    fn overhead(&self) -> usize {
        self.lock().overhead()
    }
}
