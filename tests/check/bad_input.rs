//! Input that cannot be checked gets status 2 and a message with the place or the limit.

use crate::msccl::{PAIR, check, edited};
use crate::{quadrille, with_file};

#[test]
fn arguments() {
    for (arguments, message) in [
        ("allreduce/ring --ranks 1000000000", "limit of 2097152"),
        (
            "allreduce/ring --ranks 100000",
            "limit of 134217728 operations",
        ),
        ("allreduce/ring --ranks 0", "from 1 to"),
        (
            "allreduce/ring --ranks 3 --layout 0,1",
            "--layout lists 2 ranks",
        ),
        (
            "allreduce/ring --ranks 4 --ranks-per-node 0",
            "at least one rank",
        ),
        (
            "broadcast/binomial --ranks 3 --root 3",
            "root 3 is not one of the 3 ranks",
        ),
        ("allreduce/ring --root 40", "allreduce has no root"),
        ("allreduce/rign", "allreduce/ring"),
        ("absent.xml", "cannot read absent.xml"),
    ] {
        quadrille(&format!("check {arguments}")).assert_refused(message);
    }
}

#[test]
fn scripts() {
    let check = |body: &str| {
        with_file(
            "f.star",
            &format!("def f(comm):\n    {body}\nalgorithm(f, implements = 'barrier')\n"),
            "check f.star",
        )
    };
    check("comm.barrier(]").assert_refused("f.star:2:");
    check("for i in range(1 << 30):\n        for j in range(1 << 30):\n            i + j")
        .assert_refused("limit");
}

#[test]
fn xml_files() {
    check(&PAIR[..PAIR.len() / 2]).assert_refused("pair.xml:");
    check(PAIR.trim_end().trim_end_matches("</algo>")).assert_refused("is it truncated?");
    check("").assert_refused("no `algo` element");
    check(&"<a>".repeat(1 << 20)).assert_refused("no `algo` element");
    for (old, new, message) in [
        (r#"ngpus="2""#, r#"ngpus="1000000000""#, "limit of 2097152"),
        (r#"ngpus="2""#, r#"ngpus="3""#, "`gpu` 2 is missing"),
        (r#"type="rrc""#, r#"type="ra""#, "pair.xml:14:7"),
        (r#"cnt="4""#, r#"cnt="72""#, "limit of 71"),
        (r#" hasdep="1""#, "", "`hasdep` is missing"),
        (
            r#"<tb id="1""#,
            r#"<tb id="0""#,
            "already a `tb` with the id 0",
        ),
    ] {
        check(&edited(old, new)).assert_refused(message);
    }
}
