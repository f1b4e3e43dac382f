//! Writes a run as Flight Recorder dumps.

use serde_json::{Map, Value, json};

use crate::run::{Op, RankCall, Run, counts};

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub is_gloo: bool,
    /// Gloo has retired the calls that failed.
    pub is_after_error: bool,
    /// How far NCCL's CPU is ahead.
    pub lead: usize,
    /// The size of the buffer, if it is too small for all calls.
    pub capacity: Option<usize>,
    pub is_active_only: bool,
    /// Each send and receive is a batch of one.
    pub is_batched: bool,
    /// JSON has no stacks.
    pub is_json: bool,
}

pub fn file(run: &Run, rank: usize, style: Style) -> (String, Vec<u8>) {
    match style.is_json {
        true => (
            format!("trace_{rank}.json"),
            dump(run, rank, style).to_string().into(),
        ),
        false => (format!("trace_{rank}"), pickle(&dump(run, rank, style))),
    }
}

pub fn dump(run: &Run, rank: usize, style: Style) -> Value {
    let issued = run.issued(rank, if style.is_gloo { 0 } else { style.lead });
    let mine: Vec<usize> = (0..run.job.groups.len())
        .filter(|&group| run.job.groups[group].contains(&rank))
        .collect();
    let (mut entries, mut status) = (Vec::<Value>::new(), Map::new());
    for (index, call) in issued
        .iter()
        .enumerate()
        .filter(|(_, call)| !(style.is_gloo && call.is_message()))
    {
        let [collectives, messages] = counts(&issued[..=index], call.group);
        let (is_done, pg_id) = (
            index < run.done[rank],
            mine.binary_search(&call.group).unwrap(),
        );
        let [input, output] = call.sizes(run.job.groups[call.group].len());
        let data_type = if call.is_half { "Half" } else { "Float" };
        let mut entry = json!({
            "record_id": entries.len(), "pg_id": pg_id,
            "process_group": [call.group.to_string(), description(call.group)],
            "collective_seq_id": collectives, "op_id": collectives + messages,
            "p2p_seq_id": if style.is_gloo { 0 } else { messages }, "is_p2p": call.is_message(),
            "profiling_name": name(run, rank, call, style.is_gloo),
            "input_sizes": [[input]], "output_sizes": [[output]],
            "input_dtypes": [data_type], "output_dtypes": [data_type],
            "state": if is_done && !style.is_gloo { "completed" } else { "scheduled" },
            "retired": is_done || style.is_after_error,
            "time_created_ns": 1_760_000_000_000_000_000 + index as u64 * 1000, "timeout_ms": 600_000,
        });
        if !style.is_json {
            entry["frames"] = json!([
                {"name": "wrapper", "filename": "/venv/site-packages/torch/distributed/c10d_logger.py", "line": 81},
                {"name": "step", "filename": "/job/train.py", "line": call.line},
            ]);
        }
        if call.is_message() && style.is_batched {
            entries.push(with(
                &entry,
                json!({"state": "scheduled", "retired": false}),
            ));
            entry = with(
                &entry,
                json!({"record_id": entries.len(), "profiling_name": "nccl:coalesced", "input_sizes": [], "output_sizes": []}),
            );
        }
        entries.push(entry);
        let number = if style.is_gloo {
            collectives + messages
        } else if call.is_message() {
            messages
        } else {
            collectives
        };
        let counters = status
            .entry(pg_id.to_string())
            .or_insert(json!({"last_completed_collective": -1}));
        counters["last_enqueued_collective"] = number.into();
        if is_done {
            counters["last_completed_collective"] = number.into();
        }
    }
    entries.drain(
        ..entries
            .len()
            .saturating_sub(style.capacity.unwrap_or(usize::MAX)),
    );
    entries.retain(|entry| !style.is_active_only || entry["state"] != "completed");
    let config = |name: String, description, members: &[usize]| {
        (
            name.clone(),
            json!({"name": name, "desc": description, "ranks": format!("{members:?}")}),
        )
    };
    let used = mine
        .iter()
        .enumerate()
        .filter(|(pg_id, _)| status.contains_key(&pg_id.to_string()));
    let config: Map<_, _> = match style.is_gloo {
        true => Map::from_iter([config(
            String::new(),
            "",
            if mine.len() == 1 {
                &run.job.groups[0]
            } else {
                &[]
            },
        )]),
        false => used
            .map(|(_, &group)| {
                config(
                    group.to_string(),
                    description(group),
                    &run.job.groups[group],
                )
            })
            .collect(),
    };
    json!({"version": "2.10", "pg_config": config, "pg_status": status, "entries": entries})
}

/// An object with some fields replaced.
pub fn with(object: &Value, changes: Value) -> Value {
    let mut fields = object.as_object().unwrap().clone();
    fields.extend(changes.as_object().unwrap().clone());
    fields.into()
}

fn description(group: usize) -> &'static str {
    if group == 0 {
        "default_pg"
    } else {
        "undefined"
    }
}

fn name(run: &Run, rank: usize, call: &RankCall, is_gloo: bool) -> String {
    let place = |rank| run.place(call.group, rank);
    let name = match call.op {
        Op::AllReduce => "all_reduce",
        Op::AllGather => "all_gather",
        Op::ReduceScatter => "_reduce_scatter_base",
        Op::AllToAll => "all_to_all",
        Op::Broadcast(_) => "broadcast",
        Op::Barrier if is_gloo => "barrier",
        Op::Barrier => "all_reduce_barrier",
        Op::Send(peer) => &format!("send {}->{}", place(rank), place(peer)),
        Op::Recv(peer) => &format!("recv {}<-{}", place(rank), place(peer)),
    };
    format!("{}:{name}", if is_gloo { "gloo" } else { "nccl" })
}

pub fn pickle(value: &Value) -> Vec<u8> {
    [&b"\x80\x02"[..], &pickled(value), b"."].concat()
}

fn pickled(value: &Value) -> Vec<u8> {
    let text = |text: &str| {
        [
            b"X",
            &(text.len() as u32).to_le_bytes()[..],
            text.as_bytes(),
        ]
        .concat()
    };
    match value {
        Value::Null => b"N".into(),
        Value::Bool(truth) => vec![0x89 - u8::from(*truth)],
        Value::Number(number) => {
            [&b"\x8a\x08"[..], &number.as_i64().unwrap().to_le_bytes()].concat()
        }
        Value::String(string) => text(string),
        Value::Array(items) => [
            b"](".to_vec(),
            items.iter().map(pickled).collect::<Vec<_>>().concat(),
            b"e".into(),
        ]
        .concat(),
        Value::Object(fields) => {
            let pairs: Vec<_> = fields
                .iter()
                .flat_map(|(key, value)| [text(key), pickled(value)])
                .collect();
            [b"}(".to_vec(), pairs.concat(), b"u".into()].concat()
        }
    }
}
