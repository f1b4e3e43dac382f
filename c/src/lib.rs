//! Quadrille's C interface. `include/quadrille.h` is its reference.
//!
//! Every pointer that comes in is null or is what the header says. That is the one safety condition
//! of all the functions here.

#![allow(unsafe_code)]

#[macro_use]
mod status;

mod call;
mod comm;
mod memory;
mod options;
mod pointers;
mod request;

#[global_allocator]
static ALLOCATOR: quadrille_algos::Allocator = quadrille_algos::Allocator(std::alloc::System);
