//! How a long task speaks before it returns.

/// `()` is a listener that ignores everything.
pub trait Listener: Sync {
    /// What is being done now.
    fn progress(&self, _text: &str) {}

    /// Something that was asked for has been changed.
    fn note(&self, _text: &str) {}

    /// Some input is damaged or was not used.
    fn warn(&self, _text: &str) {}

    /// Why each call gets its algorithm.
    fn explain(&self, _lines: &[String]) {}
}

impl Listener for () {}
