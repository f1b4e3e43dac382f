use quadrille_algos::Library;
use quadrille_schedule::{BuildError, Case, Choice, Layout, instantiate, lower};

#[test]
fn every_algorithm_builds_and_finishes() {
    let library = Library::new();
    for name in Library::names() {
        let description = library.describe(&name).unwrap();
        assert!(!description.summary.is_empty(), "{name}");
        let mut built = 0;
        for ranks in 1..=9 {
            let case = Case::new(description.implements, Layout::blocks(ranks, 2).unwrap());
            match instantiate(&library, &Choice::named(&name), &case) {
                Ok(schedule) => {
                    assert!(
                        schedule
                            .programs()
                            .iter()
                            .all(|program| program.rejection().is_none()),
                        "{name} on {ranks}"
                    );
                    assert!(lower(&schedule).is_ok(), "{name} on {ranks}");
                    built += 1;
                }
                Err(BuildError::Precondition(_)) => {}
                Err(error) => panic!("{name} on {ranks}: {error}"),
            }
        }
        assert!(built >= 4, "{name}");
    }
}
