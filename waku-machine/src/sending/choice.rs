//! Chooses the peers for a message: those that get a copy, and the Store that is asked for it.
//!
//! These are pure functions of the message's entry, the peers, and the capacity that is left.
//!
//! - [`ranking`] puts the LightPush peers in order for one message.
//! - [`witness`] keeps one peer from getting a copy, so that it can confirm the message.
//! - [`route`] chooses between the mesh, LightPush peers and waiting.
//! - [`store`] chooses the Store to ask, and weighs what the Stores have said.

mod ranking;
pub(super) mod route;
pub(super) mod store;
mod witness;
