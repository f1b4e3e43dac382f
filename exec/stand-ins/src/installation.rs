//! The side of the stand-ins that tests call: a folder in which programs find them.

use std::fs::create_dir_all;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use tempfile::TempDir;

/// The stand-ins, laid out as on a machine whose NCCL and NVRTC came with PyTorch: the driver on
/// the library path, and the other two inside the wheels of a virtual environment.
pub struct Installation {
    root: TempDir,
    /// Compiled kernels, which are kept from one test to the next.
    cache: PathBuf,
}

impl Installation {
    /// Where the driver is, below [`Installation::root`].
    pub const DRIVER: &str = "driver/libcuda.so";
    /// Where NCCL is.
    pub const NCCL: &str = "venv/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2";
    /// Where NVRTC is.
    pub const NVRTC: &str = "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13";

    /// Links the shared library, which Cargo has built beside the running test, under each name.
    pub fn new() -> io::Result<Self> {
        let library = env::current_exe()?.with_file_name("libquadrille_stand_ins.so");
        let library = library.canonicalize()?;
        let cache = library.with_file_name("stand-in-kernels");
        create_dir_all(&cache)?;
        let root = tempfile::tempdir()?;
        for name in [Self::DRIVER, Self::NCCL, Self::NVRTC] {
            let link = root.path().join(name);
            create_dir_all(link.parent().expect("each name has a folder"))?;
            symlink(&library, link)?;
        }
        Ok(Self { root, cache })
    }

    /// The folder that holds everything. It is removed on drop.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// The environment in which a program finds the stand-ins before any real library.
    pub fn variables(&self) -> [(&'static str, PathBuf); 3] {
        [
            ("LD_LIBRARY_PATH", self.root().join("driver")),
            ("VIRTUAL_ENV", self.root().join("venv")),
            ("STAND_IN_CACHE", self.cache.clone()),
        ]
    }

    /// A command that runs `program` against the stand-ins.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.envs(self.variables());
        command
    }
}
