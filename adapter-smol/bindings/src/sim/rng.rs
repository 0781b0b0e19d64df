//! Nonces that follow a simulation's seed.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use waku_adapter_smol::proto::encryption::rand_core::{TryCryptoRng, TryRng};

use crate::watched::lock;

/// Predictable randomness, which only simulated clients are given. Random nonces would change the
/// hashes of messages, and with them the run.
///
/// The adapter's `Client::rng` cannot serve, because the application encrypts outside the world.
#[derive(Clone)]
pub(crate) struct SeededRng(Arc<Mutex<fastrand::Rng>>);

impl SeededRng {
    pub(super) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }
}

impl TryRng for SeededRng {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(lock(&self.0).u32(..))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(lock(&self.0).u64(..))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        lock(&self.0).fill(bytes);
        Ok(())
    }
}

impl TryCryptoRng for SeededRng {}
