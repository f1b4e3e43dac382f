//! Builds and checks each schedule once.

use std::io;
use std::sync::{Arc, Mutex};

use quadrille_check::{Verified, verify};
use quadrille_schedule::{BuildError, Case, Catalog, Choice, Counts, Placement, instantiate};
use rayon::{ThreadBuilder, ThreadPoolBuilder};
use rustc_hash::FxHashMap;

use crate::sync::lock;
use crate::{Error, Result};

/// Algorithms that read counts make a schedule per count, so the cache needs a bound.
const CACHED_MAX: usize = 256;

/// Every rank of a host checks at the same moment, so each takes few threads.
const RANKS_PER_THREAD: u32 = 32;
const THREADS_MAX: u32 = 8;

pub(crate) struct ScheduleCache {
    pub catalog: Arc<dyn Catalog>,
    checked: Mutex<FxHashMap<(Choice, Case), Lookup>>,
}

/// `None` where the algorithm needs real counts.
type Lookup = Option<Arc<Verified>>;

impl ScheduleCache {
    pub fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self {
            catalog,
            checked: Mutex::default(),
        }
    }

    /// What `auto` means for this call. With `nccl`, that may be NCCL's own collective.
    pub fn select(
        &self,
        case: &Case,
        counts: &Counts,
        element_bytes: usize,
        nccl: bool,
    ) -> Result<Choice> {
        let bytes = case.selection_bytes(&|index| counts.get(index), element_bytes as u64);
        let select = |case: &Case| match nccl {
            true => self.catalog.select_with_nccl(case),
            false => self.catalog.select(case, true),
        };
        let ranges = match select(case) {
            Err(BuildError::NeedsCounts) => select(&case.with_counts(counts.clone())),
            ranges => ranges,
        }
        .map_err(unbuildable)?;
        let mut fitting = ranges.into_iter().filter(|it| Some(it.bytes_min) <= bytes);
        fitting.next_back().map(|it| it.choice).ok_or_else(|| {
            let (collective, ranks) = (case.collective, case.ranks());
            invalid!("no {collective} on {ranks} ranks has the counts {counts}")
        })
    }

    /// The schedule depends on no rank's own placement, since ranks may differ in theirs.
    pub fn get(&self, choice: &Choice, case: &Case, counts: &Counts) -> Result<Arc<Verified>> {
        if let Some(verified) = self.for_case(choice, case)? {
            return Ok(verified);
        }
        let exact = self.for_case(choice, &case.with_counts(counts.clone()))?;
        exact.ok_or_else(|| unbuildable(BuildError::NeedsCounts))
    }

    fn for_case(&self, choice: &Choice, case: &Case) -> Result<Lookup> {
        // Held throughout, so that ranks which are threads do the work once between them.
        let mut checked = lock(&self.checked);
        let key = (choice.clone(), case.clone());
        if let Some(found) = checked.get(&key) {
            return Ok(found.clone());
        }
        // Rayon's global pool would stay in the caller's program, and hang a child that it forks.
        let found = ThreadPoolBuilder::new()
            .num_threads(case.ranks().div_ceil(RANKS_PER_THREAD).min(THREADS_MAX) as usize)
            .build_scoped(ThreadBuilder::run, |pool| {
                pool.install(|| self.build_and_check(choice, case))
            })
            .map_err(|error| Error::io("start a thread", io::Error::other(error)))??;
        if checked.len() == CACHED_MAX {
            checked.clear();
        }
        checked.insert(key, found.clone());
        Ok(found)
    }

    fn build_and_check(&self, choice: &Choice, case: &Case) -> Result<Lookup> {
        let mut built = instantiate(&*self.catalog, choice, case);
        if matches!(built, Err(BuildError::Precondition(_))) {
            let in_place = Case {
                placement: Placement::InPlace,
                ..case.clone()
            };
            built = instantiate(&*self.catalog, choice, &in_place).or(built);
        }
        Ok(match built {
            Err(BuildError::NeedsCounts) => None,
            built => Some(Arc::new(
                verify(&built.map_err(unbuildable)?)
                    .map_err(|report| invalid!("`{choice}` fails its check: {report}"))?,
            )),
        })
    }
}

fn unbuildable(error: BuildError) -> Error {
    invalid!("{error}")
}
