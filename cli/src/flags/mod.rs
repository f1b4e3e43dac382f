//! Flags that several commands share.

pub mod sizes;
pub mod target;
pub mod topo;
pub mod values;
