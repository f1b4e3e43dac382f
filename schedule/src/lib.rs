//! Quadrille's vocabulary. A [`Schedule`] is data: the language, the importers and the Rust
//! [builder](build) produce it; the checker and the executors only consume it.
//!
//! This crate knows neither the language nor any hardware.

pub mod abort;
mod build;
mod case;
mod catalog;
mod collective;
pub mod console;
mod counts;
mod group;
mod layout;
pub mod limits;
mod link;
mod lower;
mod matching;
mod meeting;
pub mod msccl;
mod observed;
mod op;
mod plan;
mod position;
mod rejection;
mod rules;
mod schedule;
mod shape;
mod size;
mod source;
mod stored;
pub mod text;

pub use build::{Arguments, BuildError, Comm, RankBuilder, Request, Stop, build};
pub use case::{Case, Lengths, Placement};
pub use catalog::{Catalog, Choice, ChoiceKind, Param, Selected, instantiate};
pub use collective::{Collective, Extent, UnknownCollective};
pub use counts::Counts;
pub use group::{Group, Members, Rank};
pub use layout::{Layout, LayoutError, Level};
pub use link::{Alternative, Callee, Link};
pub use lower::{LowerError, lower};
pub use matching::Matching;
pub use meeting::{Meeting, MeetingId};
pub use observed::Observed;
pub use op::{Action, Call, ContextId, Expectation, Join, Op, OpRef, Side, SliceId, SpanId};
pub use plan::{
    Binding, CommunicatorSplit, Memory, Motion, Overlap, Plan, PlanError, Region, Step, Transfer,
    plan,
};
pub use position::{Buffer, Fraction, Position, Slice};
pub use rejection::Rejection;
pub use rules::{Entry, Rule, Rules, Spread};
pub use schedule::{Allowances, Draft, Program, Reads, Schedule, Spec};
pub use shape::{Length, Shape};
pub use size::Size;
pub use source::{Location, Site, Source};
pub use stored::ScheduleFile;
