//! The ciphers of a client's channels. The driver owns them, and runs them outside the lock.

use std::collections::HashMap;

use waku_machine::channel::Keyring;
use waku_machine::endpoint::{ChannelKey, CipherOutput, CipherTask};
use waku_machine::proto::Cipher;

use crate::cipher::KeyWarning;

const ADDED_FIRST: &str = "a keyring is added before any other work of its channel";

/// Something for the driver to do with a channel's cipher. These must be done in order.
pub(crate) enum CipherWork {
    /// A channel has been joined with these ciphers.
    Add(ChannelKey, Keyring),
    /// The channel has changed to this cipher.
    Change(ChannelKey, Box<dyn Cipher>),
    /// A payload of the channel must be encrypted or decrypted.
    Run(ChannelKey, Box<CipherTask>),
    /// The channel is gone, and has no more tasks.
    Remove(ChannelKey),
}

struct ChannelCiphers {
    keyring: Keyring,
    warning: KeyWarning,
}

#[derive(Default)]
pub(super) struct Ciphers {
    by_channel: HashMap<ChannelKey, ChannelCiphers>,
    /// The work that has been taken from the shared state, and not done yet.
    pub(super) work: Vec<CipherWork>,
    /// The results that the endpoint has yet to be given.
    pub(super) outputs: Vec<(ChannelKey, CipherOutput)>,
}

impl Ciphers {
    pub(super) fn has_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// Does all the work in order, and leaves the results in `outputs`.
    pub(super) fn run(&mut self) {
        for work in self.work.drain(..) {
            match work {
                CipherWork::Add(channel, keyring) => {
                    let ciphers = ChannelCiphers { keyring, warning: KeyWarning::new() };
                    self.by_channel.insert(channel, ciphers);
                }
                CipherWork::Change(channel, cipher) => {
                    self.by_channel.get_mut(&channel).expect(ADDED_FIRST).keyring.push(cipher);
                }
                CipherWork::Run(channel, task) => {
                    let ciphers = self.by_channel.get_mut(&channel).expect(ADDED_FIRST);
                    let output = task.run(&mut ciphers.keyring);
                    if let Some(has_opened) = output.has_opened() {
                        ciphers.warning.note(has_opened);
                    }
                    self.outputs.push((channel, output));
                }
                CipherWork::Remove(channel) => {
                    self.by_channel.remove(&channel);
                }
            }
        }
    }
}
