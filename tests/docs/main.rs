//! Runs the examples, and follows the links, in `docs/` and in the pages at the top level.
//!
//! Each page gets a fresh folder with a copy of `examples/`. A block fenced as `python NAME.star` or
//! `toml NAME.toml` is written there. In a `console` block, each `$ quadrille` line is run, and must
//! print the lines after it; `...` stands for any lines, or for any text within one.

use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;

fn pages() -> Vec<PathBuf> {
    let mut pages = pages_under(Path::new("docs"));
    pages.extend(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(PathBuf::from));
    pages
}

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

#[test]
fn every_example_prints_what_its_page_says() {
    let commands_run: usize = pages().par_iter().map(|page| run_page(page)).sum();
    assert!(commands_run > 0);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        let prose: String = text.split('`').step_by(2).collect();
        for rest in prose.split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ if file.starts_with("http") => continue,
                _ => page.with_file_name(file),
            };
            let is_found = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            assert!(is_found, "{} links to {link}", page.display());
        }
    }
}

#[test]
fn output_must_match_in_order() {
    let printed = ["one", "two words here", "three", "four"];
    assert!(is_printed(&["two ... here", "three"], &printed));
    assert!(is_printed(&["one", "...", "four"], &printed));
    assert!(!is_printed(&["one", "three"], &printed));
    assert!(!is_printed(&["three", "...", "one"], &printed));
    assert!(!is_printed(&["two ... there"], &printed));
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let prose = text.split("\n```").step_by(2).flat_map(str::lines);
    prose
        .filter_map(|line| line.strip_prefix('#'))
        .map(|heading| {
            let words = heading.trim_start_matches('#').trim().to_lowercase();
            let is_dropped = |it: char| !it.is_alphanumeric() && !" -_".contains(it);
            words.replace(is_dropped, "").replace(' ', "-")
        })
        .collect()
}

/// Returns how many commands it ran.
fn run_page(page: &Path) -> usize {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Command::new("cp")
            .args(["-R", "examples"])
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    let text = std::fs::read_to_string(page).unwrap();
    let (mut commands_run, mut status) = (0, String::new());
    for (info, body) in text
        .split("\n```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
    {
        if let Some((_, name)) = info.split_once(' ') {
            std::fs::write(folder.path().join(name), format!("{body}\n")).unwrap();
        }
        for example in format!("\n{body}")
            .split("\n$ ")
            .skip(1)
            .filter(|_| info == "console")
        {
            let lines: Vec<&str> = example.trim_end().lines().collect();
            let printed = match lines[0] {
                "echo $?" => status.clone(),
                command => run(command, folder.path(), &mut status),
            };
            let is_right = is_printed(&lines[1..], &printed.lines().collect::<Vec<_>>());
            assert!(
                is_right,
                "{}: `{}` printed:\n{printed}",
                page.display(),
                lines[0]
            );
            commands_run += 1;
        }
    }
    commands_run
}

fn run(command: &str, folder: &Path, status: &mut String) -> String {
    let words = shlex::split(command).unwrap();
    let program = words
        .iter()
        .position(|word| word == "quadrille")
        .expect(command);
    let output = Command::new(env!("CARGO_BIN_EXE_quadrille"))
        .envs(
            words[..program]
                .iter()
                .map(|setting| setting.split_once('=').expect(command)),
        )
        .args(&words[program + 1..])
        .current_dir(folder)
        .output()
        .unwrap();
    *status = output.status.code().unwrap().to_string();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn is_printed(expected: &[&str], printed: &[&str]) -> bool {
    let mut rest = printed;
    expected
        .split(|line| line.trim() == "...")
        .filter(|run| !run.is_empty())
        .all(|run| {
            let matches = |window: &[&str]| {
                run.iter()
                    .zip(window)
                    .all(|(pattern, line)| fits(pattern.trim_end(), line.trim_end()))
            };
            rest.windows(run.len())
                .position(matches)
                .inspect(|start| rest = &rest[start + run.len()..])
                .is_some()
        })
}

fn fits(pattern: &str, line: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once("...") else {
        return pattern == line;
    };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len())
            .filter_map(|skip| line.get(skip..))
            .any(|line| fits(pattern, line))
    })
}
