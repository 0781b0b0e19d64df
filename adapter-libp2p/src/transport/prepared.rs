//! Gives a swarm connections that were dialled outside it, each under a key of its own.
//!
//! A transport learns nothing of a dial but its address, and cannot be told to give one up. So the
//! dial is made beforehand, and the swarm is handed a number for it in the form of an address.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::{self, AbortHandle, BoxFuture, Pending};
use libp2p_core::multiaddr::Protocol;
use libp2p_core::muxing::StreamMuxerBox;
use libp2p_core::transport::{DialOpts, ListenerId, TransportError, TransportEvent};
use libp2p_core::{Multiaddr, Transport};
use libp2p_identity::PeerId;

use super::{Yamux, muxer};

type Connection = io::Result<(PeerId, StreamMuxerBox)>;

/// Clones share their dials.
#[derive(Clone, Default)]
pub(crate) struct PreparedTransport(Arc<Mutex<Dials>>);

#[derive(Default)]
struct Dials {
    /// The dials that the swarm has not asked for yet, by their numbers.
    waiting: HashMap<u64, BoxFuture<'static, Connection>>,
    /// How many dials have been prepared. Their numbers are made from this.
    count: u64,
}

/// The handle on one dial. Dropping it gives the dial up, if that is still under way.
pub(crate) struct PreparedDial {
    /// The address that the swarm must be told to dial.
    pub(crate) address: Multiaddr,
    number: u64,
    abort: AbortHandle,
    dials: PreparedTransport,
}

impl PreparedTransport {
    pub(crate) fn insert(
        &self,
        dial: impl Future<Output = io::Result<(PeerId, Yamux)>> + Send + 'static,
    ) -> PreparedDial {
        let (dial, abort) = future::abortable(dial);
        let dial = dial.map(|result| {
            let (peer, muxer) = result.map_err(io::Error::other)??;
            Ok((peer, muxer::for_swarm(muxer)))
        });
        let mut dials = self.lock();
        dials.count += 1;
        let number = dials.count;
        dials.waiting.insert(number, dial.boxed());
        PreparedDial {
            address: Protocol::Memory(number).into(),
            number,
            abort,
            dials: self.clone(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Dials> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for PreparedDial {
    fn drop(&mut self) {
        self.abort.abort();
        self.dials.lock().waiting.remove(&self.number);
    }
}

impl Transport for PreparedTransport {
    type Output = (PeerId, StreamMuxerBox);
    type Error = io::Error;
    type ListenerUpgrade = Pending<Connection>;
    type Dial = BoxFuture<'static, Connection>;

    /// Any other dial, such as one of gossipsub's own, fails: the machine has not asked for it.
    fn dial(
        &mut self,
        to: Multiaddr,
        _: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let dial = match to.iter().next() {
            Some(Protocol::Memory(number)) => self.lock().waiting.remove(&number),
            _ => None,
        };
        dial.ok_or_else(|| TransportError::Other(io::Error::other("no such dial was prepared")))
    }

    fn listen_on(&mut self, _: ListenerId, at: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(at))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn poll(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Poll::Pending
    }
}
