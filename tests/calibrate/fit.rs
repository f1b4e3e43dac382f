//! Fits to tables whose true parameters are known.

use quadrille_topo::{LinkKind, MachineSpec};
use serde_json::Value;

use crate::common::{folder_with, line_in, with_file};
use crate::{assert_near, job, powers_of_two, preset, rows};

/// The report, and the file that was written.
fn fit(table: &str, flags: &str) -> (Value, MachineSpec) {
    let folder = folder_with("t.txt", table);
    let ran = line_in(
        folder.path(),
        &format!("calibrate t.txt -o fit.toml --json {flags}"),
    );
    let report = ran.assert_status(0).json();
    let file = std::fs::read_to_string(folder.path().join("fit.toml")).unwrap();
    (report, MachineSpec::parse("fit.toml", &file).unwrap())
}

fn fitted_names(report: &Value) -> Vec<&str> {
    let parameters = report["parameters"].as_array().unwrap().iter();
    let fitted = parameters.filter(|it| it["fitted"] == true);
    fitted.map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn a_sweep_across_nodes_gives_back_the_network_and_leaves_the_rest() {
    let mut truth = preset("dgx-a100");
    truth.links[LinkKind::Network].efficiency = 0.5;
    truth.links[LinkKind::Network].latency = 6e-6;
    let table = rows(&truth, &job(4, 32), "allreduce", &powers_of_two(3..=33));
    let (report, fitted) = fit(&table, "--topo dgx-a100");
    assert_near(fitted.links[LinkKind::Network].efficiency, 0.5, 0.01);
    assert_near(fitted.links[LinkKind::Network].latency, 6e-6, 0.05);
    assert_eq!(
        fitted.links[LinkKind::Nvlink],
        truth.links[LinkKind::Nvlink]
    );
    assert_eq!(fitted.links[LinkKind::Pcie], truth.links[LinkKind::Pcie]);
    assert_eq!(fitted.nodes, Some(4));
    assert!(report["tables"][0]["median_error"].as_f64().unwrap() < 0.01);
}

#[test]
fn what_slows_the_network_is_not_charged_to_one_node() {
    let mut truth = preset("dgx-a100");
    truth.nccl.net_overhead = 8e-6;
    truth.nccl.net_ll_scale = 0.1;
    let table = rows(&truth, &job(4, 32), "allreduce", &powers_of_two(3..=33));
    let (_, fitted) = fit(&table, "--topo dgx-a100");
    assert_near(fitted.nccl.net_overhead, 8e-6, 0.05);
    let one_node = |machine| rows(machine, &job(1, 8), "allreduce", &powers_of_two(3..=33));
    assert_eq!(one_node(&fitted), one_node(&preset("dgx-a100")));
}

#[test]
fn two_nodes_show_the_network_only_if_it_limits_them() {
    let fitted = |efficiency, switch| {
        let mut truth = preset("dgx-h100");
        truth.links[LinkKind::Network].efficiency = efficiency;
        truth.nccl.switch_efficiency = switch;
        let table = rows(&truth, &job(2, 16), "allreduce", &powers_of_two(3..=33));
        fit(&table, "--topo dgx-h100").1.links[LinkKind::Network].efficiency
    };
    assert_eq!(fitted(0.96, 0.8), 0.96);
    assert_near(fitted(0.4, 0.84), 0.4, 0.01);
}

#[test]
fn large_sizes_on_one_node_determine_only_nvlink() {
    let mut truth = preset("dgx-h100");
    truth.links[LinkKind::Nvlink].efficiency = 0.41;
    let table = rows(&truth, &job(1, 8), "allreduce", &powers_of_two(28..=33));
    let (report, fitted) = fit(&table, "--topo dgx-h100");
    assert_eq!(fitted_names(&report), ["links.nvlink.efficiency"]);
    assert_near(fitted.links[LinkKind::Nvlink].efficiency, 0.41, 0.01);
    assert_eq!((fitted.costs, fitted.nccl), (truth.costs, truth.nccl));
    let text = with_file("t.txt", &table, "calibrate t.txt --topo dgx-h100").stdout;
    let (_, undetermined) = text.split_once("Not determined").unwrap();
    let (undetermined, _) = undetermined.split_once("\n\n").unwrap();
    assert!(undetermined.contains("costs.launch") && !undetermined.contains("nvlink"));
}

#[test]
fn without_nvlink_it_is_pcie_that_is_fitted() {
    let text = r#"version = 1
        [node]
        links = [{ from = "gpu[0-3]", to = "pci0", bandwidth = "31.5 GB/s" }]"#;
    let mut truth = MachineSpec::parse("box.toml", text).unwrap();
    truth.links[LinkKind::Pcie].efficiency = 0.6;
    let folder = folder_with("box.toml", text);
    let table = rows(&truth, &job(1, 4), "allreduce", &powers_of_two(26..=30));
    let flags = format!("--topo {}", folder.path().join("box.toml").display());
    let (report, fitted) = fit(&table, &flags);
    assert_eq!(fitted_names(&report), ["links.pcie.efficiency"]);
    assert_near(fitted.links[LinkKind::Pcie].efficiency, 0.6, 0.01);
}

#[test]
fn small_sizes_say_nothing_of_bandwidth() {
    let mut truth = preset("dgx-h100");
    truth.costs.launch = 20e-6;
    let table = rows(&truth, &job(1, 8), "allgather", &powers_of_two(5..=12));
    let (report, fitted) = fit(&table, "--topo dgx-h100");
    assert_eq!(fitted_names(&report), ["costs.launch"]);
    assert_near(fitted.costs.launch, 20e-6, 0.01);
}

#[test]
fn two_tables_tell_the_switch_from_its_links() {
    let mut truth = preset("dgx-h100");
    truth.links[LinkKind::Nvlink].efficiency = 0.75;
    truth.nccl.switch_efficiency = 0.7;
    let table = |pattern| rows(&truth, &job(1, 8), pattern, &powers_of_two(28..=33));
    let (_, fitted) = fit(
        &(table("allreduce") + &table("allgather")),
        "--topo dgx-h100",
    );
    assert_near(fitted.links[LinkKind::Nvlink].efficiency, 0.75, 0.01);
    assert_near(fitted.nccl.switch_efficiency, 0.7, 0.01);
}

#[test]
fn the_floor_of_one_process_with_many_gpus_goes_to_the_host() {
    let mut truth = preset("dgx-a100");
    truth.nccl.host_per_gpu = 5e-6;
    let table = rows(&truth, &job(1, 8), "allreduce", &powers_of_two(3..=30));
    let (_, fitted) = fit(&format!("# nThread 1 nGpus 8\n{table}"), "--topo dgx-a100");
    assert_near(fitted.nccl.host_per_gpu, 5e-6, 0.01);
    let folder = folder_with("floor.toml", &fitted.to_toml());
    let flags = format!("--topo {}", folder.path().join("floor.toml").display());
    let (_, fitted) = fit(&format!("# nThread 1 nGpus 1\n{table}"), &flags);
    assert_eq!(fitted.nccl.host_per_gpu, 0.0);
}

#[test]
fn a_ring_that_was_not_declared_is_pointed_out() {
    let mut truth = preset("dgx-h100");
    truth.node.switch_reduces = false;
    let table = rows(&truth, &job(1, 8), "allreduce", &powers_of_two(28..=33));
    let (report, _) = fit(&table, "--topo dgx-h100");
    assert!(report["notes"].to_string().contains("--set algo=ring"));
    let logged = format!("h:1:1 [0] NCCL INFO NCCL_ALGO set by environment to Ring\n{table}");
    for (table, flag, notes) in [(&table, "--set algo=ring", 0), (&logged, "", 1)] {
        let (report, fitted) = fit(table, &format!("--topo dgx-h100 {flag}"));
        assert_eq!(report["notes"].as_array().unwrap().len(), notes);
        assert_near(fitted.links[LinkKind::Nvlink].efficiency, 0.82, 0.01);
    }
}

#[test]
fn the_wrong_machine_is_pointed_out() {
    for (truth, given) in [("dgx-h100", "dgx-a100"), ("dgx1", "dgx-a100")] {
        let table = rows(
            &preset(truth),
            &job(1, 8),
            "allgather",
            &powers_of_two(26..=33),
        );
        let notes = fit(&table, &format!("--topo {given}")).0["notes"].to_string();
        assert!(notes.contains("wrong number or speed"), "{truth}: {notes}");
    }
}

#[test]
fn no_input_is_overwritten_and_a_failure_writes_nothing() {
    let table = rows(&preset("dgx-h100"), &job(1, 8), "allreduce", &[1 << 30]);
    let folder = folder_with("t.toml", &table);
    let run = |line| line_in(folder.path(), line);
    run("calibrate t.toml --topo dgx-h100 -o ./t.toml").assert_refused("is an input");
    run("calibrate t.toml --topo dgx-h100 -o fit.toml").assert_status(0);
    let read = || std::fs::read_to_string(folder.path().join("fit.toml")).unwrap();
    let before = read();
    run("calibrate t.toml --topo fit.toml -o fit.toml").assert_refused("is an input");
    run("calibrate t.toml gone.txt --topo dgx-h100 -o fit.toml").assert_refused("gone.txt");
    assert_eq!(read(), before);
}
