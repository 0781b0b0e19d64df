//! The simulator, and the client in it.

mod budgets;
mod control;
mod explain;
mod hardships;
mod low_power;
mod outcomes;
mod recordings;
mod relay;
mod rln;
mod seeds;
mod shrunk;
mod traffic;
mod world;
