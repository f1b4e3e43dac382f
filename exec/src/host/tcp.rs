//! Messages over one non-blocking TCP connection: a header, then the bytes.
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::slice;

use socket2::Socket;

use super::message::{CallParams, HostMessage, IoStatus, LinkError, MessageHeader};

const HEADER_BYTES: usize = size_of::<MessageHeader>();
/// Small enough to be still in the cache when it is reduced.
const STAGING_BYTES: usize = 256 << 10;
/// Up to this much is worth copying twice to save a system call.
const READ_AHEAD_BYTES: usize = 16 << 10;

pub(super) struct TcpLink {
    pub socket: Socket,
    /// How much of the current message's header has been sent.
    header_sent: usize,
    /// Received bytes, of which those from `consumed` on are not yet used.
    staging: Vec<u8>,
    consumed: usize,
}

impl TcpLink {
    pub fn new(socket: Socket) -> io::Result<Self> {
        socket.set_tcp_nodelay(true)?;
        Ok(Self {
            socket,
            header_sent: 0,
            staging: Vec::with_capacity(STAGING_BYTES),
            consumed: 0,
        })
    }

    /// # Safety
    /// The message's memory must be valid.
    pub unsafe fn send(
        &mut self,
        message: &mut HostMessage,
        params: &CallParams,
    ) -> Result<IoStatus, LinkError> {
        // SAFETY: a header is three words without padding.
        let header: [u8; HEADER_BYTES] = unsafe { std::mem::transmute(message.header(params)) };
        let header = &header[self.header_sent..];
        let data = match message.remaining() {
            0 => &[],
            // SAFETY: the caller's promise.
            bytes => unsafe { slice::from_raw_parts(message.cursor(), bytes) },
        };
        let parts = [IoSlice::new(header), IoSlice::new(data)];
        let sent = (self.socket).send_vectored_with_flags(&parts, libc::MSG_NOSIGNAL);
        let Some(sent) = moved(sent)? else {
            return Ok(IoStatus::Blocked);
        };
        self.header_sent += sent.min(header.len());
        if sent < header.len() || message.advance(sent - header.len()) == IoStatus::Moved {
            return Ok(IoStatus::Moved);
        }
        self.header_sent = 0;
        Ok(IoStatus::Done)
    }

    /// # Safety
    /// The message's memory must be valid.
    pub unsafe fn receive(
        &mut self,
        message: &mut HostMessage,
        params: &CallParams,
    ) -> Result<IoStatus, LinkError> {
        let unit = message.operand.map_or(1, |_| params.element_bytes);
        let needed = if message.opened { unit } else { HEADER_BYTES };
        if self.staged().len() < needed {
            if message.opened && message.operand.is_none() {
                let start = message.cursor().cast::<MaybeUninit<u8>>();
                // SAFETY: the caller's promise. An open message that is not done has bytes left.
                let into = unsafe { slice::from_raw_parts_mut(start, message.remaining()) };
                let received = moved(self.socket.recv(into))?;
                return Ok(received.map_or(IoStatus::Blocked, |bytes| message.advance(bytes)));
            }
            let wanted = message.operand.map_or(0, |_| message.remaining());
            if !self.fill(wanted + READ_AHEAD_BYTES)? {
                return Ok(IoStatus::Blocked);
            }
        }
        if !message.opened {
            let Some(header) = self.staged().first_chunk::<HEADER_BYTES>() else {
                return Ok(IoStatus::Moved);
            };
            // SAFETY: any bytes are a header.
            let header = unsafe { header.as_ptr().cast::<MessageHeader>().read_unaligned() };
            message.open(header, params)?;
            self.consumed += HEADER_BYTES;
        }
        let bytes = self.staged().len().min(message.remaining()) / unit * unit;
        // SAFETY: those bytes are staged, whole elements, and no more than remain.
        let progress = unsafe { message.absorb(self.staged().as_ptr(), bytes, params) };
        self.consumed += bytes;
        Ok(progress)
    }

    fn staged(&self) -> &[u8] {
        &self.staging[self.consumed..]
    }

    /// Returns whether anything came.
    fn fill(&mut self, wanted: usize) -> Result<bool, LinkError> {
        self.staging.drain(..std::mem::take(&mut self.consumed));
        let spare = self.staging.spare_capacity_mut();
        let room = spare.len().min(wanted);
        let received = moved(self.socket.recv(&mut spare[..room]))?;
        let len = self.staging.len() + received.unwrap_or(0);
        // SAFETY: the kernel has written that many bytes of the spare capacity.
        unsafe { self.staging.set_len(len) };
        Ok(received.is_some())
    }
}

/// The bytes that a call moved; `None` if it would have had to wait.
fn moved(result: io::Result<usize>) -> Result<Option<usize>, LinkError> {
    use io::ErrorKind::{Interrupted, WouldBlock};
    match result {
        Ok(bytes @ 1..) => Ok(Some(bytes)),
        Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => Ok(None),
        Ok(0) | Err(_) => Err(LinkError::Broken),
    }
}
