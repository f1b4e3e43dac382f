//! The command that repeats one case of a sweep.

use quadrille_check::{Sweep, Trial};
use quadrille_schedule::{Layout, Lengths, Placement};

use super::Args;
use crate::target::TargetArgs;

/// `word` as a shell would need it.
pub fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./,=:+".contains(c);
    match word.chars().all(is_plain) && !word.is_empty() {
        true => word.to_owned(),
        false => {
            shlex::try_quote(word).map_or_else(|_| word.escape_default().to_string(), Into::into)
        }
    }
}

pub(super) fn command(args: &Args, sweep: &Sweep, Trial { choice, case }: &Trial) -> String {
    let mut words = vec![
        "quadrille".to_owned(),
        "check".to_owned(),
        args.target.algorithm.clone(),
    ];
    let mut flag = |name: &str, value: Option<String>| {
        words.extend([format!("--{name}")].into_iter().chain(value))
    };
    if let Some(rules) = &args.target.rules {
        flag("rules", Some(rules.clone()));
    }
    if let Some(runtime) = &args.runtime {
        flag("runtime", Some(runtime.clone()));
    }
    flag("ranks", Some(case.ranks().to_string()));
    for (name, value) in layout_flags(&args.target, &case.layout) {
        flag(&name, Some(value));
    }
    if case.collective.has_root() {
        flag("root", Some(case.root.to_string()));
    }
    choice
        .params
        .iter()
        .for_each(|(name, value)| flag("set", Some(format!("{name}={value}"))));
    if sweep.collectives.len() > 1 || args.collective.is_some() {
        flag("collective", Some(case.collective.to_string()));
    }
    if let Lengths::Exact(counts) = &case.lengths {
        flag("count", Some(counts.to_string()));
    }
    if case.placement == Placement::InPlace {
        flag("in-place", None);
    }
    if let Some(policy) = sweep.faults {
        flag("faults", None);
        flag("policy", Some(policy.to_string()));
    }
    itertools::join(words.iter().map(|word| quote(word)), " ")
}

fn layout_flags(target: &TargetArgs, layout: &Layout) -> Vec<(String, String)> {
    let level = |name: &str, units: String| ("level".to_owned(), format!("{name}={units}"));
    if let Some(topo) = target.topo_args() {
        let flags = topo
            .layout_flags()
            .map(|(name, value)| (name.to_owned(), value));
        let levels = target
            .levels
            .iter()
            .map(|(name, units)| level(name, units.clone()));
        return flags.chain(levels).collect();
    }
    let (nodes, mut flags) = (layout.nodes(), Vec::new());
    let sizes = nodes.unit_sizes();
    if sizes.len() > 1 && layout.ranks() > 16 && nodes.is_consecutive() && nodes.is_balanced() {
        flags.push(("ranks-per-node".to_owned(), sizes[0].to_string()));
    } else if sizes.len() > 1 {
        flags.push(("layout".to_owned(), nodes.to_string()));
    }
    flags.extend(
        layout
            .levels()
            .skip(1)
            .map(|it| level(it.name(), it.to_string())),
    );
    flags
}
