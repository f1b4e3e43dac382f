//! The values and functions that the language adds to Starlark.

#![allow(
    unsafe_code,
    reason = "only in Starlark's derive of `ProvidesStaticType`"
)]

mod calls;
mod case;
mod current;
mod functions;
mod group;
mod group_methods;
mod layout;
mod messages;
mod slice;

pub(crate) use case::CaseView;
pub(crate) use current::{Interrupt, recycle, with_builder};
pub(crate) use functions::functions;
pub(crate) use group::GroupValue;
pub(crate) use layout::layout_methods;
pub(crate) use slice::SliceValue;
