//! Quadrille's checker.
