//! The whole library under the default sweep.

use std::time::Instant;

use quadrille::Library;

use crate::quadrille;

/// With `--nocapture` it prints how long each sweep took.
#[test]
#[ignore = "takes minutes on a release build"]
fn every_algorithm_passes_the_default_sweep_strictly() {
    for name in Library::names() {
        let start = Instant::now();
        let ran = quadrille(&format!("check {name} --strict --json"));
        assert_eq!(ran.status, 0, "{name}\n{}{}", ran.stdout, ran.stderr);
        let cases = &ran.json()["covered"]["cases"];
        println!(
            "{:6.2} s  {name}, {cases} cases",
            start.elapsed().as_secs_f64()
        );
    }
}
