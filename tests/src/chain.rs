//! A stand-in for an Ethereum node with Waku's membership contract, on loopback.
//!
//! It knows one member, whose [`KEYSTORE`] is here too. That member's secret is the number 1.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_rustls::TlsAcceptor;
use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::ServerConfig;
use serde_json::{Value, json};
use smol::Task;
use smol::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use smol::net::TcpListener;

use crate::certificate::Certificate;

/// A keystore in nwaku's format, with few rounds of PBKDF2 so that it opens at once.
pub const KEYSTORE: &str = include_str!("chain/keystore.json");
/// Its password, whose last space is part of it.
pub const PASSWORD: &str = "open sésame ";
/// The place of the member's leaf.
pub const INDEX: u64 = 5;
/// How many messages the member may send in an epoch.
pub const LIMIT: u32 = 20;
/// The Poseidon hash of the member's secret.
const COMMITMENT: &str = "29176100eaa962bdc1fe6c654d6a3c130e96a4d1168b33848b897dc502820133";
/// The Poseidon hash of its commitment and its limit.
pub const LEAF: &str = "25bcbad7096cddc58b8d333749d2486c8cf3cb769898a88300f1c6a31088e2d2";
/// When its membership ends: 1 January 2100.
const EXPIRATION: u64 = 4_102_444_800;

/// What the stand-in answers. A test can change it at any time.
pub struct State {
    /// The id of the chain. At first it is the one in the keystore.
    pub chain_id: u64,
    /// Whether there is a contract at all.
    pub has_contract: bool,
    /// Whether the contract knows the member.
    pub is_registered: bool,
    /// Whether the membership is over.
    pub is_expired: bool,
    /// The member's siblings in the tree, lowest first. Changing one is what a registration does.
    pub path: [u64; 20],
    /// Results that take the place of all the above, each with the data of its call.
    pub recorded: Vec<(String, String)>,
    /// How often a path has been asked for.
    pub paths_read: usize,
}

/// The stand-in. Dropping it closes its port.
pub struct Chain {
    /// Its port on 127.0.0.1.
    pub port: u16,
    state: Arc<Mutex<State>>,
    task: Task<()>,
}

impl Chain {
    /// Starts it on a free port. With a certificate, it speaks HTTPS.
    pub fn start(certificate: Option<&Certificate>) -> Self {
        let listener = smol::block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(State {
            chain_id: 1234,
            has_contract: true,
            is_registered: true,
            is_expired: false,
            path: std::array::from_fn(|height| height as u64 + 1),
            recorded: Vec::new(),
            paths_read: 0,
        }));
        let (acceptor, shared) = (certificate.map(acceptor), state.clone());
        let task = smol::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _client_has_left = match &acceptor {
                    Some(tls) => async { serve(tls.accept(socket).await?, &shared).await }.await,
                    None => serve(socket, &shared).await,
                };
            }
        });
        Self { port, state, task }
    }

    /// Its URL, if it speaks plain HTTP. The path stands for a provider's key.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/hush", self.port)
    }

    /// What it answers.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns once its port is closed.
    pub fn stop(self) {
        smol::block_on(self.task.cancel());
    }
}

fn acceptor(certificate: &Certificate) -> TlsAcceptor {
    let chain = CertificateDer::from_pem_slice(certificate.certificate.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(certificate.key.as_bytes()).unwrap();
    #[allow(deprecated, reason = "the client uses ring too")]
    let provider = Arc::new(futures_rustls::rustls::crypto::ring::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_no_client_auth().with_single_cert(vec![chain], key);
    Arc::new(config.unwrap()).into()
}

/// Answers one request.
async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    state: &Mutex<State>,
) -> std::io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut body = Vec::new();
    let mut line = String::new();
    while socket.read_line(&mut line).await? > "\r\n".len() {
        if let Some(len) = line.strip_prefix("content-length:") {
            body.resize(len.trim().parse().unwrap(), 0);
        }
        line.clear();
    }
    socket.read_exact(&mut body).await?;
    let result = state.lock().unwrap().answer(&serde_json::from_slice(&body)?);
    let body = json!({ "jsonrpc": "2.0", "id": 1, "result": result }).to_string();
    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(response.as_bytes()).await?;
    socket.close().await
}

impl State {
    fn answer(&mut self, request: &Value) -> String {
        if request["method"] == "eth_chainId" {
            return format!("{:#x}", self.chain_id);
        }
        assert_eq!(request["method"], "eth_call");
        let data = request["params"][0]["data"].as_str().unwrap();
        if let Some((_, result)) = self.recorded.iter().find(|(call, _)| call == data) {
            return result.clone();
        }
        let word = |number: u64| format!("{number:064x}");
        let (function, argument) = data.split_at("0x12345678".len());
        let is_member = self.is_registered && argument == COMMITMENT;
        let words = match function {
            _ if !self.has_contract => String::new(),
            "0x3a7592f0" if is_member => [word(LIMIT.into()), word(INDEX), LEAF.into()].concat(),
            "0x3a7592f0" => word(0).repeat(3),
            "0xd9548e53" => word(self.is_expired.into()),
            "0x3345b520" => word(EXPIRATION),
            "0x00ffef23" if argument == word(INDEX) => {
                self.paths_read += 1;
                self.path.map(word).concat()
            }
            _ => panic!("the contract has no answer to {data}"),
        };
        format!("0x{words}")
    }
}
