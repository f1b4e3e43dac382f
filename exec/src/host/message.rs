//! A message on its way, as both kinds of link see it.
#![allow(unsafe_code)]

use quadrille_schedule::{Motion, Rank, Transfer};

use super::kernels::Kernel;
use crate::engine::Addresses;
use crate::signature::Signature;
use crate::span::Span;

/// This rank's end of one message.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub peer: Rank,
    pub sending: bool,
    /// Whether the header has come.
    pub opened: bool,
    /// What is sent, or where the result goes.
    pub data: Span,
    /// The address of what a received message is reduced with.
    pub operand: Option<usize>,
    /// The bytes of `data` that are dealt with.
    pub moved: usize,
}

/// What all messages of a call share.
pub(super) struct Terms {
    pub signature: Signature,
    pub kernel: Kernel,
    pub element_bytes: usize,
}

/// Precedes the data. The receiver accepts only the one that it would have written itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Header {
    pub bytes: u64,
    pub signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Blocked,
    Moved,
    Done,
}

pub(super) enum Fault {
    Broken,
    Unexpected(Header),
}

impl Message {
    #[inline]
    pub fn new(transfer: &Transfer, at: &Addresses) -> Self {
        let (data, operand) = match transfer.motion {
            Motion::Send(data) | Motion::Recv(data) => (data, None),
            // The side does not matter, since the kernels are commutative to the bit.
            Motion::RecvReduce { into, with, .. } => (into, Some(at.span(with).address)),
        };
        Self {
            peer: transfer.peer,
            sending: matches!(transfer.motion, Motion::Send(_)),
            opened: false,
            data: at.span(data),
            operand,
            moved: 0,
        }
    }

    #[inline]
    pub fn header(&self, terms: &Terms) -> Header {
        Header {
            bytes: self.data.bytes as u64,
            signature: terms.signature,
        }
    }

    /// Accepts the peer's header, or says what came instead.
    #[inline]
    pub fn open(&mut self, theirs: Header, terms: &Terms) -> Result<(), Fault> {
        self.opened = theirs == self.header(terms);
        self.opened.then_some(()).ok_or(Fault::Unexpected(theirs))
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.data.bytes - self.moved
    }

    /// The first byte that is not dealt with.
    #[inline]
    pub fn cursor(&self) -> *mut u8 {
        (self.data.address + self.moved) as *mut u8
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) -> Progress {
        self.moved += bytes;
        if self.remaining() == 0 {
            Progress::Done
        } else {
            Progress::Moved
        }
    }

    /// Copies or reduces the next part of a received message straight from where it arrived.
    ///
    /// # Safety
    /// The message's memory must be valid, and `arrived` readable for `bytes`, which must not
    /// exceed what remains and must be whole elements if they are to be reduced.
    #[inline]
    pub unsafe fn absorb(&mut self, arrived: *const u8, bytes: usize, terms: &Terms) -> Progress {
        // SAFETY: the caller's promise. An empty buffer's address may be null, so it is not touched.
        unsafe {
            match self.operand {
                _ if bytes == 0 => {}
                None => arrived.copy_to_nonoverlapping(self.cursor(), bytes),
                Some(start) => {
                    (terms.kernel)((start + self.moved) as _, arrived, self.cursor(), bytes)
                }
            }
        }
        self.advance(bytes)
    }
}
