//! The simulator, and the client in it.

mod seeds;
mod world;
