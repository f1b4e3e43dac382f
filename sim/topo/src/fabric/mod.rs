//! The network between nodes: its description, its switches and its paths.

mod dragonfly;
mod network;
mod router;
mod spec;
mod torus;
mod tree;

pub(crate) use network::{FabricGraph, hash_pair};
pub(crate) use router::FabricRouter;
pub use spec::{Fabric, FabricKind, Routing, Switch};
