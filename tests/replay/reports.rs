//! The text and Markdown forms.

use super::{folder_with, replay, stalled_mesh};

#[test]
fn a_large_job_folds_into_a_few_rows() {
    let ran = replay(stalled_mesh(256, 77, "tp").path(), &["."]);
    assert_eq!(
        ran.stdout.lines().nth(1),
        Some("culprit: rank 77"),
        "{}",
        ran.stdout
    );
    let table = ran
        .stdout
        .split("\n\n")
        .find(|paragraph| paragraph.starts_with("ranks "))
        .unwrap();
    let ranks: Vec<&str> = table
        .lines()
        .skip(1)
        .filter_map(|row| row.split("  ").next())
        .collect();
    assert_eq!(
        (&ranks[..2], ranks.len() <= 4),
        (&["77", "72-76, 78 and 79"][..], true),
        "{table}"
    );
    assert!(
        table
            .trim_end()
            .ends_with("waits in allreduce #3 of its own group"),
        "{table}"
    );
}

#[test]
fn a_users_text_stays_text_in_markdown() {
    let summary = replay(
        stalled_mesh(16, 3, "<img src=x>|[a](b)\n# c").path(),
        &[".", "--markdown", "-"],
    )
    .stdout;
    assert!(
        summary.contains(r"&lt;img src=x\>\|\[a\](b) \# c") && !summary.contains("<img"),
        "{summary}"
    );
    assert!(
        summary.contains("**Culprit:** rank 3\n") && summary.contains("\n| 3 | culprit |"),
        "{summary}"
    );
}

#[test]
fn a_files_name_cannot_start_a_line_of_the_report() {
    let folder = folder_with(
        "a\n::error::b",
        "[rank1]: Fatal Python error: Segmentation fault\n",
    );
    let text = replay(folder.path(), &["."]).stdout;
    assert!(text.contains("a ::error::b:1"), "{text}");
}
