//! Write a collective algorithm once, check it, and run it on CPUs or through NCCL.
//!
//! Algorithms are usually written in the schedule language and found through a [`Library`]. The
//! [`build`] function makes the same schedules from Rust. Here each of two ranks adds the other's
//! input to its own:
//!
//! ```
//! use quadrille::{Case, Collective, Comm, Kind, Layout, Placement, Side, Spec, Verdict, build, check};
//!
//! let case = Case::new(Collective::Allreduce, Layout::single_node(2)?);
//! let draft = build(Spec::new("swap"), &case, |rank| {
//!     let (Some(input), Some(output)) = (rank.input(), rank.output()) else { return Ok(()) };
//!     let (peer, side) = if rank.rank().0 == 0 { (1, Side::Right) } else { (0, Side::Left) };
//!     let send = rank.isend(Comm::WORLD, input, peer)?;
//!     let receive = rank.ireduce_from(Comm::WORLD, output, input, peer, side)?;
//!     rank.wait([send, receive])
//! })?;
//! assert_eq!(check(&draft.clone().without_calls()?).verdict(), Verdict::Ok);
//!
//! // In place, the receive overwrites what the send is still reading.
//! let in_place = draft.placed(Placement::InPlace).unwrap().without_calls()?;
//! assert_eq!(check(&in_place).findings[0].kind, Kind::Race);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Communicator`] runs collectives. [`sweep`], [`simulate`] and [`replay`] do what the commands
//! `check`, `sim` and `replay` do. With `default-features = false`, the command's dependencies are left out.

mod tasks;

pub use quadrille_algos::{Allocator, Description, Library, Parameter};
pub use quadrille_check::{
    Finding, Kind, Label, Report, Severity, Verdict, Verified, check, verify,
};
pub use quadrille_exec::{
    Aborter, Backend, Buffers, Call, Communicator, DataType, DeviceMemory, Element, Error,
    ErrorKind, Launch, Options, OwnedBuffers, ReduceOp, Request, bf16, f16,
};
pub use quadrille_schedule::{
    Allowances, Arguments, BuildError, Case, Choice, Collective, Comm, Counts, Draft, Layout,
    LayoutError, Lengths, Location, Members, Param, Placement, PostedRequest, Rank, RankBuilder,
    Schedule, ScheduleFile, Side, Slice, Spec, Stop, UnknownDataType, build, instantiate,
};
pub use quadrille_topo::Topology;
pub use quadrille_traces::diagnosis::Diagnosis;
pub use tasks::{InputError, Simulated, SimulatedTime, Swept, replay, simulate, sweep, topology};
