//! PyTorch's execution traces, in schema 1.0.1 and from 1.1.0.

use itertools::Itertools;
use quadrille_schedule::Collective;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::profile::{GroupConfig, Profile, Profiled, signature};
use crate::evidence::{CallArgs, Operation};

#[derive(Deserialize)]
struct ExecutionTrace<'a> {
    #[serde(borrow)]
    nodes: Vec<ExecutionNode<'a>>,
}

/// Few nodes are about communication, so their arguments are parsed only when needed.
#[derive(Deserialize)]
#[serde(expecting = "struct Node")]
struct ExecutionNode<'a> {
    id: u64,
    name: String,
    #[serde(borrow)]
    inputs: Option<&'a RawValue>,
    #[serde(borrow)]
    input_types: Option<&'a RawValue>,
    #[serde(borrow)]
    outputs: Option<&'a RawValue>,
}

/// The old schema has the list itself where the new one has an object of lists.
fn list(raw: Option<&RawValue>, key: &str) -> Vec<Value> {
    match raw.and_then(|raw| serde_json::from_str(raw.get()).ok()) {
        Some(Value::Array(list)) => list,
        Some(lists) => lists[key].as_array().cloned().unwrap_or_default(),
        None => Vec::new(),
    }
}

/// The elements in a tensor, which is `[id, storage, offset, count, width, device]`, or in a list of them.
fn elements(value: &Value) -> Option<u64> {
    match value.as_array()?.as_slice() {
        [Value::Number(_), _, _, count, _, _] => count.as_u64(),
        tensors => tensors
            .iter()
            .try_fold(0u64, |sum, tensor| sum.checked_add(elements(tensor)?)),
    }
}

impl ExecutionNode<'_> {
    fn signature(&self, name: &str, inputs: &[Value]) -> Option<CallArgs> {
        let types = list(self.input_types.or(self.inputs), "types");
        let element = types
            .first()
            .and_then(Value::as_str)
            .and_then(|name| name.split_once("Tensor(")?.1.split(')').next());
        let output = list(self.outputs, "values").first().and_then(elements);
        signature(name, inputs.first().and_then(elements), output, element)
    }
}

pub fn read(text: &str) -> serde_json::Result<Profile> {
    let mut nodes = serde_json::from_str::<ExecutionTrace<'_>>(text)?.nodes;
    nodes.sort_by_key(|node| node.id);
    let mut profile = Profile::default();
    let is_init = |node: &&ExecutionNode| node.name.contains("process_group:init");
    if let Some(node) = nodes.iter().find(is_init) {
        let groups = list(node.inputs, "values")
            .first()
            .and_then(|groups| serde_json::from_str(groups.as_str()?).ok());
        profile.groups = groups.unwrap_or_default();
        let is_world =
            |group: &&GroupConfig| group.pg_desc == "default_pg" || group.ranks.is_empty();
        let world = profile.groups.iter().find(is_world);
        profile.world_size = world.and_then(|group| group.group_size);
    }
    let mut addresses = Vec::new();
    for node in nodes.iter().filter(|it| it.name == "record_param_comms") {
        read_call(node, &mut profile, &mut addresses);
    }
    // The old schema names a group by its address, which means nothing on another rank.
    if !addresses.iter().all_equal() {
        return Err(serde::de::Error::custom(
            "its schema does not name groups, and it uses several",
        ));
    }
    if profile.calls.is_empty() {
        let calls = nodes.iter().filter_map(|node| {
            let name = node.name.strip_prefix("gloo:")?;
            let signature = node.signature(name, &list(node.inputs, "values"))?;
            Profiled::unnamed(signature, node.id as u32)
        });
        profile.calls = calls.collect();
    }
    Ok(profile)
}

/// The arguments are the tensors if any, the counter, the group, a rank, and the call's name.
fn read_call(
    node: &ExecutionNode<'_>,
    profile: &mut Profile,
    addresses: &mut Vec<u64>,
) -> Option<()> {
    let inputs = list(node.inputs, "values");
    let named = inputs.iter().position(Value::is_string)?;
    let [sequence, group, rank, name] = inputs.get(named.checked_sub(3)?..=named)? else {
        return None;
    };
    let mut signature = node.signature(name.as_str()?, if named > 3 { &inputs } else { &[] })?;
    let rank = rank.as_u64().and_then(|rank| u32::try_from(rank).ok());
    addresses.extend(group.as_u64());
    let is_world = group[1] == "default_pg" || group.is_u64();
    // The rank is the peer or the root where the call has one, and otherwise the caller's own.
    match &signature.operation {
        Operation::Send | Operation::Recv => signature.peer = Some(rank?),
        Operation::Collective(Collective::Allreduce) if is_world => profile.rank = rank,
        _ => {}
    }
    profile.calls.push(Profiled {
        group: group[0].as_str().map(str::to_owned),
        sequence: sequence.as_u64().or(sequence[0].as_u64()),
        signature,
        at: node.id as u32,
    });
    Some(())
}
