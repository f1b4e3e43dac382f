//! Reads and caches files, with the modules that they load.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quadrille_schedule::BuildError;

use crate::limits::{FILE_BYTES_MAX, LOAD_DEPTH_MAX};
use crate::names::Address;
use crate::read::read;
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
            Address::File(path) => {
                self.compile(address, &read(path, FILE_BYTES_MAX)?, &chain, refusal)?
            }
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
