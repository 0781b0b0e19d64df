//! Randomness that is the operating system's on a real client, and the seed's in the simulator.

use std::sync::Arc;
use std::{fmt, io};

use waku_machine::proto::encryption::rand_core::{TryCryptoRng, TryRng};

use super::Client;
use crate::environment::Environment;

/// Randomness for ciphers and keys, which only [`Client::rng`] gives.
///
/// From a real client it is the operating system's. From a simulated client it follows the world's
/// seed, and fails unless that client's application is running at that moment. So predictable
/// bytes cannot reach a real client by mistake.
#[derive(Clone)]
pub struct ClientRng(Arc<dyn Environment>);

impl<R> Client<R> {
    /// Randomness for this client's ciphers, as in `Symmetric::new(key, client.rng())`.
    pub fn rng(&self) -> ClientRng {
        ClientRng(self.shared.environment.clone())
    }
}

impl TryRng for ClientRng {
    type Error = io::Error;

    fn try_next_u32(&mut self) -> io::Result<u32> {
        self.try_next_u64().map(|number| number as u32)
    }

    fn try_next_u64(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.try_fill_bytes(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.0.fill_random(bytes)
    }
}

impl TryCryptoRng for ClientRng {}

impl fmt::Debug for ClientRng {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientRng").finish_non_exhaustive()
    }
}
