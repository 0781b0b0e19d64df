//! Carries out the commands that need no connection: DNS lookups, and requests for proofs.

use std::collections::BTreeMap;
use std::io;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use waku_machine::proto::{PubsubTopic, WakuMessage};
use waku_machine::rln::ProofRequest;
use waku_machine::{Command, ErrandId, Event};

/// Makes the RLN proof for a message.
pub(crate) enum Prover {
    /// It chooses the message id itself.
    Plain(PlainProver),
    /// It is told the message id.
    WithId(ProverWithId),
}

type PlainProver =
    Box<dyn FnMut(PubsubTopic, WakuMessage) -> BoxFuture<'static, Option<Bytes>> + Send>;
type ProverWithId =
    Box<dyn FnMut(ProofRequest) -> BoxFuture<'static, Result<Bytes, String>> + Send>;

/// Why a client whose settings have an allowance gets no proof.
const NO_PROVER: &str = "the client has an RLN allowance, but `Builder::member` has set no prover";

/// Looks up the TXT records of a name.
pub(crate) type Resolver =
    Box<dyn FnMut(String) -> BoxFuture<'static, io::Result<Vec<String>>> + Send>;

/// The lookups and proofs that are under way, and the application's functions that make them.
pub(crate) struct BackgroundRequests {
    resolver: Resolver,
    prover: Option<Prover>,
    running: BTreeMap<ErrandId, BoxFuture<'static, Event>>,
}

impl BackgroundRequests {
    pub(crate) fn new(resolver: Resolver, prover: Option<Prover>) -> Self {
        Self { resolver, prover, running: BTreeMap::new() }
    }

    /// Starts or ends a request, and gives back any other command. [`Self::poll`] must follow.
    pub(super) fn intercept(&mut self, command: Command) -> Option<Command> {
        match command {
            Command::Resolve { errand, name } => {
                tracing::debug!(%name, "resolving");
                let event = (self.resolver)(name).map(move |texts| Event::Resolved {
                    errand,
                    texts: texts.map_err(|error| error.to_string()),
                });
                self.running.insert(errand, event.boxed());
            }
            Command::Prove { errand, topic, message } => {
                let proof = match &mut self.prover {
                    Some(Prover::Plain(prove)) => prove(topic, *message),
                    _ => future::ready(None).boxed(),
                };
                let event = proof.map(move |proof| Event::Proved { errand, proof });
                self.running.insert(errand, event.boxed());
            }
            Command::ProveWithId { errand, request } => {
                let proof = match &mut self.prover {
                    Some(Prover::WithId(prove)) => prove(*request),
                    _ => future::ready(Err(NO_PROVER.into())).boxed(),
                };
                let event = proof.map(move |proof| match proof {
                    Ok(proof) => Event::Proved { errand, proof: Some(proof) },
                    Err(reason) => Event::ProofFailed { errand, reason },
                });
                self.running.insert(errand, event.boxed());
            }
            Command::Abandon { errand } => {
                self.running.remove(&errand);
            }
            other => return Some(other),
        }
        None
    }

    /// The machine makes only a few requests at a time, so all are polled.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        self.running.retain(|_, request| {
            let Poll::Ready(event) = request.poll_unpin(cx) else { return true };
            events.push(event);
            false
        });
    }
}
