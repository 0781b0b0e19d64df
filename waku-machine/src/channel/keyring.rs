//! A channel's ciphers, and what the channel itself is told of them.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use waku_proto::Cipher;
use waku_proto::cipher::{CipherError, KeyId, Opened, Sealed};

/// The cipher that seals a channel's new messages, and the earlier ones that still open what they
/// sealed. Any [`Cipher`] converts into a keyring of one.
#[must_use]
pub struct Keyring {
    /// The oldest comes first, and the last is the current one.
    ciphers: Vec<Box<dyn Cipher>>,
}

impl Keyring {
    /// A keyring that has only `cipher`.
    pub fn new(cipher: impl Cipher + 'static) -> Self {
        Self { ciphers: alloc::vec![Box::new(cipher)] }
    }

    /// Makes `cipher` the current one, and keeps the others for what they have sealed.
    pub fn then(mut self, cipher: impl Cipher + 'static) -> Self {
        self.push(Box::new(cipher));
        self
    }

    /// As [`Self::then`], for a keyring that is in use. Its channel must be told too, by
    /// [`Endpoint::change_cipher`](crate::endpoint::Endpoint::change_cipher).
    pub fn push(&mut self, cipher: Box<dyn Cipher>) {
        self.ciphers.push(cipher);
    }

    /// What [`Endpoint::join`](crate::endpoint::Endpoint::join) needs to know.
    pub fn info(&self) -> KeyringInfo {
        KeyringInfo { ciphers: self.ciphers.iter().map(|cipher| CipherInfo::of(cipher)).collect() }
    }

    pub(super) fn seal(
        &mut self,
        index: CipherIndex,
        plaintext: waku_proto::Bytes,
    ) -> Result<Sealed, CipherError> {
        self.ciphers.get_mut(index.0).ok_or(CipherError::NoKey("such key"))?.seal(plaintext)
    }

    /// Tries each cipher, from the newest to the oldest.
    pub(super) fn open(&mut self, sealed: &Sealed) -> Option<(CipherIndex, Opened)> {
        let mut newest_first = self.ciphers.iter_mut().enumerate().rev();
        newest_first
            .find_map(|(index, cipher)| Some((CipherIndex(index), cipher.open(sealed).ok()?)))
    }
}

impl<C: Cipher + 'static> From<C> for Keyring {
    fn from(cipher: C) -> Self {
        Self::new(cipher)
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring").field("ciphers", &self.ciphers.len()).finish()
    }
}

/// The place of a cipher in its keyring. It means nothing after a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CipherIndex(usize);

/// What a channel knows of a cipher, which it never calls itself.
#[derive(Clone, Copy, Debug)]
pub struct CipherInfo {
    id: Option<KeyId>,
    pub(super) overhead: usize,
}

impl CipherInfo {
    /// Asks `cipher` for the id of its key and for its overhead.
    pub fn of(cipher: &dyn Cipher) -> Self {
        Self { id: cipher.key_id(), overhead: cipher.overhead() }
    }
}

/// A [`CipherInfo`] for each cipher of a [`Keyring`].
#[derive(Clone, Debug)]
pub struct KeyringInfo {
    /// It is never empty.
    ciphers: Vec<CipherInfo>,
}

impl KeyringInfo {
    pub(super) fn push(&mut self, cipher: CipherInfo) {
        self.ciphers.push(cipher);
    }

    pub(super) fn current(&self) -> CipherIndex {
        CipherIndex(self.ciphers.len() - 1)
    }

    pub(super) fn current_info(&self) -> CipherInfo {
        self.ciphers[self.current().0]
    }

    pub(super) fn key_of(&self, index: CipherIndex) -> Option<KeyId> {
        self.ciphers.get(index.0)?.id
    }

    pub(super) fn find(&self, key: KeyId) -> Option<CipherIndex> {
        self.ciphers.iter().rposition(|cipher| cipher.id == Some(key)).map(CipherIndex)
    }

    /// A number that changes with the keys. There is none if some cipher does not name its key.
    pub(super) fn fingerprint(&self) -> Option<u64> {
        let add = |sum: u64, it: &CipherInfo| Some(sum.rotate_left(7) ^ it.id?.to_bits());
        self.ciphers.iter().try_fold(0, add)
    }

    /// Whether it is certain that no cipher has `key`. One that does not name its key may.
    pub(super) fn lacks(&self, key: KeyId) -> bool {
        self.ciphers.iter().all(|cipher| cipher.id.is_some_and(|id| id != key))
    }
}
