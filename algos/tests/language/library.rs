//! A quick pass of the checker over the library. The whole sweep is a test of the command.

use quadrille_algos::{Description, Library, starter};
use quadrille_check::{check, verify};
use quadrille_schedule::{
    BuildError, Case, Choice, Collective, Layout, Param, Placement, Rank, instantiate,
};
use rayon::prelude::*;

#[test]
fn every_algorithm_is_right() {
    let (library, names) = (Library::new(), Library::names());
    assert!(names.len() >= 50);
    let faults: Vec<String> = names
        .par_iter()
        .filter_map(|name| first_fault(&library, name))
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_starter_is_right() {
    for collective in Collective::all() {
        let library = Library::new();
        let description = library
            .define("new.star", &starter(collective).unwrap())
            .unwrap();
        assert_eq!(description.implements.even(), collective.even());
        assert_eq!(first_fault(&library, "new.star"), None);
    }
}

fn first_fault(library: &Library, name: &str) -> Option<String> {
    let description = library.describe(name).unwrap();
    assert!(!description.summary.is_empty(), "{name} has no docstring");
    let mut checked = 0;
    for (case, choice) in itertools::iproduct!(cases(description.implements), choices(&description))
    {
        let fault = match instantiate(library, &choice, &case) {
            Ok(schedule) => check(&schedule)
                .findings
                .pop()
                .or_else(|| verify(&schedule).err()?.findings.pop())
                .map(|finding| finding.message),
            Err(BuildError::Precondition(_)) => continue,
            Err(error) => Some(error.to_string()),
        };
        if let Some(fault) = fault {
            return Some(format!(
                "{choice}, {} on {}, root {}, {}: {fault}",
                case.collective,
                case.layout.nodes(),
                case.root,
                case.placement
            ));
        }
        checked += 1;
    }
    (checked < 5).then(|| format!("{name} admits only {checked} cases"))
}

fn cases(implements: Collective) -> Vec<Case> {
    let blocks = [
        (1, 1),
        (2, 1),
        (3, 3),
        (4, 2),
        (5, 2),
        (6, 3),
        (7, 4),
        (8, 2),
        (9, 3),
        (13, 5),
        (16, 4),
    ];
    let mut layouts: Vec<Layout> = blocks
        .map(|(ranks, per_node)| Layout::blocks(ranks, per_node).unwrap())
        .into();
    layouts.push(Layout::from_nodes([0, 1, 1, 0, 2, 2]).unwrap());
    let mut cases = Vec::new();
    for (layout, collective) in itertools::iproduct!(layouts, [implements.even(), implements]) {
        let last = if collective.has_root() {
            layout.ranks() - 1
        } else {
            0
        };
        for (root, placement) in itertools::iproduct!(
            [0, last / 2, last],
            [Placement::OutOfPlace, Placement::InPlace]
        ) {
            let case = Case {
                root: Rank(root),
                placement,
                ..Case::new(collective, layout.clone())
            };
            if (placement == Placement::OutOfPlace || collective.has_in_place_form())
                && !cases.contains(&case)
            {
                cases.push(case);
            }
        }
    }
    cases
}

/// Each declared value of each parameter.
pub fn choices(description: &Description) -> Vec<Choice> {
    let mut choices = vec![Choice::named(&description.name)];
    for parameter in &description.params {
        let with = |choice: &Choice, value: &Param| {
            let mut choice = choice.clone();
            choice.params.insert(parameter.name.clone(), value.clone());
            choice
        };
        choices = itertools::iproduct!(&choices, &parameter.values)
            .map(|(choice, value)| with(choice, value))
            .collect();
    }
    choices
}
