//! What holds for every output flag.

use crate::Folder;

/// Each output flag, and the name of a file for it.
const OUTPUTS: [(&str, &str); 12] = [
    ("check ring.star --ranks 2 --html", "a.html"),
    ("run ring.star --ranks 2 --count 4 -J", "a.json"),
    (
        "run ring.star --ranks 2 --count 4 --backend shm -J",
        "b.json",
    ),
    ("sim ring.star --topo hosts -b 1K -e 1K --html", "b.html"),
    ("sim ring.star --topo hosts -b 1K -e 1K --trace", "c.json"),
    ("export ring.star -o", "a.sched"),
    ("topo hosts -o", "a.toml"),
    ("calibrate table.txt --topo dgx-a100 -o", "b.toml"),
    (
        "tune exscan --topo hosts --nodes 2 -b 1K -e 1K -o",
        "c.toml",
    ),
    ("replay failed_job --markdown", "a.md"),
    ("replay failed_job --html", "c.html"),
    ("replay failed_job --emit", "a.star"),
];

#[test]
fn a_write_that_fails_leaves_the_last_file_and_one_that_works_keeps_its_mode_and_links() {
    let folder = Folder::new();
    for (command, name) in OUTPUTS {
        folder.shell(&format!("q {command} {name}; chmod 640 {name}"));
        let (good, listed) = (folder.read(name), folder.shell("ls -A").stdout);
        let failed = folder.shell(&format!("ulimit -f 0; q {command} {name}"));
        assert_eq!(folder.read(name), good, "{command}");
        assert!(
            failed.status != 0 && failed.stderr.contains("ulimit -f"),
            "{command}: {}",
            failed.stderr
        );
        assert_eq!(folder.shell("ls -A").stdout, listed, "{command}");

        let again = format!("ln -s {name} to-{name}; : > {name}; q {command} to-{name}");
        assert!(folder.shell(&again).status < 2, "{command}");
        let about = folder.shell(&format!(
            "test -L to-{name} -a -s {name} && stat -c %a {name}"
        ));
        assert_eq!(about.stdout, "640\n", "{command}");
    }
}

#[test]
fn pipes_and_devices_are_written_and_a_full_one_is_an_error() {
    let folder = Folder::new();
    for (command, _) in OUTPUTS {
        let printed = folder.shell(&format!("q {command} /dev/stdout"));
        assert!(printed.status < 2, "{command}: {}", printed.stderr);
        let piped = folder.shell(&format!("q {command} /dev/fd/3 3>&1 > /dev/null"));
        let start = String::from_iter(piped.stdout.chars().take(10));
        assert!(
            !start.is_empty() && printed.stdout.contains(&start),
            "{command}"
        );
        (folder.shell(&format!("q {command} /dev/full"))).assert_refused("cannot write");
    }
    (folder.shell("q topo hosts > /dev/full")).assert_refused("standard output");
}

#[test]
fn an_input_is_never_replaced_by_whatever_name() {
    let folder = Folder::new();
    folder.write("radix.star", "RADIX = 2\n");
    let loading = format!("load('radix.star', 'RADIX')\n{}", folder.read("ring.star"));
    folder.write("mine.star", &loading);
    folder.write("rules.toml", "version = 1\n");
    folder.write("site.toml", "version = 1\npreset = 'hosts'\n");
    let run = "run mine.star --count 4 --rules rules.toml --topo site.toml -J";
    for (command, input, extension) in [
        (run, "mine.star", "json"),
        (run, "radix.star", "json"),
        (run, "rules.toml", "json"),
        (run, "site.toml", "json"),
        ("run mine.star --unchecked -J", "radix.star", "json"),
        ("run mine.star --backend tcp -J", "radix.star", "json"),
        ("check mine.star --ranks 2 --html", "radix.star", "html"),
        (
            "sim mine.star --topo site.toml --trace",
            "site.toml",
            "json",
        ),
        (
            "export mine.star --rules rules.toml -o",
            "rules.toml",
            "sched",
        ),
        ("tune mine.star --topo site.toml -o", "radix.star", "toml"),
        ("topo site.toml -o", "site.toml", "toml"),
        (
            "calibrate - < table.txt --topo dgx-a100 -o",
            "table.txt",
            "toml",
        ),
        ("replay failed_job --html", "failed_job/stderr.log", "html"),
        (
            "replay failed_job --markdown",
            "failed_job/stderr.log",
            "md",
        ),
    ] {
        let before = folder.read(input);
        folder.shell(&format!(
            "ln -sf {input} soft.{extension}; ln -f {input} hard.{extension}"
        ));
        for name in [
            input,
            &format!("soft.{extension}"),
            &format!("hard.{extension}"),
        ] {
            let ran = folder.shell(&format!("q {command} {name}"));
            assert_eq!(folder.read(input), before, "{command} {name}");
            ran.assert_refused("is an input");
        }
        folder.shell("rm soft.* hard.*");
    }
    folder.write("old.json", "{}");
    folder.shell(&format!("q {run} old.json")).assert_status(0);
    assert!(folder.read("old.json").contains("rows"));
}

#[test]
fn two_outputs_do_not_share_a_file() {
    let ran = Folder::new().shell("q replay failed_job --markdown out --html ./out");
    ran.assert_refused("two outputs");
}
