//! What a driver needs to carry out commands, whichever way it makes its connections.

use crate::clock::Timer;
use crate::errands::Errands;
use crate::keys::Keys;
use crate::transport::Tls;

pub(crate) struct Wiring {
    pub(crate) keys: Keys,
    pub(crate) tls: Tls,
    pub(crate) errands: Errands,
    pub(crate) timer: Timer,
}
