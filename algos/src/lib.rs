//! Quadrille's schedule language and algorithm library.
//!
//! An algorithm is a Starlark function that says what one rank does. A [`Library`] finds it by name
//! or path and evaluates it for a case. This crate does not know how a schedule is checked or run.
//!
//! ```
//! use quadrille_algos::Library;
//! use quadrille_schedule::{Case, Choice, Collective, Layout, instantiate};
//!
//! let case = Case::new(Collective::Allreduce, Layout::single_node(4)?);
//! let schedule = instantiate(&Library::new(), &Choice::named("allreduce/ring"), &case)?;
//! assert_eq!(schedule.programs().len(), 4);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![allow(
    unexpected_cfgs,
    reason = "Starlark's macros name a target that rustc does not know"
)]

mod algorithm;
mod allocator;
mod cases;
mod condition;
mod convert;
mod declaration;
mod files;
mod guard;
mod library;
mod limits;
mod loader;
mod names;
mod parse;
mod read;
mod resolver;
mod script;
mod select;
mod starter;
mod values;
mod workers;

pub use allocator::Allocator;
pub use declaration::{Cost, Description, Parameter};
pub use library::Library;
#[doc(hidden)]
pub use read::{is_schedule_file, sought_files};
pub use select::{RuleDecision, RuleOutcome, SelectionStep};
pub use starter::starter;
