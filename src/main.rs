//! The `quadrille` command.

use std::process::ExitCode;

use mimalloc::MiMalloc;
use quadrille::Allocator;

/// Evaluating a million ranks is mostly small allocations on several threads.
#[global_allocator]
static ALLOCATOR: Allocator<MiMalloc> = Allocator(MiMalloc);

fn main() -> ExitCode {
    quadrille_cli::main(std::env::args_os()).into()
}
