//! The language and the library, as far as they can be tested without the checker.

mod costs;
mod declarations;
mod errors;
mod files;
mod library;
mod operations;
mod page;
mod selection;

use quadrille_algos::{Allocator, Library};
use quadrille_schedule::{BuildError, Case, Choice, Collective, Layout, Schedule, instantiate};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator(std::alloc::System);

/// The schedule of the algorithm in `text`, on two ranks a node.
fn schedule(text: &str, ranks: u64) -> Result<Schedule, BuildError> {
    schedule_in(text, |collective| case(collective, ranks))
}

fn schedule_in(text: &str, case: impl FnOnce(Collective) -> Case) -> Result<Schedule, BuildError> {
    let library = Library::new();
    let description = library.define("test.star", text)?;
    instantiate(
        &library,
        &Choice::named("test.star"),
        &case(description.implements),
    )
}

fn case(collective: Collective, ranks: u64) -> Case {
    Case::new(collective, Layout::blocks(ranks, 2).unwrap())
}

/// A program whose function has this body, from line 2 on.
fn program(body: &str) -> String {
    format!(
        "def f(comm, input, output):\n    {}\nprogram(f)\n",
        body.replace('\n', "\n    ")
    )
}

#[track_caller]
fn assert_fails<T>(result: Result<T, BuildError>, parts: &[&str]) {
    let Err(error) = result else {
        panic!("no error with {parts:?}")
    };
    let message = error.to_string();
    assert!(
        parts.iter().all(|part| message.contains(part)),
        "{parts:?} are not all in: {message}"
    );
}
