//! A node's Store. It is a service machine of its own, so that it can outlive the node's process, miss
//! a message or get one late.

use waku_machine::proto::store::{MAX_PAGE_LEN, Request, Response};
use waku_machine::proto::{Bytes, Protocol, PubsubTopic, WakuMessage, Wire};
use waku_machine::relay::{ReceivedId, RelayEvent};
use waku_machine::service::{self, NodeConfig};
use waku_machine::{Command, ConnectionId, Event, Network, Now, StreamError, StreamId};

use super::frames::unframe;
use crate::fault::PagingBug;
use crate::names::NodeId;

/// The machine gets all requests on this one made-up connection, whoever has sent them.
const CONNECTION: ConnectionId = ConnectionId::inbound(0);
/// The machine may cut a page short because of its size, but never one with fewer bytes than this.
const MIN_CUT_PAGE_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct Archive {
    machine: service::Node,
    /// How many messages and requests the machine has been given. Their ids are made from this.
    inputs: u64,
}

impl Archive {
    pub(super) fn new(network: Network, now: Now) -> Self {
        let config = NodeConfig::new(network);
        let mut machine = service::Node::new(config, 0, now).expect("a valid network");
        machine.handle(now, Event::Connected { connection: CONNECTION, peer: NodeId(0).peer_id() });
        // There is no real peer to which its commands could go.
        while machine.poll_command().is_some() {}
        Self { machine, inputs: 0 }
    }

    /// Gives the machine a message as if it had come by relay. The machine decides whether to keep it.
    pub(super) fn insert(&mut self, now: Now, topic: PubsubTopic, data: Bytes) {
        self.inputs += 1;
        let id = ReceivedId::new(self.inputs);
        let peer = NodeId(0).peer_id();
        self.machine.handle_relay(now, RelayEvent::Received { id, peer, topic, data });
        while self.machine.poll_relay().is_some() {}
    }

    /// The machine's response to a request. Both are frames, with their length prefixes.
    pub(super) fn answer(&mut self, now: Now, request: Bytes) -> Bytes {
        self.inputs += 1;
        let stream = StreamId::inbound(CONNECTION, self.inputs);
        self.machine.handle(now, Event::Incoming { stream, protocol: Protocol::Store });
        self.machine.handle(now, Event::Received { stream, bytes: request });
        // The response has been queued by now, and this makes the machine forget the stream.
        self.machine.handle(now, Event::Failed { stream, error: StreamError::Reset });
        let mut response = Bytes::new();
        while let Some(command) = self.machine.poll_command() {
            if let Command::Write { bytes, .. } = command {
                response = bytes;
            }
        }
        response
    }

    /// As [`Self::answer`], but the page gets as many entries as were asked for, however large that
    /// makes it. nwaku does so.
    pub(super) fn answer_as_nwaku(&mut self, now: Now, frame: Bytes) -> Bytes {
        let response = self.answer(now, frame.clone());
        if response.len() < MIN_CUT_PAGE_BYTES {
            return response;
        }
        let Some(mut request) = unframe::<Request>(frame) else { return response };
        let Some(mut page) = unframe::<Response>(response.clone()) else { return response };
        let wanted = request.limit.map_or(0, |limit| limit.min(MAX_PAGE_LEN as u64));
        while page.cursor.is_some() && (page.entries.len() as u64) < wanted {
            request.cursor = page.cursor;
            request.limit = Some(wanted - page.entries.len() as u64);
            let Some(next) = self.page(now, &request) else { break };
            join_pages(&request, &mut page, next);
        }
        page.to_frame()
    }

    /// As [`Self::answer`], but by a Store that has this bug.
    pub(super) fn answer_with_bug(&mut self, now: Now, frame: Bytes, bug: PagingBug) -> Bytes {
        let request = unframe(frame.clone());
        match request.and_then(|request| self.wrong_page(now, request, bug)) {
            Some(page) => page.to_frame(),
            None => self.answer(now, frame),
        }
    }

    /// Returns `None` if the bug does not show in the response to this request.
    ///
    /// A page is always sorted by time. So the entry next to the request's cursor is the first when
    /// paging forward, and the last when paging backward.
    fn wrong_page(&mut self, now: Now, mut request: Request, bug: PagingBug) -> Option<Response> {
        if bug == PagingBug::Endless {
            request.cursor = None;
        }
        let mut page = self.page(now, &request)?;
        match bug {
            PagingBug::Endless => {}
            PagingBug::EmptySecondPage if request.cursor.is_some() => {
                page.entries.clear();
                page.cursor = None;
            }
            PagingBug::SkipsBoundary if request.cursor.is_some() && !page.entries.is_empty() => {
                let next_to_cursor = if request.forward { 0 } else { page.entries.len() - 1 };
                page.entries.remove(next_to_cursor);
            }
            PagingBug::RepeatsBoundary => self.add_cursor_entry(now, &request, &mut page)?,
            PagingBug::Oversized => {
                for _ in 0..2 {
                    let Some(cursor) = page.cursor else { break };
                    request.cursor = Some(cursor);
                    join_pages(&request, &mut page, self.page(now, &request)?);
                }
            }
            PagingBug::Unrelated if !request.hashes.is_empty() => {
                self.add_unrelated_entry(now, &request, &mut page)?;
                page.entries.reverse();
            }
            PagingBug::Forged => forge_messages(&mut page),
            PagingBug::EmptySecondPage | PagingBug::SkipsBoundary | PagingBug::Unrelated => {
                return None;
            }
        }
        Some(page)
    }

    /// Adds the message that the request's cursor names. Returns `None` if there is none.
    fn add_cursor_entry(&mut self, now: Now, request: &Request, page: &mut Response) -> Option<()> {
        let mut lookup = Request::new(request.id.clone());
        lookup.hashes = vec![request.cursor?];
        lookup.include_data = request.include_data;
        let entry = self.page(now, &lookup)?.entries.pop()?;
        let next_to_cursor = if request.forward { 0 } else { page.entries.len() };
        page.entries.insert(next_to_cursor, entry);
        Some(())
    }

    /// Adds a message whose hash the request has not asked for, if the Store has any.
    fn add_unrelated_entry(
        &mut self,
        now: Now,
        request: &Request,
        page: &mut Response,
    ) -> Option<()> {
        let mut for_anything = Request::new(request.id.clone());
        for_anything.include_data = request.include_data;
        for_anything.limit = Some(MAX_PAGE_LEN as u64);
        let mut entries = self.page(now, &for_anything)?.entries.into_iter();
        if let Some(unrelated) = entries.find(|entry| !request.hashes.contains(&entry.hash)) {
            page.entries.push(unrelated);
        }
        Some(())
    }

    /// The machine's response to a request, decoded.
    fn page(&mut self, now: Now, request: &Request) -> Option<Response> {
        unframe(self.answer(now, request.to_frame()))
    }
}

/// Extends `page` by the `next` one in the direction of the request, so that it stays sorted by time.
fn join_pages(request: &Request, page: &mut Response, next: Response) {
    if request.forward {
        page.entries.extend(next.entries);
    } else {
        page.entries.splice(0..0, next.entries);
    }
    page.cursor = next.cursor;
}

/// Replaces every message of a page, and leaves the hashes as they are.
fn forge_messages(page: &mut Response) {
    for (_, message) in page.entries.iter_mut().filter_map(|entry| entry.data.as_mut()) {
        *message = WakuMessage::new(message.content_topic().clone(), "forged")
            .with_timestamp(message.timestamp().unwrap_or_default());
    }
}
