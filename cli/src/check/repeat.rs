//! The command that repeats one case of a sweep.

use quadrille_check::SweepTrial;
use quadrille_driver::check::Counterexample;
use quadrille_driver::names::{is_file_of, quote};
use quadrille_schedule::{Layout, Lengths, Placement};
use quadrille_topo::Mapping;

use crate::flags::target::TargetArgs;

/// `runtime` and `names_form` say whether `--runtime` and `--collective` were given.
pub fn command(
    target: &TargetArgs,
    runtime: Option<&String>,
    names_form: bool,
    found: &Counterexample,
) -> String {
    let SweepTrial { choice, case } = &found.trial;
    let (algorithm, rules) = match is_file_of(&target.algorithm, "toml") {
        true => (&choice.name, Some(&target.algorithm)),
        false => (&target.algorithm, target.rules.as_ref()),
    };
    let mut words = vec!["quadrille".to_owned(), "check".into(), algorithm.clone()];
    let mut flag = |name: &str, value: Option<String>| {
        words.extend([format!("--{name}")].into_iter().chain(value))
    };
    if let Some(rules) = rules {
        flag("rules", Some(rules.clone()));
    }
    if let Some(runtime) = runtime {
        flag("runtime", Some(runtime.clone()));
    }
    flag("ranks", Some(case.ranks().to_string()));
    for (name, value) in layout_flags(target, &case.layout) {
        flag(&name, Some(value));
    }
    if case.collective.has_root() {
        flag("root", Some(case.root.to_string()));
    }
    choice
        .params
        .iter()
        .for_each(|(name, value)| flag("set", Some(format!("{name}={value}"))));
    if found.has_two_forms || names_form {
        flag("collective", Some(case.collective.to_string()));
    }
    if let Lengths::Exact(counts) = &case.lengths {
        flag("count", Some(counts.to_string()));
    }
    if case.placement == Placement::InPlace {
        flag("in-place", None);
    }
    if let Some(policy) = found.faults {
        flag("faults", None);
        flag("policy", Some(policy.to_string()));
    }
    itertools::join(words.iter().map(|word| quote(word)), " ")
}

fn layout_flags(target: &TargetArgs, layout: &Layout) -> Vec<(String, String)> {
    let level = |name: &str, units: String| ("level".to_owned(), format!("{name}={units}"));
    if target.topo.is_some() {
        let machine = &target.machine;
        let map = machine.map.as_ref().map(|map| match map {
            Mapping::Block => "block".to_owned(),
            Mapping::Cyclic => "cyclic".to_owned(),
            Mapping::Random(seed) => format!("random:{seed}"),
            Mapping::Gpus(list) | Mapping::Nodes(list) => itertools::join(list, ","),
        });
        let flags = [
            ("topo", target.topo.clone()),
            ("fabric", machine.fabric.clone()),
            ("nodes", machine.nodes.map(|nodes| nodes.to_string())),
            (
                "ranks-per-node",
                target.ranks_per_node.map(|it| it.to_string()),
            ),
            ("map", map),
        ];
        let flags = (flags.into_iter()).filter_map(|(name, value)| Some((name.to_owned(), value?)));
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
