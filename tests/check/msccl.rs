//! MSCCL files. In `pair.xml` both ranks send four chunks before they receive, which fills the
//! queues once a message holds only one chunk: above 4 MiB.

use crate::{Ran, with_file};

pub const PAIR: &str = include_str!("pair.xml");

pub fn check(text: &str) -> Ran {
    with_file("pair.xml", text, "check pair.xml --json")
}

pub fn edited(old: &str, new: &str) -> String {
    assert!(PAIR.contains(old), "{old}");
    PAIR.replacen(old, new, 1)
}

#[test]
fn a_hang_is_an_error_only_within_the_declared_sizes() {
    let up_to = |bytes: u64| check(&edited("1048576", &bytes.to_string()));
    assert_eq!(
        (up_to(4 << 20).status, up_to(4 << 20).kinds().as_str()),
        (0, "needs-buffering?")
    );
    for ran in [up_to((4 << 20) + 4), up_to(0)] {
        assert_eq!((ran.status, ran.kinds().as_str()), (1, "deadlock"));
        assert!(
            ran.stdout.contains("in calls above 4194304 bytes"),
            "{}",
            ran.stdout
        );
    }
    assert_eq!(check(&edited("Simple", "LL")).kinds(), "");
    assert_eq!(
        with_file("pair.xml", PAIR, "check pair.xml --strict").status,
        1
    );
}

#[test]
fn the_classic_dialect_is_used_up_to_128_mib_unless_it_says_otherwise() {
    assert_eq!(
        check(&edited(
            r#" outofplace="0" minBytes="0" maxBytes="1048576""#,
            ""
        ))
        .kinds(),
        "deadlock"
    );
}

#[test]
fn each_edit_gets_its_kind() {
    let second_block = r#"<tb id="1" send="-1""#;
    for (old, new, kind) in [
        (r#"depid="0" deps="1""#, r#"depid="-1" deps="-1""#, "race"),
        (r#"hasdep="1""#, r#"hasdep="0""#, "deadlock"),
        (r#"depid="0" deps="1""#, r#"depid="7" deps="1""#, "deadlock"),
        (r#"type="rrc""#, r#"type="r""#, "wrong-result"),
        (
            r#"type="re" srcbuf="s" srcoff="0""#,
            r#"type="re" srcbuf="s" srcoff="1""#,
            "out-of-bounds",
        ),
        (
            r#"dstoff="0" cnt="4""#,
            r#"dstoff="0" cnt="3""#,
            "size-mismatch",
        ),
        (r#"send="1""#, r#"send="2""#, "invalid-peer"),
        (r#"send="1""#, r#"send="-1""#, "invalid-peer"),
        (r#"recv="0" chan="0""#, r#"recv="0" chan="1""#, "unmatched"),
        (second_block, r#"<tb id="1" send="1""#, "shared-connection"),
        (r#"outofplace="0""#, r#"outofplace="1""#, "wrong-result"),
    ] {
        let ran = check(&edited(old, new));
        assert!(
            ran.status == 1 && ran.kinds().split('+').any(|found| found == kind),
            "{new}: {}",
            ran.stdout
        );
    }
}

#[test]
fn waiting_for_a_silent_step_ends_when_a_later_one_announces() {
    assert_eq!(
        check(&edited(r#"depid="0" deps="1""#, r#"depid="0" deps="0""#)).kinds(),
        "needs-buffering?"
    );
}

#[test]
fn the_root_is_read_from_the_steps() {
    let step = |kind| {
        format!(
            r#"<step s="0" type="{kind}" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>"#
        )
    };
    let text = format!(
        r#"<algo proto="LL" nchunksperloop="1" ngpus="2" coll="broadcast" inplace="1">
           <gpu id="0" s_chunks="0"><tb id="0" send="-1" recv="1" chan="0">{}</tb></gpu>
           <gpu id="1" s_chunks="0"><tb id="0" send="0" recv="-1" chan="0">{}</tb></gpu></algo>"#,
        step("r"),
        step("s")
    );
    assert!(
        with_file("b.xml", &text, "check b.xml")
            .stdout
            .contains("ok: b.xml\n  checked broadcast on 2 ranks with root 1")
    );
    assert_eq!(with_file("b.xml", &text, "check b.xml --root 0").status, 1);
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    for text in [
        format!("\u{feff}{}", PAIR.replace('\n', "\r\n")),
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!-- a <step> -->\n\n{PAIR}"),
        PAIR.replace('"', "'")
            .replace("  ", "\t")
            .replace(" cnt=", "\n cnt = "),
        PAIR.to_uppercase(),
        edited("</gpu>", r#"<copy i_off="0" o_off="0"/></gpu>"#).replace("allreduce", "AllReduce"),
    ] {
        assert_eq!(check(&text).kinds(), "needs-buffering?", "{text}");
        assert_eq!(
            check(&text.replace("1048576", "0")).kinds(),
            "deadlock",
            "{text}"
        );
    }
}

#[test]
fn only_the_root_is_sure_to_have_an_output() {
    let reduce = r#"<algo name="r" proto="Simple" nchannels="1" nchunksperloop="1" ngpus="2" coll="reduce" inplace="0" outofplace="1" minBytes="0" maxBytes="64">
        <gpu id="0" i_chunks="1" o_chunks="1" s_chunks="0"><tb id="0" send="-1" recv="1" chan="0">
        <step s="0" type="rrc" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/></tb></gpu>
        <gpu id="1" i_chunks="1" o_chunks="1" s_chunks="1"><tb id="0" send="0" recv="-1" chan="0">
        <step s="0" type="cpy" srcbuf="i" srcoff="0" dstbuf="VIA" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
        <step s="1" type="s" srcbuf="VIA" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/></tb></gpu></algo>"#;
    assert_eq!(check(&reduce.replace("VIA", "s")).kinds(), "");
    assert_eq!(check(&reduce.replace("VIA", "o")).kinds(), "out-of-bounds?");
}
