//! What the rules select.

use quadrille_algos::Library;
use quadrille_schedule::{Case, Catalog, Collective, Layout, Selected};

fn library(rules: &str) -> Library {
    let text = format!("version = 1\nlevels = ['socket']\nrule = [{rules}]");
    Library::new().with_rules_text("r.toml", &text).unwrap()
}

fn words(selected: Vec<Selected>) -> String {
    let word = |it: &Selected| {
        format!(
            "{}:{}",
            it.bytes_min,
            it.choice.name.rsplit('/').next().unwrap()
        )
    };
    itertools::join(selected.iter().map(word), " ")
}

fn select(library: &Library, collective: Collective, layout: Layout) -> String {
    words(
        library
            .select(&Case::new(collective, layout), true)
            .unwrap(),
    )
}

#[test]
fn the_first_rule_that_fits_decides_each_size() {
    let library = library(
        "{collective = 'scan', bytes_min = 10, bytes_max = 19, use = 'linear'},
         {collective = 'scan', bytes_min = 5, bytes_max = 29, use = 'brent_kung'}",
    );
    assert_eq!(
        select(&library, Collective::Scan, Layout::single_node(4).unwrap()),
        "0:recursive_doubling 5:brent_kung 10:linear 20:brent_kung 30:recursive_doubling"
    );
}

#[test]
fn each_level_has_its_own_choice() {
    let library = library(
        "{collective = 'barrier', level = 'intra_socket', use = 'double_ring'},
         {collective = 'barrier', level = 'intra_node', use = 'linear'},
         {collective = 'barrier', level = 'inter_node', nodes_max = 3, use = 'tree'},
         {collective = 'barrier', level = 'multi_level', use = 'han'}",
    );
    let nodes = |nodes: &[u32]| Layout::from_nodes(nodes).unwrap();
    let sockets = |units| nodes(&[0, 0]).with_level("socket", units).unwrap();
    for (layout, expected) in [
        (sockets([0, 0]), "0:double_ring"),
        (sockets([0, 1]), "0:linear"),
        (nodes(&[0]), "0:linear"),
        (nodes(&[0, 1, 2]), "0:tree"),
        (nodes(&[0, 1, 2, 3]), "0:dissemination"),
        (nodes(&[0, 1, 0]), "0:han"),
    ] {
        assert_eq!(select(&library, Collective::Barrier, layout), expected);
    }
}

#[test]
fn a_rule_extends_to_the_v_form_with_the_algorithms_that_have_it() {
    let library = library(
        "{collective = 'gather', use = ['knomial', 'linear_sync']}, {collective = 'scatter', use = 'knomial'}",
    );
    let select = |collective| select(&library, collective, Layout::single_node(4).unwrap());
    assert_eq!(
        [
            Collective::Gather,
            Collective::Gatherv,
            Collective::Scatterv
        ]
        .map(select),
        ["0:knomial", "0:linear_sync", "0:linear"]
    );
}

#[test]
fn a_sweep_is_told_when_selection_reads_the_layout() {
    let case = Case::new(Collective::Broadcast, Layout::single_node(4).unwrap());
    let reads = |rule: &str| {
        library(&format!("{{collective = 'broadcast', {rule}}}")).selection_reads_layout(&case)
    };
    assert!(reads("use = 'chain', level = 'inter_node'"));
    assert!(reads("use = 'chain', nodes_min = 2"));
    assert!(reads("use = ['han', 'next']"));
    assert!(!reads("use = ['bine', 'next']"));
}

#[test]
fn nccl_is_picked_only_where_it_is_at_hand() {
    let library = library(
        "{collective = 'allgather', bytes_min = 64, use = 'nccl'}, {collective = 'allgather', use = 'direct'}",
    );
    let case = |collective| Case::new(collective, Layout::single_node(4).unwrap());
    let with_nccl = |collective| words(library.select_with_nccl(&case(collective)).unwrap());
    assert_eq!(with_nccl(Collective::Allgather), "0:direct 64:nccl");
    assert_eq!(with_nccl(Collective::Allgatherv), "0:direct");
    assert_eq!(
        words(library.select(&case(Collective::Allgather), true).unwrap()),
        "0:direct"
    );
}
