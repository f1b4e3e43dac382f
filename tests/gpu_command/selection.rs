//! `auto` on the `nccl` back end.

use quadrille_stand_ins::Installation;

use crate::{quadrille, validated_rows};

#[test]
fn auto_goes_to_nccl_unless_it_lacks_the_type_or_the_rules_say_otherwise() {
    let gpus = Installation::new().unwrap();
    let rules = gpus.root().join("rules.toml");
    let text = "version = 1\n[[rule]]\ncollective = 'reduce_scatter'\nuse = 'butterfly'";
    std::fs::write(&rules, text).unwrap();
    let run = |flags: &str| {
        let run =
            format!("run reduce_scatter/auto --backend nccl --ranks 2 --count 7 -n 0 {flags}");
        let mut command = quadrille(&gpus, &run);
        // Only a run that calls NCCL's own collective meets this error.
        command.env("STAND_IN_FAULT", "0:ncclReduceScatter:1:3");
        command
    };
    assert!(!run("").output().unwrap().status.success());
    assert_eq!(validated_rows(&mut run("-d i16")), 2);
    assert_eq!(validated_rows(run("").env("QUADRILLE_RULES", rules)), 2);
    assert_eq!(validated_rows(run("").env_remove("STAND_IN_FAULT")), 2);
}
