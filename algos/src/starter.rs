//! The file that a new algorithm starts from.

use quadrille_schedule::{BuildError, Collective};

use crate::Library;

const GUIDE: &str = include_str!("starter/guide.star");

/// The text of a short, correct algorithm for `collective` to start editing from, under a summary of
/// the language. For [`Collective::Custom`] it is a program.
pub fn starter(collective: Collective) -> Result<String, BuildError> {
    use Collective::*;
    let example = match collective.even() {
        Allreduce => include_str!("starter/allreduce.star"),
        Custom => include_str!("starter/program.star"),
        even @ (Allgather | ReduceScatter) => Library::source(&format!("{even}/ring"))?,
        Broadcast => Library::source("broadcast/binomial")?,
        even => Library::source(&format!("{even}/linear"))?,
    };
    Ok(format!("{GUIDE}\n{example}"))
}
