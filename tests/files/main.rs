//! What every command does with the files that it reads and writes.

#[path = "../common/mod.rs"]
mod common;
mod memory;
mod outputs;
mod reports;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use self::common::Ran;

/// A folder of inputs for every command.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
        let copy = format!("cp -R '{examples}/failed_job' '{examples}/ring.star' .");
        folder.shell(&copy).assert_status(0);
        folder.write(
            "table.txt",
            "1048576 262144 float sum -1 50.00 20.97 36.70 0 51.00 20.56 35.98 0\n",
        );
        folder
    }

    /// Runs a line in which `q` is the command.
    fn shell(&self, line: &str) -> Ran {
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("q() {{ \"$0\" \"$@\"; }}; {line}")]);
        bash.arg(env!("CARGO_BIN_EXE_quadrille"));
        Ran::of(bash.env_remove("GITHUB_STEP_SUMMARY").current_dir(&self.0))
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
