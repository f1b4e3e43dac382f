//! Quadrille's schedules: the data that is checked and run.
