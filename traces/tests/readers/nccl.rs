//! NCCL's debug log.

use itertools::Itertools;
use quadrille_traces::evidence::{EventKind, Evidence};

use super::{calls, check, events, read};

pub fn line(pid: u32, text: &str) -> String {
    format!("box:{pid}:{pid} [0] NCCL INFO {text}\n")
}

pub fn init(pid: u32, rank: u32, size: u32, id: u32) -> String {
    let text = |end| {
        format!(
            "ncclCommInitRank comm 0xa{rank} rank {rank} nranks {size} cudaDev {rank} busId {id}{rank}00 commId 0x{id} - Init {end}"
        )
    };
    line(pid, &text("START")) + &line(pid, &text("COMPLETE"))
}

pub fn call(pid: u32, rank: u32, op_count: u32, size: u32) -> String {
    line(
        pid,
        &format!(
            "AllReduce: opCount {op_count:x} sendbuff 0x1 recvbuff (nil) count {size} datatype 7 op 0 root 0 comm 0xa{rank} [nranks=2] stream 0x3"
        ),
    )
}

pub fn split(pid: u32, color: u32) -> String {
    line(
        pid,
        &format!(
            "ncclCommSplit comm 0xb rank 0 nranks 1 cudaDev 0 busId 100 parent 0xa0 splitCount 1 color {color} key 0- Init START"
        ),
    )
}

fn worlds(evidence: &Evidence) -> usize {
    evidence
        .traces
        .iter()
        .flat_map(|trace| &trace.groups)
        .filter(|group| group.is_world)
        .count()
}

#[test]
fn the_largest_communicator_is_the_world_only_if_it_holds_every_process() {
    let pair = init(10, 0, 2, 1) + &init(11, 1, 2, 1);
    assert_eq!(worlds(&read(&pair)), 2);
    assert_eq!(worlds(&read(&(pair + &init(12, 0, 2, 2)))), 0);
}

#[test]
fn one_process_may_drive_several_ranks() {
    let log = init(10, 0, 2, 1) + &init(10, 1, 2, 1) + &call(10, 0, 0, 4) + &call(10, 1, 0, 5);
    assert_eq!(
        calls(&read(&log)),
        "0 0x1#0 allreduce 4, 1 0x1#0 allreduce 5"
    );
}

#[test]
fn a_split_is_named_by_parent_count_and_colour() {
    let evidence = read(&(init(10, 0, 2, 1) + &split(10, 7)));
    let trace = &evidence.traces[0];
    assert_eq!(trace.groups[1].name, "0x1 split 1 color 7");
    assert_eq!(
        trace.events[1].what,
        EventKind::Creation {
            group: Some(1),
            parent: Some((0, 1)),
            is_complete: false
        }
    );
}

#[test]
fn calls_are_not_compared_where_some_may_be_missing() {
    let is_lossy = |log: &str| read(log).traces.iter().all(|trace| trace.is_lossy);
    let whole = init(10, 0, 2, 1) + &call(10, 0, 0, 4);
    assert!(!is_lossy(&whole));
    assert!(is_lossy(&call(10, 0, 0, 4).repeat(2)), "no start");
    assert!(is_lossy(&format!("{whole}...\n{}", call(10, 0, 0, 4))));
    assert!(
        is_lossy(&format!("{whole}{}{whole}", &call(10, 0, 0, 4)[60..])),
        "torn"
    );
    assert!(is_lossy(
        &(whole.trim_end().to_owned() + " [repeated 3x across cluster]")
    ));
    let cut = call(10, 0, 0, 4);
    assert!(
        !is_lossy(&(whole + &cut[..cut.len() / 2])),
        "only the end is missing"
    );
}

#[test]
fn an_excerpt_is_numbered_by_an_op_count_that_rises_with_every_call() {
    let log = call(10, 0, 15, 4) + &call(10, 0, 16, 5) + &call(11, 1, 16, 6);
    assert_eq!(
        calls(&read(&log)),
        "? of size 2#16 allreduce 4, ? of size 2#17 allreduce 5, ? of size 2#17 allreduce 6"
    );
}

#[test]
fn output_that_runs_into_the_hosts_name_loses_no_call() {
    let evidence = read(&(init(10, 0, 2, 1) + "Loading..." + &call(10, 0, 0, 4)));
    assert_eq!(
        evidence
            .traces
            .iter()
            .map(|trace| trace.calls.len())
            .collect_vec(),
        [1]
    );
}

#[test]
fn only_the_last_of_several_runs_is_kept() {
    let run = |pid, size| init(pid, 0, 2, 1) + &init(pid + 1, 1, 2, 1) + &call(pid, 0, 0, size);
    let evidence = read(&(run(10, 4) + &run(20, 5).replace("commId 0x1", "commId 0x2")));
    assert_eq!(
        (
            calls(&evidence).as_str(),
            worlds(&evidence),
            evidence.warnings.len()
        ),
        ("? 0x2#0 allreduce 5", 2, 1)
    );
}

#[test]
fn warnings_of_a_healthy_job_are_no_events() {
    let warn =
        |text| format!("\n[2025-05-01 10:00:00] box:10:12 [0] misc/a.cc:9 NCCL WARN {text}\n");
    let start = init(10, 0, 2, 1);
    for text in [
        "Failed to open libibverbs.so[.1]",
        "socketProgress: Connection closed by remote peer box<5>",
        "Cuda failure 'out of memory'",
    ] {
        check(&(start.clone() + &warn(text)), "");
    }
    let retried = start.clone() + &warn("NET/IB : Got completion from peer box<5> with status=12");
    check(&retried, "? CommunicationError");
    check(&(retried + &call(10, 0, 0, 4)), "");
    let returned =
        start + &warn("Cuda failure 'out of memory'") + "box:10:12 [0] NCCL INFO init.cc:5 -> 1\n";
    check(&returned, "? Crash");
    assert_eq!(
        events(&read(&(returned + &call(10, 0, 0, 4)))),
        "",
        "it carried on"
    );
    check(
        &warn("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"),
        "? DuplicateDevice(0 1)",
    );
}

#[test]
fn a_call_under_another_header_or_none_goes_to_its_communicators_owner() {
    let headless = call(11, 1, 0, 6).replace("box:11:11 [0] NCCL INFO ", "");
    let evidence = read(&(init(10, 0, 2, 1) + &init(11, 1, 2, 1) + &call(10, 1, 0, 5) + &headless));
    assert_eq!(
        evidence
            .traces
            .iter()
            .map(|trace| trace.calls.len())
            .collect_vec(),
        [0, 2]
    );
}
