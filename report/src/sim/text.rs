//! The report for a terminal.

use itertools::Itertools;
use quadrille_driver::simulate::{Simulation, Simulator};

use super::words;
use crate::findings;
use crate::terminal::{BOLD, paint, printable};

/// Up to this many algorithms get a column each.
const COLUMNS_MAX: usize = 4;

pub fn render(simulator: &Simulator<'_>, simulation: &Simulation) -> String {
    let title = paint(
        BOLD,
        &match &simulation.entries[..] {
            [only] => format!(
                "{} on {}",
                only.candidate.target.name,
                simulator.topology.description().name
            ),
            _ => words::title(simulator, simulation),
        },
    );
    let mut heading = vec![format!(
        "{title}: {}",
        words::circumstances(simulator, simulation)
    )];
    heading.extend(words::setting(simulator).iter().map(|line| printable(line)));
    let mut paragraphs = vec![heading.join("\n")];
    let mut lines = Vec::new();
    match &simulation.entries[..] {
        [] => {}
        [only] => {
            paragraphs.push(words::sweep(simulator.topology, simulation, only).text());
            let path = only
                .at(simulation.focus)
                .map(words::path)
                .unwrap_or_default();
            let at = words::size(simulation, simulation.focus);
            lines.extend((!path.is_empty()).then(|| format!("critical path at {at}:")));
            lines.extend(path.iter().map(|line| format!("  {line}")));
        }
        entries => {
            if simulation.sizes.len() > 1 {
                paragraphs.extend(
                    (entries.len() <= COLUMNS_MAX).then(|| words::matrix(simulation).text()),
                );
                paragraphs.push(words::winning_ranges(simulation).text());
            }
            paragraphs.push(words::at_focus(simulator.topology, simulation).text());
        }
    }
    lines.extend(words::bound(simulator, simulation).filter(|_| !simulation.entries.is_empty()));
    lines.extend(words::remarks(simulator, simulation));
    paragraphs.push(lines.iter().map(|line| printable(line)).join("\n"));
    let findings = simulation
        .refused
        .iter()
        .map(|(_, report)| findings::of_report(report));
    findings.chain([paragraphs.join("\n\n")]).collect()
}
