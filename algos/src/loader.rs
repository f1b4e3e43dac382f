//! Reads and caches files, with the modules that they load.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quadrille_schedule::BuildError;

use crate::limits::{FILE_BYTES_MAX, LOAD_DEPTH_MAX};
use crate::names::Address;
use crate::script::{Script, with_room_to_compile};
use crate::workers::Refusal;

#[derive(Default)]
pub(crate) struct Loader(Mutex<HashMap<Key, Arc<Script>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Embedded(&'static str),
    File(PathBuf),
    Defined(String),
}

/// The scripts that are being loaded, outermost first, and their names.
type Chain<'a> = &'a [(Key, String)];

impl Loader {
    pub fn load(self: &Arc<Self>, address: &Address) -> Result<Arc<Script>, BuildError> {
        if let Some(script) = self.cached(&key(address)) {
            return Ok(script);
        }
        let (loader, own) = (self.clone(), address.clone());
        with_room_to_compile(address, move |refusal| {
            loader.load_within(&own, &[], refusal)
        })
    }

    pub fn define(self: &Arc<Self>, path: &str, text: &str) -> Result<Arc<Script>, BuildError> {
        let address = Address::File(path.into());
        let (loader, own, text) = (self.clone(), address.clone(), text.to_owned());
        let script = Arc::new(with_room_to_compile(&address, move |refusal| {
            loader.compile(&own, &text, &[], refusal)
        })?);
        self.lock()
            .insert(Key::Defined(path.to_owned()), script.clone());
        Ok(script)
    }

    pub fn defined(&self, path: &str) -> Option<Arc<Script>> {
        self.cached(&Key::Defined(path.to_owned()))
    }

    fn load_within(
        &self,
        address: &Address,
        chain: Chain,
        refusal: Option<&Refusal>,
    ) -> Result<Arc<Script>, BuildError> {
        let key = key(address);
        if let Some(script) = self.cached(&key) {
            return Ok(script);
        }
        let is_cycle = chain.iter().any(|(loading, _)| *loading == key);
        let chain = [chain, &[(key.clone(), address.name())]].concat();
        if is_cycle {
            let names = itertools::join(chain.iter().map(|(_, name)| name), " -> ");
            return Err(BuildError::invalid(format!(
                "these files load each other: {names}"
            )));
        } else if chain.len() > LOAD_DEPTH_MAX {
            return Err(BuildError::invalid(format!(
                "this is past the limit of {LOAD_DEPTH_MAX} nested loads"
            )));
        }
        let script = match address {
            Address::Embedded(_, text) => self.compile(address, text, &chain, refusal)?,
            Address::File(path) => self.compile(address, &read(path)?, &chain, refusal)?,
        };
        Ok(self.lock().entry(key).or_insert(Arc::new(script)).clone())
    }

    fn compile(
        &self,
        address: &Address,
        text: &str,
        chain: Chain,
        refusal: Option<&Refusal>,
    ) -> Result<Script, BuildError> {
        Script::compile(address, text, refusal, |module| {
            self.load_within(&address.of_module(module)?, chain, refusal)
        })
    }

    fn cached(&self, key: &Key) -> Option<Arc<Script>> {
        self.lock().get(key).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Arc<Script>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(address: &Address) -> Key {
    match address {
        Address::Embedded(path, _) => Key::Embedded(path),
        Address::File(path) => Key::File(path.canonicalize().unwrap_or_else(|_| path.clone())),
    }
}

/// It belongs to the process, because a library that fails to load is lost with its error.
static SOUGHT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// The scripts, schedule files and rules files that any library has read or looked for.
pub fn sought_files() -> BTreeSet<PathBuf> {
    (SOUGHT.lock().unwrap_or_else(PoisonError::into_inner)).clone()
}

pub(crate) fn note_sought(path: &Path) {
    let mut sought = SOUGHT.lock().unwrap_or_else(PoisonError::into_inner);
    sought.insert(path.to_owned());
}

pub(crate) fn read(path: &Path) -> Result<String, BuildError> {
    read_up_to(path, FILE_BYTES_MAX)
}

pub(crate) fn read_up_to(path: &Path, bytes_max: u64) -> Result<String, BuildError> {
    note_sought(path);
    let refuse =
        |why: String| BuildError::invalid(format!("cannot read `{}`: {why}", path.display()));
    let too_large = || refuse(format!("it is past the limit of {bytes_max} bytes"));
    if path.metadata().is_ok_and(|about| about.len() > bytes_max) {
        return Err(too_large());
    }
    // A pipe or a device has no length.
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(bytes_max + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(error.to_string()))? as u64 > bytes_max {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(|error| refuse(format!("it is not UTF-8 text ({error})")))
}
