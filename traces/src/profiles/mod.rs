//! Reads profiles of jobs that ran: Chakra, PyTorch's execution traces and Kineto.

mod chakra;
mod execution;
mod kineto;
mod profile;

use std::sync::Arc;

pub use self::chakra::read as read_chakra;
use crate::evidence::Evidence;

/// Reads `text` if it is an execution trace or a Kineto trace.
pub fn read_json(file: &Arc<str>, text: &str) -> Option<Result<Evidence, String>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let profile = if pattern!(r#""traceEvents"\s*:\s*\["#).is_match(text) {
        kineto::read(text)
    } else if pattern!(r#"(?s)"nodes"\s*:\s*\[.*"(?:ctrl_deps|op_schema|record_param_comms)""#)
        .is_match(text)
    {
        execution::read(text)
    } else {
        return None;
    };
    Some(
        profile
            .map_err(|error| error.to_string())
            .and_then(|profile| profile.into_evidence(file)),
    )
}
