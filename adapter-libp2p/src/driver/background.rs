//! Carries out the commands that need no connection: DNS lookups, and requests for proofs.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use waku_machine::proto::{PubsubTopic, WakuMessage};
use waku_machine::{Command, ErrandId, Event};

use crate::dns;
use crate::runtime::Runtime;

pub(crate) type Prover =
    Box<dyn FnMut(PubsubTopic, WakuMessage) -> BoxFuture<'static, Option<Bytes>> + Send>;

pub(crate) type Resolver =
    Box<dyn FnMut(String) -> BoxFuture<'static, io::Result<Vec<String>>> + Send>;

#[derive(Default)]
pub(crate) struct BackgroundRequests {
    pub(crate) name_servers: Vec<SocketAddr>,
    pub(crate) prover: Option<Prover>,
    pub(crate) resolver: Option<Resolver>,
    running: BTreeMap<ErrandId, BoxFuture<'static, Event>>,
}

impl BackgroundRequests {
    /// Gives back any command that is not about an errand. [`Self::poll`] must follow.
    pub(crate) fn take(&mut self, runtime: &Arc<dyn Runtime>, command: Command) -> Option<Command> {
        match command {
            Command::Resolve { errand, name } => {
                tracing::debug!(%name, "resolving");
                let lookup = match &mut self.resolver {
                    Some(resolve) => resolve(name),
                    None => {
                        dns::resolve_txt(runtime.clone(), self.name_servers.clone(), name).boxed()
                    }
                };
                let event = lookup.map(move |texts| Event::Resolved {
                    errand,
                    texts: texts.map_err(|error| error.to_string()),
                });
                self.running.insert(errand, event.boxed());
            }
            Command::Prove { errand, topic, message } => {
                let proof = match &mut self.prover {
                    Some(prove) => prove(topic, *message),
                    None => future::ready(None).boxed(),
                };
                self.running.insert(
                    errand,
                    proof.map(move |proof| Event::Proved { errand, proof }).boxed(),
                );
            }
            Command::Abandon { errand } => drop(self.running.remove(&errand)),
            other => return Some(other),
        }
        None
    }

    /// The machine keeps them few, so all are polled.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        self.running.retain(|_, errand| {
            let Poll::Ready(event) = errand.poll_unpin(cx) else { return true };
            events.push(event);
            false
        });
    }
}
