//! `--watch`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::Value;

use super::common::{command, folder_with};
use super::number;

struct Watcher {
    child: Child,
    lines: Receiver<String>,
}

impl Watcher {
    fn start(folder: &Path, line: &str) -> Self {
        let mut command = command(folder, &Vec::from_iter(line.split(' ')));
        let command = command.args(["--watch", "--json"]).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        let (output, (sender, lines)) = (child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .try_for_each(|it| sender.send(it.unwrap()))
        });
        Self { child, lines }
    }

    /// The next object that `is_new` accepts: a save just before the start may cause one more run.
    #[track_caller]
    fn until(&self, is_new: impl Fn(&Value) -> bool) -> Value {
        let lines = std::iter::from_fn(|| self.lines.recv_timeout(Duration::from_secs(30)).ok());
        let mut objects = lines.map(|line| serde_json::from_str(&line).unwrap());
        objects.find(is_new).expect("a run after the save")
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn save_by_rename(path: &Path, text: &str) {
    let draft = path.with_extension("swp");
    std::fs::write(&draft, text).unwrap();
    std::fs::rename(draft, path).unwrap();
}

#[test]
fn check_repeats_when_a_loaded_file_appears_breaks_or_is_mended() {
    let main = "load('lib/body.star', 'body')\nalgorithm(body, implements = 'allreduce')";
    let folder = folder_with("main.star", main);
    let watcher = Watcher::start(folder.path(), "check main.star --ranks 2");
    watcher.until(|it| it["error"].to_string().contains("no file"));
    let body = folder.path().join("lib/body.star");
    std::fs::create_dir(body.parent().unwrap()).unwrap();
    std::fs::write(&body, "def body(comm, data):\n    pass").unwrap();
    watcher.until(|it| it["verdict"] == "fail");
    save_by_rename(&body, "def body(comm, data:");
    watcher.until(|it| it["error"].is_string());
    save_by_rename(&body, "def body(comm, data):\n    comm.allreduce(data)");
    watcher.until(|it| it["verdict"] == "ok");
    let idle = watcher.lines.recv_timeout(Duration::from_millis(400));
    assert!(idle.is_err(), "it ran with nothing saved");
}

#[test]
fn sim_repeats_when_the_topology_or_the_rules_change() {
    let hosts = std::fs::read_to_string("sim/topo/presets/hosts.toml").unwrap();
    let rules = |name| format!("version = 1\n[[rule]]\ncollective = 'allreduce'\nuse = '{name}'");
    let folder = folder_with("net.toml", &hosts);
    std::fs::write(folder.path().join("rules.toml"), rules("ring")).unwrap();
    let line = "sim allreduce/auto --topo net.toml --rules rules.toml -b 1M -e 1M";
    let watcher = Watcher::start(folder.path(), line);
    let time = |json: &Value| number(&json["rows"][0]["time_us"]);
    let first = time(&watcher.until(|_| true));
    save_by_rename(
        &folder.path().join("net.toml"),
        &hosts.replace("100 Gb/s", "10 Gb/s"),
    );
    let slow = time(&watcher.until(|it| time(it) > 5.0 * first));
    save_by_rename(
        &folder.path().join("rules.toml"),
        &rules("recursive_doubling"),
    );
    watcher.until(|it| time(it) > 1.5 * slow);
}
