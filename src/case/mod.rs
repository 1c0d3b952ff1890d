//! Cases, plans and commands, and the controller's decisions about them.

pub mod command;
pub mod docket;
pub mod journal;
pub mod plan;
pub mod select;
mod state;

pub use docket::Docket;
pub use plan::Plan;
pub use state::{Case, Claim, Evidence, Origin, Outcome, State, Step};
