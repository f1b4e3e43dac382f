//! JSON with one operation a line, which `diff` can compare and an error can point into.

use std::io::{Result, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// The keys of the file and of each schedule start a line.
const KEY_DEPTH_MAX: usize = 3;
/// So do the lists and objects in a list, down to a rank's operations.
const ITEM_DEPTH_MAX: usize = 6;

pub fn to_text(value: &impl Serialize) -> serde_json::Result<String> {
    let mut serializer = Serializer::with_formatter(Vec::new(), LineFormatter::default());
    value.serialize(&mut serializer)?;
    Ok(String::from_utf8_lossy(&serializer.into_inner()).into_owned() + "\n")
}

#[derive(Default)]
struct LineFormatter {
    /// The closing bracket of each open list or object.
    open: Vec<u8>,
}

impl LineFormatter {
    fn begin<W: ?Sized + Write>(&mut self, out: &mut W, brackets: &[u8; 2]) -> Result<()> {
        // A list directly in a list is a tuple, and stays on one line.
        if self.open.ends_with(b"}]") && self.open.len() <= ITEM_DEPTH_MAX {
            self.new_line(out)?;
        }
        self.open.push(brackets[1]);
        out.write_all(&brackets[..1])
    }

    fn end<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        out.write_all(self.open.pop().as_slice())
    }

    fn new_line<W: ?Sized + Write>(&self, out: &mut W) -> Result<()> {
        write!(out, "\n{:1$}", "", self.open.len())
    }
}

impl Formatter for LineFormatter {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.begin(out, b"[]")
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.end(out)
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.begin(out, b"{}")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.end(out)
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> Result<()> {
        if !first {
            out.write_all(b",")?;
        }
        match !first && self.open.len() <= KEY_DEPTH_MAX {
            true => self.new_line(out),
            false => Ok(()),
        }
    }
}
