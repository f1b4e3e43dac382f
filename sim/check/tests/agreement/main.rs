//! Holds the checker to an independent, exhaustive explorer, on random schedules and on mutants.
//!
//! `QUADRILLE_CASES` sets how many cases each test tries and `QUADRILLE_SEED` the first seed. With
//! `--nocapture`, each prints what its cases were like.

mod compare;
mod explorer;
mod faults;
mod known;
mod library;
mod msccl;
mod mutate;
mod plans;
mod random;
mod schedules;
mod script;
mod statistics;
mod sweeps;
