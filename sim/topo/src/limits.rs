//! How large a topology may be.

/// Bytes in a topology file of any format.
pub const FILE_BYTES_MAX: u64 = 16 << 20;
/// Nodes in a machine, and names in one list.
pub const NODES_MAX: u32 = 1 << 20;
/// Directed links in a machine.
pub const LINKS_MAX: u64 = 1 << 23;
/// GPUs in one node, and also NICs.
pub const NODE_GPUS_MAX: usize = 256;
/// Devices of all kinds in one node.
pub const NODE_DEVICES_MAX: usize = 1024;
/// Levels of a PCI tree or of a tree of switches.
pub const DEPTH_MAX: usize = 16;
