//! The crate as an application uses it, against a stand-in for the chain.

mod keystores;
mod sending;
mod vectors;

use std::path::Path;

use smol::block_on;
use tempfile::TempDir;
use waku_adapter_smol::{Builder, Client, Smol, Socks5, Tls};
use waku_tests::certificate::Certificate;
use waku_tests::chain::{Chain, INDEX, KEYSTORE, LIMIT, PASSWORD, State};
use waku_tests::proxy::Proxy;
use waku_tests::real::network;

use crate::{Contract, Credential, Error, Member, Membership, Registry, Settings, id_file};

/// The file is never regenerated.
#[test]
fn released_note_of_used_ids_is_read() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");

    let used = id_file::read(&fixtures.join("rln-ids-1"), 7).unwrap();

    assert!(used.iter().map(|it| (it.epoch, it.count)).eq([(2_997_841, 20), (2_997_842, 3)]));
}

fn credential() -> Credential {
    Credential::from_keystore(KEYSTORE.as_bytes(), PASSWORD, None).unwrap()
}

fn builder() -> Builder<Smol> {
    Client::builder(network())
}

fn look_up(builder: &mut Builder<Smol>, url: &str) -> Result<Membership, Error> {
    let contract = Contract::new(builder.connector(), url, &credential())?;
    block_on(contract.membership(credential().commitment()))
}

async fn open(chain: &Chain, settings: &Settings) -> Result<Member, Error> {
    let contract = Contract::new(builder().connector(), &chain.url(), &credential())?;
    Member::open(credential(), contract, settings).await
}

#[test]
fn each_reason_why_a_member_cannot_send_has_its_own_error() {
    let error_if = |change: fn(&mut State)| {
        let chain = Chain::start(None);
        change(&mut chain.state());
        let directory = TempDir::new().unwrap();
        block_on(open(&chain, &Settings::new(directory.path()))).unwrap_err()
    };

    assert_eq!(error_if(|it| it.is_registered = false), Error::UnknownMember);
    assert_eq!(error_if(|it| it.is_expired = true), Error::Expired);
    assert_eq!(error_if(|it| it.chain_id = 1), Error::WrongChain { expected: 1234, actual: 1 });
    assert!(matches!(error_if(|it| it.has_contract = false), Error::NoContract(_)));
}

#[test]
fn dead_endpoint_is_named_without_the_key_in_its_url() {
    let chain = Chain::start(None);
    let (url, port) = (chain.url(), chain.port);
    chain.stop();

    let error = look_up(&mut builder(), &url).unwrap_err().to_string();

    assert!(error.contains(&format!("127.0.0.1:{port} does not work")), "{error}");
    assert!(!error.contains("hush"), "{error}");
}

#[test]
fn chain_is_reached_through_the_clients_proxy_which_resolves_its_name() {
    let (chain, proxy) = (Chain::start(None), Proxy::start());
    let mut builder = builder().dialer(Socks5::new(proxy.address));

    let membership =
        look_up(&mut builder, &format!("http://chain.invalid:{}", chain.port)).unwrap();

    assert_eq!((membership.index(), membership.limit()), (INDEX, LIMIT));
    assert_eq!(proxy.requests()[0], ("chain.invalid".into(), chain.port));
}

#[test]
fn dialer_that_is_set_after_the_connector_was_taken_is_refused() {
    let proxy = Proxy::start();
    let mut builder = builder();
    builder.connector();

    let error = builder.dialer(Socks5::new(proxy.address)).spawn().unwrap_err();

    assert!(error.to_string().contains("set the dialer first"), "{error}");
}

#[test]
fn https_trusts_what_the_client_trusts() {
    let certificate = Certificate::generate();
    let chain = Chain::start(Some(&certificate));
    let url = format!("https://127.0.0.1:{}", chain.port);
    let tls = Tls::default().trust(certificate.authority.as_bytes()).unwrap();

    assert_eq!(look_up(&mut builder().tls(tls), &url).unwrap().limit(), LIMIT);
    let error = look_up(&mut builder(), &url).unwrap_err().to_string();
    assert!(error.contains("certificate"), "{error}");
}
