//! The simulator, and the client in it.

mod budgets;
mod control;
mod explain;
mod hardships;
mod outcomes;
mod relay;
mod seeds;
mod shrunk;
mod world;
