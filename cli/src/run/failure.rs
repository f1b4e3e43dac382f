//! How a run that meets an error ends.

use anyhow::Error;
use quadrille_exec::ErrorKind;
use serde_json::json;

use super::Args;
use crate::report::output::Kind;
use crate::{Status, report};

/// A job that fails is a fault that was found, unless it was asked for something it cannot do.
/// Of all the processes of a job, only one `has_output`.
pub fn conclude(args: &Args, error: &Error, has_output: bool) -> Status {
    let status = match error.downcast_ref().map(quadrille_exec::Error::kind) {
        None | Some(ErrorKind::InvalidArgument | ErrorKind::NotSupported) => Status::BadInput,
        Some(_) => Status::Fault,
    };
    report::print_error(error, false);
    if has_output {
        write_json(args, error, status);
    }
    status
}

pub fn write_json(args: &Args, error: &Error, status: Status) {
    let mut object = report::error_to_json(error);
    if status == Status::Fault {
        let culprit = error.downcast_ref().and_then(quadrille_exec::Error::rank);
        object["verdict"] = json!("fail");
        object["culprits"] = json!(culprit.as_slice());
        object["rows"] = json!([]);
        let written = (args.outputs()).and_then(|it| it.write(Kind::Data, || object.to_string()));
        _ = written.inspect_err(|error| report::print_error(error, false));
    }
    if args.json {
        report::print(object);
    }
}
