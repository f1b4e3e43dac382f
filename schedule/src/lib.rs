//! Quadrille's vocabulary. A [`Schedule`] is data: the language, the importers and the Rust
//! [builder](build) produce it; the checker and the executors only consume it.
//!
//! This crate knows neither the language nor any hardware.

pub mod abort;
mod build;
mod case;
mod catalog;
mod choice;
mod collective;
mod counts;
mod error;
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
mod program;
mod rank;
mod rejection;
mod rules;
mod schedule;
mod shape;
mod size;
mod source;
mod spec;
mod stored;
pub mod text;

pub use build::{Arguments, Comm, RankBuilder, Request, Stop, build};
pub use case::{Case, Lengths, Placement};
pub use catalog::{Catalog, Selected};
pub use choice::{Choice, ChoiceKind, Param};
pub use collective::{Collective, Extent, UnknownCollective};
pub use counts::Counts;
pub use error::BuildError;
pub use group::Group;
pub use layout::{Layout, LayoutError, Level};
pub use link::instantiate;
pub use lower::{LowerError, lower};
pub use matching::Matching;
pub use meeting::Meeting;
pub use observed::Observed;
pub use op::{
    Action, Call, ContextId, Expectation, Join, MeetingId, Op, OpRef, Side, SliceId, SpanId,
};
pub use plan::{
    Binding, CommunicatorSplit, Memory, Motion, Overlap, Plan, PlanError, Region, Step, Transfer,
    plan,
};
pub use position::{Buffer, Fraction, Position, Slice};
pub use program::Program;
pub use rank::{Members, Rank};
pub use rejection::Rejection;
pub use rules::{Entry, Rule, Rules, Spread};
pub use schedule::{Alternative, Callee, Draft, Link, Schedule};
pub use shape::{Length, Shape};
pub use size::Size;
pub use source::{Location, Site, Source};
pub use spec::{Allowances, Reads, Spec};
pub use stored::ScheduleFile;
