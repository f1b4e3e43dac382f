//! The library on its GPU back ends, against the stand-ins.

#![allow(unsafe_code)]

mod calls;
mod failures;
mod job;
mod kernels;
mod streams;
