//! With no token given, a job and its records belong to the user who started it.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use tempfile::tempdir;

use crate::outcome;

const BINARY: &str = env!("CARGO_BIN_EXE_quadrille");
const SECRET: &str = ".config/quadrille/secret";

fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap().port()
}

/// One of two ranks that were started by hand, and so meet over TCP.
fn rank(binary: impl AsRef<Path>, rank: u32, port: u16, home: &Path, seconds: &str) -> Command {
    let mut command = Command::new(binary.as_ref());
    command.args([
        "run",
        "allreduce/ring",
        "--count",
        "8",
        "-n",
        "0",
        "-T",
        seconds,
    ]);
    command
        .env_clear()
        .envs([("HOME", home), ("TMPDIR", home)])
        .current_dir(home);
    command.envs(
        [
            ("RANK", rank),
            ("WORLD_SIZE", 2),
            ("MASTER_PORT", port.into()),
        ]
        .map(|(name, value)| (name, value.to_string())),
    );
    command.env("MASTER_ADDR", "127.0.0.1");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn together(ranks: [Command; 2]) -> [(Option<i32>, String); 2] {
    let ranks: [Child; 2] = ranks.map(|mut rank| rank.spawn().unwrap());
    ranks.map(|rank| outcome(rank.wait_with_output().unwrap()))
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

#[test]
fn over_tcp_only_ranks_that_can_read_the_users_secret_meet() {
    let (home, elsewhere, port) = (tempdir().unwrap(), tempdir().unwrap(), free_port());
    let ends = together([0, 1].map(|me| rank(BINARY, me, port, home.path(), "60")));
    assert!(ends.iter().all(|end| end.0 == Some(0)), "{ends:?}");
    assert_eq!(mode(&home.path().join(SECRET)), 0o600);

    let ends = together(
        [(0, &home), (1, &elsewhere)].map(|(me, home)| rank(BINARY, me, port, home.path(), "2")),
    );
    let is_refused =
        |(status, text): &(_, String)| *status != Some(0) && text.contains("QUADRILLE_TOKEN");
    assert!(ends.iter().all(is_refused), "{ends:?}");
}

#[test]
fn a_secret_that_others_can_read_is_refused() {
    let home = tempdir().unwrap();
    let path = home.path().join(SECRET);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "0123456789abcdef").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    let (status, text) = outcome(
        rank(BINARY, 0, free_port(), home.path(), "2")
            .output()
            .unwrap(),
    );
    assert_eq!(status, Some(2), "{text}");
    assert!(
        text.contains("mode 600") && text.contains("Set QUADRILLE_TOKEN"),
        "{text}"
    );
}

#[test]
#[ignore = "needs root, to be two users"]
fn another_user_cannot_join_over_tcp_or_on_one_host() {
    const NOBODY: u32 = 65534;
    let (home, theirs) = (tempdir().unwrap(), tempdir().unwrap());
    let binary = theirs.path().join("quadrille");
    fs::copy(BINARY, &binary).unwrap();
    chown(theirs.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    for one_host in [None, Some(("LOCAL_WORLD_SIZE", "2"))] {
        let port = free_port();
        let mut ranks =
            [(0, &home), (1, &theirs)].map(|(me, home)| rank(&binary, me, port, home.path(), "2"));
        ranks[1].uid(NOBODY).gid(NOBODY);
        ranks.iter_mut().for_each(|rank| _ = rank.envs(one_host));
        let [(_, text), _] = together(ranks);
        assert!(text.contains("rank 1: did not join"), "{text}");
    }
}

#[test]
fn a_host_name_that_means_loopback_opens_no_other_interface() {
    let (home, port) = (tempdir().unwrap(), free_port());
    let mut first = rank(BINARY, 0, port, home.path(), "60");
    // The resolver takes this for 127.0.0.1, as Debian's does a host's own name.
    let mut first = first.env("MASTER_ADDR", "127.1").spawn().unwrap();
    let listener = loop {
        let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
        let listening = format!(":{port:04X} 00000000:0000 0A");
        if let Some((before, _)) = sockets.split_once(&listening) {
            break before[before.len() - 8..].to_owned();
        }
        assert_eq!(first.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(5));
    };
    first.kill().unwrap();
    first.wait().unwrap();
    assert_eq!(
        listener,
        format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]))
    );
}

#[test]
fn flight_records_are_private() {
    let (home, port) = (tempdir().unwrap(), free_port());
    let mut ranks = [0, 1].map(|me| rank(BINARY, me, port, home.path(), "60"));
    ranks[1].args(["-o", "max"]);
    together(ranks);
    let mut entries = fs::read_dir(home.path())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let folder = entries.find(|path| !path.ends_with(".config")).unwrap();
    assert_eq!(mode(&folder), 0o700);
    assert_eq!(mode(&folder.join("quadrille_trace_rank_0.json")), 0o600);
}
