//! The reports of `replay` that people add to.

use crate::Folder;

#[test]
fn emit_replaces_only_its_own_unchanged_file() {
    let folder = Folder::new();
    let emit = |name: &str| folder.shell(&format!("q replay failed_job --emit {name}"));
    emit("fault.star").assert_status(1);
    emit("fault.star").assert_status(1);
    folder.write("edited.star", &(folder.read("fault.star") + "# My fix.\n"));
    for name in ["edited.star", "ring.star"] {
        let before = folder.read(name);
        emit(name).assert_refused("not overwritten");
        assert_eq!(folder.read(name), before);
    }
}

#[test]
fn markdown_is_added_to_a_summary_that_has_text() {
    let folder = Folder::new();
    for setting in ["", "GITHUB_STEP_SUMMARY=summary"] {
        folder.write("summary", "## Tests\nAll passed.");
        for reports in 1..=2 {
            let line = format!("{setting} q replay failed_job --markdown summary");
            folder.shell(&line).assert_status(1);
            let text = folder.read("summary");
            assert!(text.starts_with("## Tests\nAll passed.\n"), "{text}");
            assert_eq!(text.matches("\n## fail").count(), reports, "{text}");
        }
    }
    let before = folder.read("summary");
    (folder.shell("ulimit -f 0; q replay failed_job --markdown summary")).assert_status(2);
    assert_eq!(folder.read("summary"), before);
}

#[test]
fn a_markdown_file_of_its_own_is_replaced_until_someone_edits_it() {
    let folder = Folder::new();
    let write = "q replay failed_job --markdown failed_job/report.md";
    folder.shell(&format!("{write}; {write}")).assert_status(1);
    assert_eq!(
        folder
            .read("failed_job/report.md")
            .matches("## fail")
            .count(),
        1
    );
    folder.shell(&format!("echo Mine. >> failed_job/report.md; {write}"));
    assert!(folder.read("failed_job/report.md").contains("Mine."));
}

#[test]
fn a_dump_that_a_pattern_put_after_the_flag_is_kept() {
    let folder = Folder::new();
    for flag in ["--markdown", "--html", "--emit"] {
        let ran = folder.shell(&format!("q replay {flag} failed_job/trace_*"));
        ran.assert_refused("not overwritten");
    }
}
