//! Q
fn main(){}
