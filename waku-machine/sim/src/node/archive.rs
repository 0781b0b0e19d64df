//! A node's Store. It is a service machine of its own, so that it can outlive the node's process,
//! miss a message or get it late.

use waku_machine::proto::store::{Entry, MAX_PAGE_LEN, Request, Response};
use waku_machine::proto::{Bytes, Protocol, PubsubTopic, WakuMessage, Wire};
use waku_machine::relay::{ReceivedId, RelayEvent};
use waku_machine::service::{Node, NodeConfig};
use waku_machine::{Command, ConnectionId, Event, Network, Now, StreamError, StreamId};

use super::frames::unframe;
use crate::fault::PagingBug;
use crate::names::NodeId;

/// The one connection on which it is asked.
const CONNECTION: ConnectionId = ConnectionId::inbound(0);
/// The service machine cuts no page short for its size below this.
const MAYBE_CUT_SHORT: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct Archive {
    machine: Node,
    calls: u64,
}

impl Archive {
    pub(super) fn new(network: Network, now: Now) -> Self {
        let mut machine = Node::new(NodeConfig::new(network), 0, now).expect("a valid network");
        machine.handle(now, Event::Connected { connection: CONNECTION, peer: NodeId(0).peer_id() });
        while machine.poll_command().is_some() {}
        Self { machine, calls: 0 }
    }

    pub(super) fn insert(&mut self, now: Now, topic: PubsubTopic, data: Bytes) {
        self.calls += 1;
        let id = ReceivedId::new(self.calls);
        self.machine
            .handle_relay(now, RelayEvent::Received { id, peer: NodeId(0).peer_id(), topic, data });
        while self.machine.poll_relay().is_some() {}
    }

    /// The response to a request, both with their length prefixes.
    pub(super) fn answer(&mut self, now: Now, request: Bytes) -> Bytes {
        self.calls += 1;
        let stream = StreamId::inbound(CONNECTION, self.calls);
        self.machine.handle(now, Event::Incoming { stream, protocol: Protocol::Store });
        self.machine.handle(now, Event::Received { stream, bytes: request });
        self.machine.handle(now, Event::Failed { stream, error: StreamError::Reset });
        let mut response = Bytes::new();
        while let Some(command) = self.machine.poll_command() {
            if let Command::Write { bytes, .. } = command {
                response = bytes;
            }
        }
        response
    }

    /// As [`Self::answer`], in a node that fills a page to its count whatever its size, as nwaku does.
    pub(super) fn answer_in_full(&mut self, now: Now, bytes: Bytes) -> Bytes {
        let response = self.answer(now, bytes.clone());
        if response.len() < MAYBE_CUT_SHORT {
            return response;
        }
        let (Some(mut request), Some(mut page)) =
            (unframe::<Request>(bytes), unframe::<Response>(response.clone()))
        else {
            return response;
        };
        let count = request.limit.map_or(0, |limit| limit.min(MAX_PAGE_LEN as u64));
        while page.cursor.is_some() && (page.entries.len() as u64) < count {
            request.cursor = page.cursor;
            request.limit = Some(count - page.entries.len() as u64);
            let Some(more) = self.page(now, &request) else { break };
            let far = if request.forward { page.entries.len() } else { 0 };
            page.entries.splice(far..far, more.entries);
            page.cursor = more.cursor;
        }
        page.to_frame()
    }

    /// As [`Self::answer`], in a node with this bug.
    pub(super) fn answer_wrongly(&mut self, now: Now, bytes: Bytes, bug: PagingBug) -> Bytes {
        let wrong = unframe(bytes.clone()).and_then(|request| self.wrong_page(now, request, bug));
        wrong.map_or_else(|| self.answer(now, bytes), |page| page.to_frame())
    }

    /// `None` if the bug does not show in this request.
    fn wrong_page(&mut self, now: Now, mut request: Request, bug: PagingBug) -> Option<Response> {
        if bug == PagingBug::Endless {
            request.cursor = None;
        }
        let mut page = self.page(now, &request)?;
        let near = |entries: &[Entry]| if request.forward { 0 } else { entries.len() };
        match bug {
            PagingBug::Endless => {}
            PagingBug::EmptySecondPage => {
                request.cursor?;
                (page.entries, page.cursor) = (Vec::new(), None);
            }
            PagingBug::SkipsBoundary => {
                request.cursor.filter(|_| !page.entries.is_empty())?;
                page.entries.remove(near(&page.entries).saturating_sub(1));
            }
            PagingBug::RepeatsBoundary => {
                let mut lookup = Request::new(request.id.clone());
                (lookup.hashes, lookup.include_data) =
                    (vec![request.cursor?], request.include_data);
                page.entries.insert(near(&page.entries), self.page(now, &lookup)?.entries.pop()?);
            }
            PagingBug::Oversized => {
                for _ in 0..2 {
                    let Some(cursor) = page.cursor else { break };
                    request.cursor = Some(cursor);
                    let more = self.page(now, &request)?;
                    let far = if request.forward { page.entries.len() } else { 0 };
                    page.entries.splice(far..far, more.entries);
                    page.cursor = more.cursor;
                }
            }
            PagingBug::Unrelated => {
                request.hashes.first()?;
                let mut any = Request::new(request.id.clone());
                (any.include_data, any.limit) = (request.include_data, Some(MAX_PAGE_LEN as u64));
                let mut others = self.page(now, &any)?.entries.into_iter();
                page.entries.extend(others.find(|entry| !request.hashes.contains(&entry.hash)));
                page.entries.reverse();
            }
            PagingBug::Forged => {
                for (_, message) in page.entries.iter_mut().filter_map(|entry| entry.data.as_mut())
                {
                    *message = WakuMessage::new(message.content_topic().clone(), "forged")
                        .with_timestamp(message.timestamp().unwrap_or_default());
                }
            }
        }
        Some(page)
    }

    fn page(&mut self, now: Now, request: &Request) -> Option<Response> {
        unframe(self.answer(now, request.to_frame()))
    }
}
