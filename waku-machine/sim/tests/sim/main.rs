//! The simulator, and the client in it.

mod budgets;
mod control;
mod relay;
mod seeds;
mod world;
