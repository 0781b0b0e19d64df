//! Warns early that a key is probably wrong, since the only other sign of that is silence.

use bytes::Bytes;
use waku_machine::proto::Cipher;
use waku_machine::proto::cipher::{CipherError, Opened, Sealed};

use crate::shared::trace;

/// The application's cipher, with a count of the messages that did not decrypt.
pub(crate) struct CountingCipher {
    inner: Box<dyn Cipher>,
    failures: u64,
    /// The number of failures at which to warn next. It is `None` once any message has decrypted,
    /// because several keys often share a topic, and failures are then normal.
    warn_at: Option<u64>,
}

impl CountingCipher {
    pub(crate) fn new(cipher: impl Cipher + 'static) -> Self {
        Self { inner: Box::new(cipher), failures: 0, warn_at: Some(1) }
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures
    }

    fn count_failure(&mut self) {
        self.failures += 1;
        if self.warn_at == Some(self.failures) {
            self.warn_at = self.failures.checked_mul(10);
            tracing::warn!(
                target: trace::TARGET,
                "no message has decrypted so far, and {} did not: is this the key that the senders use?",
                self.failures
            );
        }
    }
}

impl Cipher for CountingCipher {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        self.inner.seal(plaintext)
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        let result = self.inner.open(sealed);
        match result {
            Ok(_) => self.warn_at = None,
            Err(_) => self.count_failure(),
        }
        result
    }

    fn overhead(&self) -> usize {
        self.inner.overhead()
    }
}
