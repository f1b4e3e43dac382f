//! Quadrille's executor.
