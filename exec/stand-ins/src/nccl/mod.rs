//! NCCL, between processes on one host.

mod arithmetic;
mod communicator;
mod group;
mod kernel;
mod library;
mod mesh;
