//! Chakra's protobuf form: a header, then nodes, each preceded by its length.

use std::sync::Arc;

use itertools::Itertools;
use prost::Message;

use super::profile::{Profile, Profiled};
use crate::evidence::{CallArgs, Evidence, Operation};

const SEND: i32 = 5;
const RECV: i32 = 6;
const COLLECTIVE: i32 = 7;
const COLLECTIVES: [&str; 10] = [
    "allreduce",
    "reduce",
    "allgather",
    "gather",
    "scatter",
    "broadcast",
    "alltoall",
    "reduce_scatter",
    "reduce_scatter",
    "barrier",
];

#[derive(Message)]
struct Header {}

#[derive(Message)]
struct ChakraNode {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int32, tag = "3")]
    kind: i32,
    #[prost(message, repeated, tag = "10")]
    attributes: Vec<Attribute>,
}

/// Writers differ in which type of integer they use.
#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, optional, tag = "7")]
    int32: Option<i32>,
    #[prost(int64, optional, tag = "9")]
    int64: Option<i64>,
    #[prost(uint32, optional, tag = "11")]
    uint32: Option<u32>,
    #[prost(uint64, optional, tag = "13")]
    uint64: Option<u64>,
    #[prost(bool, optional, tag = "27")]
    flag: Option<bool>,
    #[prost(string, optional, tag = "29")]
    text: Option<String>,
}

impl ChakraNode {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes
            .iter()
            .find(|attribute| attribute.name == name)
    }

    fn number<T: TryFrom<i128>>(&self, name: &str) -> Option<T> {
        let value = self.attribute(name)?;
        let signed = value.int32.map(i64::from).or(value.int64);
        let unsigned = value.uint32.map(u64::from).or(value.uint64);
        let any = signed.map(i128::from).or(unsigned.map(i128::from));
        any?.try_into().ok()
    }

    fn is_on_cpu(&self) -> bool {
        self.attribute("is_cpu_op")
            .is_some_and(|attribute| attribute.flag == Some(true))
    }
}

/// Reads one rank's trace.
pub fn read(file: &Arc<str>, mut bytes: &[u8]) -> Result<Evidence, String> {
    let size = bytes.len();
    Header::decode_length_delimited(&mut bytes)
        .map_err(|error| format!("it is no Chakra trace: {error}"))?;
    let mut nodes = Vec::new();
    while !bytes.is_empty() {
        let offset = size - bytes.len();
        let node = ChakraNode::decode_length_delimited(&mut bytes)
            .map_err(|error| format!("the node at byte {offset} is damaged: {error}"))?;
        nodes.extend(matches!(node.kind, SEND | RECV | COLLECTIVE).then_some(node));
    }
    // A converted trace has each call twice: as it was launched, and as a kernel.
    if !nodes.iter().all(ChakraNode::is_on_cpu) {
        nodes.retain(|node| !node.is_on_cpu());
    }
    // Messages with different tags need not arrive in order, so their sizes cannot be paired.
    let has_one_tag = nodes
        .iter()
        .filter_map(|node| node.number::<i64>("comm_tag"))
        .all_equal();
    let calls = nodes.iter().filter_map(|node| {
        let (operation, peer, is_even) = match node.kind {
            SEND => (Operation::Send, Some(node.number("comm_dst")?), has_one_tag),
            RECV => (Operation::Recv, Some(node.number("comm_src")?), has_one_tag),
            _ => {
                let name = *COLLECTIVES.get(node.number("comm_type").unwrap_or(0usize))?;
                let is_even = !["alltoall", "gather", "scatter", "barrier"].contains(&name);
                (Operation::named(name), None, is_even)
            }
        };
        let input = node.number("comm_size").filter(|_| is_even);
        let data_type = input.map(|_| "bytes".to_owned());
        Some(Profiled {
            group: node
                .attribute("pg_name")
                .and_then(|attribute| attribute.text.clone())
                .filter(|name| !name.is_empty()),
            sequence: None,
            signature: CallArgs {
                input,
                peer,
                data_type,
                ..CallArgs::of(operation)
            },
            at: node.id as u32,
        })
    });
    Profile {
        calls: calls.collect(),
        ..Profile::default()
    }
    .into_evidence(file)
}
