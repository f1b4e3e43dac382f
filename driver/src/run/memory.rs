//! One rank's buffers for one call: filled, lent to the communicator, and checked.

use anyhow::Context;
use quadrille_exec::{Buffers, DataType, DeviceMemory};
use quadrille_schedule::{Placement, Rank};

use super::reference::{Contents, Problem};

/// As in nccl-tests and the MPI benchmarks, buffers start on a page.
const ALIGNMENT: usize = 4096;
/// Bytes after each buffer that the call must leave alone.
const GUARD: [u8; 64] = [0xa5; 64];

pub struct Operands {
    data_type: DataType,
    given: Contents,
    expected: Contents,
    /// `None` in place.
    input: Option<GuardedBuffer>,
    output: GuardedBuffer,
    /// Where the input and the output start in their buffer.
    starts: [usize; 2],
}

impl Operands {
    pub fn new(
        problem: &Problem,
        rank: Rank,
        placement: Placement,
        device: Option<usize>,
    ) -> anyhow::Result<Self> {
        let (given, expected) = (problem.input(rank), problem.output(rank));
        let own_part = |inner: &Contents, outer: &Contents| {
            let is_nested = (1..outer.part_count()).contains(&inner.part_count());
            match placement {
                Placement::InPlace if is_nested => outer.offset(rank.index()),
                _ => 0,
            }
        };
        let buffer = |bytes| GuardedBuffer::new(bytes, device);
        let (input, output) = match placement {
            Placement::InPlace => (None, buffer(given.bytes().max(expected.bytes()))?),
            Placement::OutOfPlace => (Some(buffer(given.bytes())?), buffer(expected.bytes())?),
        };
        Ok(Self {
            data_type: problem.data_type,
            input,
            output,
            starts: [own_part(&given, &expected), own_part(&expected, &given)],
            given,
            expected,
        })
    }

    /// `problem` must differ only in its salt.
    pub fn change_data(&mut self, problem: &Problem, rank: Rank) {
        (self.given, self.expected) = (problem.input(rank), problem.output(rank));
    }

    /// Writes the input, and makes the rest of the output wrong.
    pub fn load(&mut self) -> anyhow::Result<()> {
        self.expected
            .poison(&mut self.output.host()[self.starts[1]..]);
        let input = self.input.as_mut().unwrap_or(&mut self.output);
        self.given.write(&mut input.host()[self.starts[0]..]);
        self.input.iter_mut().try_for_each(GuardedBuffer::upload)?;
        self.output.upload()
    }

    pub fn buffers(&mut self) -> Buffers<'_> {
        if self.output.device.is_none() {
            let input = self.input.as_mut().map(|input| &*input.host());
            return Buffers::bytes(self.data_type, input, self.output.host());
        }
        let input = self.input.as_ref().and_then(|input| input.device.as_ref());
        let output = self.output.device.as_mut().expect("it was just seen");
        Buffers::device(self.data_type, input, output)
    }

    /// Wrong elements of the output, changed ones of a separate input, and overrun buffers.
    pub fn count_wrong(&mut self) -> anyhow::Result<u64> {
        let mut wrong = 0;
        for buffer in self.input.iter_mut().chain([&mut self.output]) {
            buffer.download()?;
            wrong += u64::from(!buffer.host().ends_with(&GUARD));
        }
        if let Some(input) = &mut self.input {
            wrong += self.given.count_wrong(input.host());
        }
        Ok(wrong + (self.expected).count_wrong(&self.output.host()[self.starts[1]..]))
    }
}

/// Host memory, and for a GPU back end its twin on the device.
struct GuardedBuffer {
    storage: Vec<u8>,
    start: usize,
    device: Option<DeviceMemory>,
}

impl GuardedBuffer {
    fn new(bytes: usize, device: Option<usize>) -> anyhow::Result<Self> {
        let mut storage = Vec::<u8>::new();
        (storage.try_reserve_exact(ALIGNMENT + bytes + GUARD.len()))
            .with_context(|| format!("cannot allocate {bytes} bytes"))?;
        let start = storage.as_ptr().align_offset(ALIGNMENT);
        storage.resize(start + bytes, 0);
        storage.extend(GUARD);
        let twin = |device| DeviceMemory::new(device, bytes + GUARD.len());
        Ok(Self {
            storage,
            start,
            device: device.map(twin).transpose()?,
        })
    }

    fn host(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }

    fn upload(&mut self) -> anyhow::Result<()> {
        let upload = |device: &mut DeviceMemory| device.upload(&self.storage[self.start..]);
        Ok(self.device.iter_mut().try_for_each(upload)?)
    }

    fn download(&mut self) -> anyhow::Result<()> {
        let download = |device: &DeviceMemory| device.download(&mut self.storage[self.start..]);
        Ok(self.device.iter().try_for_each(download)?)
    }
}
