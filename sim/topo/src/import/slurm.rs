//! Slurm's `topology.conf`, for the tree and block plugins, and `scontrol show topology`.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Result, bail, ensure, error};
use crate::limits::{DEPTH_MAX, NODES_MAX};
use crate::names::expand;
use crate::{Fabric, FabricKind, Switch};

/// Names in all lists together. A node may be listed at each of its rails.
const NAMES_MAX: usize = 2 * NODES_MAX as usize;

#[derive(Default)]
struct SlurmReader {
    switches: Vec<Switch>,
    /// A line, a switch, and the switches beneath it.
    children: Vec<(usize, String, Vec<String>)>,
    nodes: FxHashSet<String>,
    names_read: usize,
    blocks: usize,
    block_sizes: Vec<u32>,
    has_repeated_nodes: bool,
}

/// The fabric, and what was assumed.
pub(super) fn read(text: &str) -> Result<(Fabric, Vec<String>)> {
    let mut reader = SlurmReader::default();
    let lines = (1..).zip(text.lines().map(|line| without_comment(line).to_owned()));
    let lines = lines.coalesce(|(number, mut line), next| match line.ends_with('\\') {
        true => {
            line.pop();
            Ok((number, line + &next.1))
        }
        false => Err(((number, line), next)),
    });
    for (number, line) in lines {
        reader
            .line(number, &line)
            .map_err(|error| error.at(format!("line {number}")))?;
    }
    ensure!(!reader.nodes.is_empty(), "no switch or block has `Nodes=`");
    ensure!(
        reader.blocks == 0 || reader.blocks == reader.switches.len(),
        "the file mixes `SwitchName` and `BlockName`"
    );
    reader.finish()
}

pub(super) fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or(line).trim()
}

/// The `Key=value` pairs of a line, with keys in lower case. A value runs up to the next key.
fn settings(line: &str) -> FxHashMap<String, &str> {
    fn split_last_word(text: &str) -> (&str, &str) {
        let text = text.trim_end();
        text.rsplit_once(char::is_whitespace).unwrap_or(("", text))
    }
    let pieces = line.split('=').collect_vec();
    let pairs = (1..pieces.len()).map(|index| {
        let is_last = index + 1 == pieces.len();
        let value = if is_last {
            pieces[index]
        } else {
            split_last_word(pieces[index]).0
        };
        (
            split_last_word(pieces[index - 1]).1.to_lowercase(),
            value.trim().trim_matches('"'),
        )
    });
    pairs.collect()
}

impl SlurmReader {
    fn line(&mut self, number: usize, line: &str) -> Result<()> {
        ensure!(
            !line.to_lowercase().starts_with("include "),
            "`Include` is not followed: join the files, or use the output of `scontrol show topology`"
        );
        let settings = settings(line);
        if let Some(sizes) = settings.get("blocksizes") {
            let sizes = sizes
                .split(',')
                .map(|size| size.trim().parse().ok().filter(|&size| size > 0));
            let sizes = sizes.take(DEPTH_MAX).collect::<Option<_>>();
            self.block_sizes =
                sizes.ok_or_else(|| error!("`BlockSizes` is a list of numbers, such as 18,36"))?;
        }
        let (nodes, switches) = (settings.get("nodes"), settings.get("switches"));
        let Some(&name) = settings.get("switchname").or(settings.get("blockname")) else {
            ensure!(
                nodes.or(switches).is_none() || settings.contains_key("aggregatedblock"),
                "expected `SwitchName=` or `BlockName=`"
            );
            return Ok(());
        };
        let is_block = settings.contains_key("blockname");
        ensure!(
            is_block || nodes.or(switches).is_some(),
            "`{name}` has neither `Nodes=` nor `Switches=`"
        );
        self.blocks += usize::from(is_block);
        // Above the leaves, `scontrol` repeats all the nodes beneath.
        let listed = self.names(switches.or(nodes).unwrap_or(&""))?;
        let mut count = 0;
        if switches.is_some() {
            self.children.push((number, name.to_owned(), listed));
        } else {
            for node in listed.into_iter().filter(|node| node != "(null)") {
                let is_new = self.nodes.insert(node);
                count += u32::from(is_new);
                self.has_repeated_nodes |= !is_new;
            }
        }
        self.switches.push(Switch {
            name: name.to_owned(),
            parent: None,
            nodes: Some(count).filter(|&count| count > 0),
        });
        Ok(())
    }

    fn names(&mut self, list: &str) -> Result<Vec<String>> {
        let names = expand(list, (NAMES_MAX - self.names_read).min(NODES_MAX as usize))?;
        self.names_read += names.len();
        Ok(names)
    }

    fn finish(mut self) -> Result<(Fabric, Vec<String>)> {
        let mut notes = vec![
            "Slurm gives no link speeds: each switch's uplinks carry all that its nodes can send, unless `oversubscription` is set".to_owned(),
        ];
        if self.has_repeated_nodes {
            notes.push(
                "some nodes are under several switches: each was kept under its first".to_owned(),
            );
        }
        if self.set_parents()? {
            notes.push(
                "some switches are under several others: those were taken to act as one, the first"
                    .to_owned(),
            );
        }
        let mut fabric = Fabric::new(FabricKind::Tree);
        let parents = FxHashSet::from_iter(self.switches.iter().filter_map(|it| it.parent.clone()));
        let is_top = |switch: &&Switch| {
            switch.parent.is_none() && (switch.nodes.is_some() || parents.contains(&switch.name))
        };
        if self.blocks > 0 {
            fabric.kind = FabricKind::Blocks;
            self.group_blocks();
            notes.push("blocks name no switches: each was taken as a leaf, and as an NVLink domain if the nodes form any".to_owned());
        } else if self.switches.iter().filter(is_top).count() > 1 {
            notes.push("no switch is above all others: assumed one, called root".to_owned());
        }
        fabric.switches = self.switches;
        Ok((fabric, notes))
    }

    /// Says whether any switch has several parents.
    fn set_parents(&mut self) -> Result<bool> {
        let names = self.switches.iter().map(|switch| switch.name.clone());
        let index_of = FxHashMap::from_iter(names.zip(0usize..));
        let mut has_several = false;
        for (line, parent, children) in &self.children {
            for child in children {
                let Some(&index) = index_of.get(child) else {
                    bail!("line {line}: switch `{child}` is not defined");
                };
                let known = &mut self.switches[index].parent;
                has_several |= known.get_or_insert_with(|| parent.clone()) != parent;
            }
        }
        Ok(has_several)
    }

    /// Each further size joins consecutive blocks of the size before it.
    fn group_blocks(&mut self) {
        let mut below = 0..self.switches.len();
        for (&small, &large) in self.block_sizes.iter().tuple_windows() {
            let (per_group, first_group) = ((large / small) as usize, self.switches.len());
            if per_group < 2 {
                continue;
            }
            for (group, start) in below.clone().step_by(per_group).enumerate() {
                let name = format!("size{large}-{group}");
                for member in &mut self.switches[start..(start + per_group).min(below.end)] {
                    member.parent = Some(name.clone());
                }
                self.switches.push(Switch {
                    name,
                    parent: None,
                    nodes: None,
                });
            }
            below = first_group..self.switches.len();
        }
    }
}
