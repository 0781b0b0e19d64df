//! The ciphers of a client's channels. The driver owns them, and runs them outside the lock.

use std::collections::HashMap;

use waku_machine::endpoint::{ChannelKey, CipherOutput, CipherTask};

use crate::cipher::CountingCipher;

/// Something for the driver to do with a channel's cipher. These must be done in order.
pub(crate) enum CipherWork {
    /// A channel has been joined with this cipher.
    Add(ChannelKey, CountingCipher),
    /// A payload of the channel must be encrypted or decrypted.
    Run(ChannelKey, Box<CipherTask>),
    /// The channel is gone, and has no more tasks.
    Remove(ChannelKey),
}

#[derive(Default)]
pub(super) struct Ciphers {
    by_channel: HashMap<ChannelKey, CountingCipher>,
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
                CipherWork::Add(channel, cipher) => {
                    self.by_channel.insert(channel, cipher);
                }
                CipherWork::Run(channel, task) => {
                    let cipher = self.by_channel.get_mut(&channel);
                    let cipher = cipher.expect("a cipher is added before its channel's first task");
                    self.outputs.push((channel, task.run(cipher)));
                }
                CipherWork::Remove(channel) => {
                    self.by_channel.remove(&channel);
                }
            }
        }
    }
}
