//! Warns early that a key is probably wrong, since the only other sign of that is silence.

use bytes::Bytes;
use waku_machine::proto::Cipher;
use waku_machine::proto::cipher::{CipherError, Opened, Sealed};

use crate::shared::trace;

/// Counts the messages that did not decrypt.
pub(crate) struct KeyWarning {
    failures: u64,
    /// The number of failures at which to warn next. It is `None` once any message has decrypted,
    /// because several keys often share a topic, and failures are then normal.
    warn_at: Option<u64>,
}

impl KeyWarning {
    pub(crate) fn new() -> Self {
        Self { failures: 0, warn_at: Some(1) }
    }

    /// Takes whether one more message has decrypted.
    pub(crate) fn note(&mut self, has_opened: bool) {
        if has_opened {
            self.warn_at = None;
            return;
        }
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

/// The application's cipher, with a count of the messages that did not decrypt.
pub(crate) struct CountingCipher {
    inner: Box<dyn Cipher>,
    warning: KeyWarning,
}

impl CountingCipher {
    pub(crate) fn new(cipher: impl Cipher + 'static) -> Self {
        Self { inner: Box::new(cipher), warning: KeyWarning::new() }
    }

    pub(crate) fn failures(&self) -> u64 {
        self.warning.failures
    }
}

impl Cipher for CountingCipher {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        self.inner.seal(plaintext)
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        let result = self.inner.open(sealed);
        self.warning.note(result.is_ok());
        result
    }

    fn overhead(&self) -> usize {
        self.inner.overhead()
    }
}
