//! The caller's buffers. C gives only addresses, so lengths and placement are worked out here.

use std::ops::Range;

use quadrille_exec::{Buffers, DataType, OwnedBuffers};

use crate::status::CError;

/// What a call takes on this rank, in elements.
pub struct Needs {
    pub input: u64,
    pub output: u64,
    /// In place, where the smaller buffer starts in the larger. `None` if it cannot be in place.
    pub own_start: Option<u64>,
}

pub struct RawMemory {
    data_type: DataType,
    /// `None` in place.
    input: Option<Range<usize>>,
    output: Range<usize>,
    stream: Option<usize>,
}

impl RawMemory {
    /// # Safety
    /// Each address must be null, or have the elements that `needs` says until the call ends.
    pub unsafe fn new(
        data_type: DataType,
        [input, output]: [usize; 2],
        needs: &Needs,
        stream: Option<usize>,
    ) -> Result<Self, CError> {
        let input = span("input", input, needs.input, data_type)?;
        let output = span("output", output, needs.output, data_type)?;
        let overlaps = input.start.max(output.start) < input.end.min(output.end);
        let (input, output) = match (overlaps, input.len() <= output.len()) {
            (false, _) => (Some(input), output),
            (true, true) => (None, outer(input, output, needs, data_type)?),
            (true, false) => (None, outer(output, input, needs, data_type)?),
        };
        Ok(Self {
            data_type,
            input,
            output,
            stream,
        })
    }
}

fn span(name: &str, start: usize, len: u64, of: DataType) -> Result<Range<usize>, CError> {
    let bytes = usize::try_from(len)
        .ok()
        .and_then(|len| len.checked_mul(of.bytes()));
    let end = bytes.and_then(|bytes| start.checked_add(bytes));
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

// SAFETY: whoever called `new` vouched for the memory, and moving this moves only addresses.
unsafe impl OwnedBuffers for RawMemory {
    fn buffers(&mut self) -> Buffers<'_> {
        let parts = |span: &Range<usize>| (span.start, span.len());
        let (input, output) = (self.input.as_ref().map(parts), parts(&self.output));
        // SAFETY: as above, and `new` keeps an input only if it is apart from the output.
        unsafe { Buffers::from_raw(self.data_type, input, output, self.stream) }
    }
}
