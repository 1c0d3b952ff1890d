//! The decisions of the consumer and of the redrive worker.
//!
//! State, an input and `now` go in; records to write and calls to make come out. Nothing here
//! waits or reads a clock, so a simulation can crash it anywhere.

pub mod consume;
pub mod redrive;
