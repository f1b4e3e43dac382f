//! `--faults` and `--policy`.

use anyhow::{Error, Result};
use quadrille_check::{CheckedFile, Policy, Verdict, check_faults};

#[derive(Clone, clap::Args)]
#[group(id = "fault_args")]
pub(super) struct Args {
    /// Also fail each rank at each step, with a crash and with an error
    #[arg(long)]
    faults: bool,
    /// What ranks do about a fault; implies --faults [default: the file's `on_fault`, else abort]
    #[arg(long, value_name = "return|mark|abort|shrink")]
    policy: Option<Policy>,
}

impl Args {
    /// The policy to try faults under, if they are to be tried.
    pub fn policy(&self, declared: Option<&str>) -> Result<Option<Policy>> {
        let default = declared.map_or(Ok(Policy::Abort), str::parse);
        let default = default.map_err(Error::msg)?;
        Ok(self.policy.or(self.faults.then_some(default)))
    }

    /// Adds what faults do to a file that is right without them, and says what that covers.
    pub fn check_file(&self, checked: &mut CheckedFile) -> Result<Vec<String>> {
        let is_right = checked.report.verdict() == Verdict::Ok;
        let Some(policy) = self.policy(None)?.filter(|_| is_right) else {
            return Ok(Vec::new());
        };
        for schedule in &checked.schedules {
            checked.report.merge(check_faults(schedule, policy));
        }
        Ok(vec![covered(policy)])
    }
}

pub(super) fn covered(policy: Policy) -> String {
    match policy {
        Policy::Abort => "faults under the policy `abort`: the abort protocol ends every rank's call, whatever the schedule".to_owned(),
        _ => format!("faults under the policy `{policy}`: one crash or error, at each step of each rank"),
    }
}
