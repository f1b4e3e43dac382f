//! The caller's buffers. C gives only addresses, so lengths and placement are worked out here.

use std::ops::Range;

use quadrille_exec::{Buffers, DataType};

use crate::status::CError;

/// What a call takes on this rank, in elements.
pub struct Needs {
    pub input: u64,
    pub output: u64,
    /// In place, where the smaller buffer starts in the larger. `None` if it cannot be in place.
    pub own_start: Option<u64>,
}

/// # Safety
/// Each address must be null, or have the elements that `needs` says until the call ends.
pub unsafe fn buffers(
    data_type: DataType,
    [input, output]: [usize; 2],
    needs: &Needs,
    stream: Option<usize>,
) -> Result<Buffers<'static>, CError> {
    let input = span("input", input, needs.input, data_type)?;
    let output = span("output", output, needs.output, data_type)?;
    let overlaps = input.start.max(output.start) < input.end.min(output.end);
    let (input, output) = match (overlaps, input.len() <= output.len()) {
        (false, _) => (Some(input), output),
        (true, true) => (None, outer(input, output, needs, data_type)?),
        (true, false) => (None, outer(output, input, needs, data_type)?),
    };
    let parts = |span: Range<usize>| (span.start, span.len());
    // SAFETY: the caller's promise, and an input is kept only if it is apart from the output.
    Ok(unsafe { Buffers::from_raw(data_type, input.map(parts), parts(output), stream) })
}

fn span(name: &str, start: usize, len: u64, of: DataType) -> Result<Range<usize>, CError> {
    let bytes = len.checked_mul(of.bytes() as u64);
    let end = bytes.and_then(|bytes| start.checked_add(bytes.try_into().ok()?));
    let problem = match end {
        Some(end) if start != 0 || len == 0 => return Ok(start..end),
        Some(_) => "is NULL",
        None => "cannot be so long",
    };
    Err(invalid!(
        "`{name}` {problem}, but the call needs {len} elements there"
    ))
}

/// The one buffer of a call in place.
fn outer(
    smaller: Range<usize>,
    larger: Range<usize>,
    needs: &Needs,
    of: DataType,
) -> Result<Range<usize>, CError> {
    let own = needs
        .own_start
        .map(|start| larger.start + start as usize * of.bytes());
    match own == Some(smaller.start) {
        true => Ok(larger),
        false => Err(CError::invalid(
            "`input` and `output` overlap, but not as those of this call do in place",
        )),
    }
}
