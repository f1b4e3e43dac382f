//! Rebuilds the crate when a file is added to the embedded library.

fn main() {
    println!("cargo::rerun-if-changed=library");
}
