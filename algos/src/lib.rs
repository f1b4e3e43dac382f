//! Quadrille's schedule language and algorithm library.
