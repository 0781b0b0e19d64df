//! The client against scripted name servers, with no socket and no clock.

use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll};

use futures::channel::oneshot;
use futures::future::{self, BoxFuture};
use futures::io::Cursor;
use futures::{AsyncRead, AsyncWrite};
use hickory_proto::rr::Record;
use hickory_proto::rr::rdata::TXT;

use super::*;
use crate::runtime::{Listener, Socket};

const TEXT: &str = "enrtree-root:v1";

/// What becomes of a datagram. Over TCP, every server has the record.
enum Udp {
    Answered,
    AnsweredAfter(oneshot::Receiver<()>),
    NoSuchName,
    Refused,
    Dropped,
}

struct Network {
    /// The fate of each further datagram, in order.
    script: Mutex<std::vec::IntoIter<Udp>>,
    dialled: Mutex<Vec<Host>>,
}

impl Runtime for Network {
    fn spawn(&self, _: BoxFuture<'static, ()>) {
        panic!("a lookup needs no task");
    }

    fn sleep_until(&self, _: web_time::Instant) -> BoxFuture<'static, ()> {
        panic!("only the machine has time limits");
    }

    fn listen(&self, _: SocketAddr) -> io::Result<Listener> {
        panic!("a lookup opens no port");
    }

    fn dial(&self, host: Host, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.dialled.lock().unwrap().push(host);
        future::ok(Box::new(TcpServer::default()) as _).boxed()
    }

    fn exchange_datagram(
        &self,
        _: SocketAddr,
        request: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Vec<u8>>> {
        match self.script.lock().unwrap().next().unwrap() {
            Udp::Answered => future::ok(answer(&request, Some(TEXT))).boxed(),
            Udp::AnsweredAfter(cue) => cue.map(move |_| Ok(answer(&request, Some(TEXT)))).boxed(),
            Udp::NoSuchName => future::ok(answer(&request, None)).boxed(),
            Udp::Refused => future::err(io::ErrorKind::PermissionDenied.into()).boxed(),
            Udp::Dropped => future::pending().boxed(),
        }
    }
}

/// Takes one request in one write, and then gives its response.
#[derive(Default)]
struct TcpServer(Cursor<Vec<u8>>);

impl AsyncRead for TcpServer {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for TcpServer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        request: &[u8],
    ) -> Poll<io::Result<usize>> {
        let response = answer(&request[2..], Some(TEXT));
        self.0 = Cursor::new([&(response.len() as u16).to_be_bytes(), &response[..]].concat());
        Poll::Ready(Ok(request.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn answer(request: &[u8], text: Option<&str>) -> Vec<u8> {
    let mut response = Message::from_vec(request).unwrap().into_response();
    match text {
        Some(text) => {
            let txt = RData::TXT(TXT::try_new(std::iter::once(text.as_bytes())).unwrap());
            response.add_answer(Record::from_rdata(response.queries[0].name.clone(), 60, txt));
        }
        None => response.metadata.response_code = ResponseCode::NXDomain,
    }
    response.to_vec().unwrap()
}

fn client(script: Vec<Udp>) -> (NameServerClient, Arc<Network>) {
    let network =
        Arc::new(Network { script: Mutex::new(script.into_iter()), dialled: Mutex::default() });
    (NameServerClient::new(network.clone()), network)
}

fn servers(count: u8) -> Vec<SocketAddr> {
    (1..=count).map(|number| ([192, 0, 2, number], 53).into()).collect()
}

/// Returns `None`, and abandons the lookup, if it has to wait.
fn look_up(client: &NameServerClient, servers: &[SocketAddr]) -> Option<Vec<String>> {
    client.resolve_txt(servers, "nodes.test".into()).now_or_never().map(Result::unwrap)
}

#[test]
fn records_from_a_slow_server_win_over_a_quick_denial() {
    let (cue, wait) = oneshot::channel();
    let (client, _) = client(vec![Udp::NoSuchName, Udp::AnsweredAfter(wait)]);
    let servers = servers(2);
    let mut lookup = pin!(client.resolve_txt(&servers, "nodes.test".into()));
    assert!(lookup.as_mut().now_or_never().is_none());

    cue.send(()).unwrap();

    assert_eq!(lookup.now_or_never().unwrap().unwrap(), [TEXT]);
}

#[test]
fn name_that_every_server_denies_has_no_records() {
    let (client, _) = client(vec![Udp::NoSuchName, Udp::NoSuchName]);
    assert_eq!(look_up(&client, &servers(2)), Some(Vec::new()));
}

#[test]
fn refused_datagram_is_followed_by_tcp_to_the_same_zone() {
    let (client, network) = client(vec![Udp::Refused]);

    assert_eq!(look_up(&client, &["[fe80::1%7]:53".parse().unwrap()]).unwrap(), [TEXT]);
    assert_eq!(*network.dialled.lock().unwrap(), [Host::Dns6("fe80::1%7".into())]);
}

#[test]
fn tcp_is_used_from_an_abandoned_lookup_until_a_datagram_comes_back() {
    use Udp::{Answered, Dropped};
    let (client, network) = client(vec![Dropped, Dropped, Dropped, Answered, Dropped]);
    let dials = || network.dialled.lock().unwrap().len();
    assert_eq!(look_up(&client, &servers(1)), None);
    assert_eq!(dials(), 0);

    for _ in 0..3 {
        assert_eq!(look_up(&client, &servers(1)).unwrap(), [TEXT]);
    }
    assert_eq!(dials(), 2);

    assert_eq!(look_up(&client, &servers(1)), None);
}
