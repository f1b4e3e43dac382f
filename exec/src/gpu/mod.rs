//! The GPU back ends.

use crate::control::{Group, Watch};
use crate::transport::Transport;
use crate::{Error, ErrorKind};

fn missing() -> Error {
    Error::new(ErrorKind::NotSupported, "this build has no GPU back end")
}

pub(crate) fn open_nccl(_: &Group, _: &mut Watch) -> Result<Box<dyn Transport>, Error> {
    Err(missing())
}

pub(crate) fn open_cuda(_: &Group, _: &mut Watch) -> Result<Box<dyn Transport>, Error> {
    Err(missing())
}

/// Memory on a GPU.
pub enum DeviceMemory {}

#[allow(missing_docs)]
impl DeviceMemory {
    pub fn new(_device: usize, _bytes: usize) -> Result<Self, Error> {
        Err(missing())
    }
    pub fn address(&self) -> usize {
        match *self {}
    }
    pub fn bytes(&self) -> usize {
        match *self {}
    }
    pub fn upload(&mut self, _: &[u8]) -> Result<(), Error> {
        match *self {}
    }
    pub fn download(&self, _: &mut [u8]) -> Result<(), Error> {
        match *self {}
    }
}

/// What was found of one thing that the GPU back ends need.
pub struct Probe {
    /// The thing.
    pub name: &'static str,
    /// What was found, or why not.
    pub found: Result<String, String>,
}

/// Looks for all that the GPU back ends need.
pub fn probe() -> Vec<Probe> {
    Vec::new()
}
