//! The frame and the pictures that pages share.

pub mod chunks;
pub mod graph;
pub mod lanes;
pub mod page;
