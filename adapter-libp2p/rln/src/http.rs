//! Makes one HTTP request over a connection of the client's own kind.
//!
//! Each request has a connection to itself, since they are rare. Redirects are not followed.

use std::{fmt, io};

use futures::{AsyncReadExt, AsyncWriteExt};
use ureq_proto::BodyMode;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvResponseResult, SendRequestResult};
use ureq_proto::http::{Request, Uri, header};
use waku_adapter_libp2p::proto::Host;
use waku_adapter_libp2p::{Connector, Socket};

/// The most bytes of a request or a response. A path through the tree takes about 1,400.
const MAX_LEN: usize = 64 << 10;

/// An `http` or `https` URL. It is shown as its host and port alone, since the rest is often a key.
pub(crate) struct Url {
    uri: Uri,
    host: Host,
    port: u16,
    is_secure: bool,
}

impl Url {
    /// The error says what is wrong with the URL, without quoting it.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let uri: Uri = text.trim().parse().map_err(|_| "is malformed")?;
        let (is_secure, usual_port) = match uri.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            _ => return Err("does not start with https:// or http://"),
        };
        let name = uri.host().filter(|name| !name.is_empty()).ok_or("names no host")?;
        let host = match name.trim_matches(['[', ']']).parse() {
            Ok(ip) => Host::Ip(ip),
            Err(_) => Host::Dns(name.into()),
        };
        let has_port = uri.authority().is_some_and(|it| !it.as_str().ends_with(name));
        let port = if has_port { uri.port_u16().ok_or("has a bad port")? } else { usual_port };
        Ok(Self { uri, host, port, is_secure })
    }

    /// Returns the body of a successful response.
    pub(crate) async fn post_json(
        &self,
        connector: &Connector,
        body: &[u8],
    ) -> io::Result<Vec<u8>> {
        let (request, call) = self.encode_request(body).map_err(io::Error::other)?;
        let mut socket = if self.is_secure {
            connector.connect_tls(self.host.clone(), self.port).await?
        } else {
            connector.connect(self.host.clone(), self.port).await?
        };
        socket.write_all(&request).await?;
        socket.flush().await?;
        Reader { socket, unread: Vec::new(), received: 0 }.read_response(call).await
    }

    fn encode_request(
        &self,
        body: &[u8],
    ) -> Result<(Vec<u8>, Call<RecvResponse>), ureq_proto::Error> {
        let request = Request::post(&self.uri)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::CONTENT_LENGTH, body.len())
            .header(header::CONNECTION, "close")
            .body(())
            .expect("the URL and the headers are well formed");
        let mut bytes = vec![0; MAX_LEN];
        let mut call = Call::new(request)?.proceed();
        let head_len = call.write(&mut bytes)?;
        let Some(SendRequestResult::SendBody(mut call)) = call.proceed()? else {
            return Err(ureq_proto::Error::OutputOverflow);
        };
        let (_, body_len) = call.write(body, &mut bytes[head_len..])?;
        bytes.truncate(head_len + body_len);
        Ok((bytes, call.proceed().ok_or(ureq_proto::Error::OutputOverflow)?))
    }
}

struct Reader {
    socket: Box<dyn Socket>,
    /// The bytes that the parser has not taken yet.
    unread: Vec<u8>,
    /// How many bytes have come in all.
    received: usize,
}

impl Reader {
    async fn read_response(&mut self, mut call: Call<RecvResponse>) -> io::Result<Vec<u8>> {
        let status = loop {
            let (taken, response) = call.try_response(&self.unread, false).map_err(not_http)?;
            self.unread.drain(..taken);
            match response {
                Some(response) => break response.status(),
                None if taken == 0 => self.read_more().await?,
                None => {}
            }
        };
        if !status.is_success() {
            return Err(io::Error::other(format!("it answers with the HTTP status {status}")));
        }
        match call.proceed() {
            Some(RecvResponseResult::RecvBody(call)) => self.read_body(call).await,
            _ => Ok(Vec::new()),
        }
    }

    async fn read_body(&mut self, mut call: Call<RecvBody>) -> io::Result<Vec<u8>> {
        let ends_with_connection = call.body_mode() == BodyMode::CloseDelimited;
        let mut body = vec![0; MAX_LEN];
        let mut len = 0;
        while ends_with_connection || !call.can_proceed() {
            let (taken, given) = call.read(&self.unread, &mut body[len..]).map_err(not_http)?;
            self.unread.drain(..taken);
            len += given;
            if taken == 0 {
                match self.read_more().await {
                    Err(end)
                        if ends_with_connection && end.kind() == io::ErrorKind::UnexpectedEof =>
                    {
                        break;
                    }
                    result => result?,
                }
            }
        }
        body.truncate(len);
        Ok(body)
    }

    async fn read_more(&mut self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        let len = self.socket.read(&mut buffer).await?;
        if len == 0 {
            let text = "it closed the connection before its answer was whole";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, text));
        }
        self.received += len;
        if self.received > MAX_LEN {
            return Err(io::Error::other(format!("its answer is longer than {MAX_LEN} bytes")));
        }
        self.unread.extend(&buffer[..len]);
        Ok(())
    }
}

fn not_http(error: ureq_proto::Error) -> io::Error {
    io::Error::other(format!("its answer is not HTTP ({error})"))
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uri.host().unwrap_or_default(), self.port)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use futures::io::Cursor;

    use super::*;

    fn read(response: impl Into<Vec<u8>>) -> Result<Vec<u8>, String> {
        let (_, call) = Url::parse("http://chain.test").unwrap().encode_request(b"{}").unwrap();
        let socket = Box::new(Cursor::new(response.into()));
        let mut reader = Reader { socket, unread: Vec::new(), received: 0 };
        block_on(reader.read_response(call)).map_err(|error| error.to_string())
    }

    #[test]
    fn url_is_shown_without_its_key_and_a_bad_one_is_refused() {
        let shown = |text| Url::parse(text).map(|url| url.to_string());

        assert_eq!(shown("https://me:pass@chain.test/v3/key\n").unwrap(), "chain.test:443");
        assert_eq!(shown("http://[::1]:8545").unwrap(), "[::1]:8545");
        for bad in ["", "chain.test", "wss://chain.test", "http://chain.test:99999", "http://a b"] {
            assert!(shown(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn body_is_read_however_its_end_is_marked() {
        for rest in [
            "content-length: 5\r\n\r\nhello",
            "transfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
            "\r\nhello",
        ] {
            assert_eq!(read(format!("HTTP/1.1 200 OK\r\n{rest}")).unwrap(), b"hello", "{rest}");
        }
    }

    #[test]
    fn bad_response_is_an_error_that_says_what_is_wrong() {
        let endless = format!("HTTP/1.1 200 OK\r\n\r\n{}", " ".repeat(MAX_LEN));
        for (response, reason) in [
            ("HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n", "401"),
            ("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhello", "closed"),
            ("SSH-2.0\r\n", "not HTTP"),
            (&endless, "longer"),
        ] {
            assert!(read(response).unwrap_err().contains(reason), "{reason}");
        }
    }
}
