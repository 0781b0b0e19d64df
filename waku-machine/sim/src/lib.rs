//! A deterministic simulator for Waku clients, service nodes and the applications on them.
//!
//! A [`World`] runs the real machines in virtual time, from one seed. [`Fault`] lists what can go
//! wrong in it, and an oracle checks each [`Promise`] as it runs. Put an async application on a
//! client with [`ClientSpec::program`] or plain logic with [`Application`], and try it under random
//! faults with [`check_seeds`]. A seed can also make up a whole [`Scenario`]. [`explain`] tells why a
//! message was late, in a world or in the [`Recordings`] of real clients.
//!
//! ```
//! use waku_sim::{ALICE, BOB, CHAT, Fault, World, secs, seed};
//!
//! let mut world = World::new(seed(1)).nodes(3).clients(2);
//! world.subscribe(BOB, CHAT);
//! world.settle();
//!
//! world.inject_for(Fault::BlackHole(BOB), secs(60));
//! let sent = world.send_many(ALICE, CHAT, 20);
//! world.run_for(secs(120));
//!
//! assert_eq!(world.received(BOB), sent);
//! world.finish()?;
//! # Ok::<(), waku_sim::Violation>(())
//! ```

// `world` runs the simulation. Its hosts are the clients of `device` and the service nodes of `node`,
// which `net` connects. `oracle` checks each client, from the traffic that `tap` decodes and from the
// world's own records in `ledger` and `fault_history`. `random` makes up whole runs, and `room` is
// the channel in them.
mod device;
mod discovery;
mod env;
pub mod explain;
mod fault;
mod fault_history;
mod ledger;
mod names;
mod net;
mod node;
mod oracle;
pub mod program;
mod prover;
mod random;
mod recordings;
mod rln;
mod room;
mod scheduler;
mod tap;
mod timeline;
mod topics;
mod world;

pub use device::{Application, ClientSpec, Request, Session};
pub use fault::{Fault, PagingBug};
pub use names::{ALICE, BOB, CAROL, CHAT, ClientId, NodeId, Seed, millis, secs, seed, topic};
pub use node::{NodeSpec, Software};
pub use oracle::{Promise, Violation};
pub use random::{Run, Scenario, SeedFailure, Summary, check_seeds};
pub use recordings::Recordings;
pub use room::{Membership, RoomCall};
pub use timeline::Timeline;
pub use waku_machine as machine;
pub use world::World;
