//! Reads a pickle as plain data. The opcodes that import or call anything are refused.

use super::error::{DumpError, VALUES_MAX};
use super::tree::{Datum, DumpTree};

pub(super) fn parse<'a>(bytes: &'a [u8], tree: &mut DumpTree<'a>) -> Result<Datum, DumpError> {
    let mut unpickler = Unpickler {
        rest: bytes,
        tree,
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Vec::new(),
        memo_max: bytes.len().min(VALUES_MAX),
    };
    loop {
        let offset = bytes.len() - unpickler.rest.len();
        let [opcode] = unpickler.array().ok_or(DumpError::CutShort)?;
        let done = match opcode {
            b'.' => return unpickler.stack.pop().ok_or(DumpError::Damaged(offset)),
            b'c' | b'R' | b'b' | b'i' | b'o' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => {
                return Err(DumpError::RunsCode(offset));
            }
            _ => unpickler.step(opcode),
        };
        if done.is_none() {
            return Err(match unpickler.rest.is_empty() {
                true => DumpError::CutShort,
                false if unpickler.is_full() => DumpError::TooLarge,
                false => DumpError::Damaged(offset),
            });
        }
    }
}

struct Unpickler<'a, 't> {
    rest: &'a [u8],
    tree: &'t mut DumpTree<'a>,
    stack: Vec<Datum>,
    marks: Vec<usize>,
    memo: Vec<Datum>,
    memo_max: usize,
}

impl<'a> Unpickler<'a, '_> {
    #[inline(always)]
    fn step(&mut self, opcode: u8) -> Option<()> {
        let value = match opcode {
            b'h' => self.recall::<1>()?,
            b'j' => self.recall::<4>()?,
            b'q' => return self.unsigned::<1>().and_then(|it| self.remember(it)),
            b'r' => return self.unsigned::<4>().and_then(|it| self.remember(it)),
            0x94 => return self.remember(self.memo.len()),
            b'(' => {
                self.marks.push(self.stack.len());
                return (self.marks.len() <= VALUES_MAX).then_some(());
            }
            b'e' | b'u' => return self.marks.pop().and_then(|mark| self.fill(mark)),
            b'a' => return self.fill(self.stack.len().checked_sub(1)?),
            b's' => return self.fill(self.stack.len().checked_sub(2)?),
            b']' | b')' => Datum::List(self.container()?),
            b'}' => Datum::Dict(self.container()?),
            b't' => self.marks.pop().and_then(|mark| self.tuple(mark))?,
            0x85..=0x87 => self.tuple(self.stack.len().checked_sub(usize::from(opcode - 0x84))?)?,
            b'K' => Datum::Int(self.unsigned::<1>()? as i64),
            b'M' => Datum::Int(self.unsigned::<2>()? as i64),
            b'J' => Datum::Int(i32::from_le_bytes(self.array()?).into()),
            0x8a => self
                .unsigned::<1>()
                .and_then(|len| self.take(len))
                .map(long)?,
            0x88 => Datum::Int(1),
            0x89 => Datum::Int(0),
            b'N' => Datum::Nothing,
            b'G' => self.array::<8>().map(|_| Datum::Nothing)?,
            0x8c | b'U' | b'C' => self.text::<1>()?,
            b'X' | b'T' | b'B' => self.text::<4>()?,
            0x8d | 0x8e => self.text::<8>()?,
            0x80 => return self.array::<1>().map(drop),
            0x95 => return self.array::<8>().map(drop),
            _ => return None,
        };
        self.stack.push(value);
        (self.stack.len() <= VALUES_MAX).then_some(())
    }

    fn is_full(&self) -> bool {
        self.tree.is_full() || self.stack.len().max(self.marks.len()) > VALUES_MAX
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let taken = self.rest.split_off(..len);
        if taken.is_none() {
            self.rest = &[];
        }
        taken
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline(always)]
    fn unsigned<const N: usize>(&mut self) -> Option<usize> {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&self.array::<N>()?);
        u64::from_le_bytes(bytes).try_into().ok()
    }

    fn text<const N: usize>(&mut self) -> Option<Datum> {
        let text = self.unsigned::<N>().and_then(|len| self.take(len))?;
        (!self.tree.is_full()).then(|| self.tree.add_text(text.into()))
    }

    fn container(&mut self) -> Option<u32> {
        (!self.tree.is_full()).then(|| self.tree.add_container())
    }

    #[inline(always)]
    fn recall<const N: usize>(&mut self) -> Option<Datum> {
        let index = self.unsigned::<N>()?;
        self.memo.get(index).copied()
    }

    #[inline(always)]
    fn remember(&mut self, index: usize) -> Option<()> {
        let top = *self.stack.last()?;
        if index >= self.memo.len() {
            (index < self.memo_max).then_some(())?;
            self.memo.resize(index + 1, Datum::Nothing);
        }
        self.memo[index] = top;
        Some(())
    }

    /// Moves the values from `mark` on into the container below them.
    fn fill(&mut self, mark: usize) -> Option<()> {
        let (Datum::List(container) | Datum::Dict(container)) =
            *self.stack.get(mark.checked_sub(1)?)?
        else {
            return None;
        };
        self.tree.extend(container, &self.stack[mark..]);
        self.stack.truncate(mark);
        (!self.tree.is_full()).then_some(())
    }

    fn tuple(&mut self, mark: usize) -> Option<Datum> {
        let container = self.container()?;
        self.tree.extend(container, self.stack.get(mark..)?);
        self.stack.truncate(mark);
        Some(Datum::List(container))
    }
}

/// A little-endian two's complement number.
fn long(bytes: &[u8]) -> Datum {
    let is_negative = bytes.last().is_some_and(|&high| high >= 0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; 8];
    match wide.get_mut(..bytes.len()) {
        Some(low) => low.copy_from_slice(bytes),
        None => return Datum::Nothing,
    }
    Datum::Int(i64::from_le_bytes(wide))
}
