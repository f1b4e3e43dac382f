//! The CUDA driver: devices, contexts, and the parts built on them.

pub mod device;
mod graph;
mod mapped;
pub mod memory;
mod module;
pub mod stream;
