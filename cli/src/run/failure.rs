//! How a run that meets an error ends.

use anyhow::Error;
use quadrille_driver::gate::FailedCheck;
use quadrille_exec::ErrorKind;
use quadrille_report::{findings, json, run as report};

use super::args::RunArgs;
use crate::console::{ExitCode, print, print_error};
use crate::output::OutputKind;

/// A job that fails is a fault that was found, unless it was asked for something it cannot do.
/// Of all the processes of a job, only one `has_output`.
pub fn conclude(args: &RunArgs, error: &Error, has_output: bool) -> ExitCode {
    if let Some(failed @ FailedCheck { report, .. }) = error.downcast_ref() {
        if has_output {
            print(match args.json {
                true => report::json_of_report(report),
                false => format!("{}not run: {failed}", findings::of_report(report)),
            });
        }
        return report.verdict().into();
    }
    print_error(error, false);
    let kind = error.downcast_ref().map(quadrille_exec::Error::kind);
    if matches!(
        kind,
        None | Some(ErrorKind::InvalidArgument | ErrorKind::NotSupported)
    ) {
        if has_output && args.json {
            print(json::of_error(&format!("{error:#}")));
        }
        return ExitCode::BadInput;
    }
    if has_output {
        write_json(args, error);
    }
    ExitCode::Fault
}

pub fn write_json(args: &RunArgs, error: &Error) {
    let culprit = error.downcast_ref().and_then(quadrille_exec::Error::rank);
    let object = report::json_of_failure(&format!("{error:#}"), culprit);
    let written = (args.outputs()).and_then(|it| it.write(OutputKind::Data, || object.clone()));
    _ = written.inspect_err(|error| print_error(error, false));
    if args.json {
        print(object);
    }
}
