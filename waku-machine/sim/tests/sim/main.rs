//! The simulator, and the client in it.

mod budgets;
mod seeds;
mod world;
