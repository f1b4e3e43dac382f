//! Q
fn main() {}
