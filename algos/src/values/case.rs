//! The `case` that a precondition is given.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use allocative::Allocative;
use quadrille_schedule::{Case, Layout, Param, Placement, Reads};
use starlark::any::ProvidesStaticType;
use starlark::starlark_simple_value;
use starlark::values::NoSerialize;

/// A case as preconditions see it. It notes what they look at, so that a sweep varies only that.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub(crate) struct CaseView {
    pub case: Case,
    pub params: Vec<(String, Param)>,
    read_layout: AtomicBool,
    read_placement: AtomicBool,
}
starlark_simple_value!(CaseView);

impl CaseView {
    pub fn new(case: &Case, params: Vec<(String, Param)>) -> Self {
        Self {
            case: case.clone(),
            params,
            read_layout: false.into(),
            read_placement: false.into(),
        }
    }

    pub fn layout(&self) -> &Layout {
        self.read_layout.store(true, Relaxed);
        &self.case.layout
    }

    pub fn in_place(&self) -> bool {
        self.read_placement.store(true, Relaxed);
        self.case.placement == Placement::InPlace
    }

    pub fn reads(&self) -> Reads {
        let mut reads = Reads::default();
        reads.layout = self.read_layout.load(Relaxed);
        reads.placement = self.read_placement.load(Relaxed);
        reads
    }
}

impl fmt::Display for CaseView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (collective, ranks) = (self.case.collective, self.case.ranks());
        write!(f, "<{collective} on {ranks} ranks>")
    }
}
