//! Reads and caches files, with the modules that they load.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quadrille_schedule::BuildError;

use crate::limits::{FILE_BYTES_MAX, LOAD_DEPTH_MAX};
use crate::names::ScriptAddress;
use crate::read::read;
use crate::script::{CompiledScript, with_room_to_compile};
use crate::workers::StopSlot;

#[derive(Default)]
pub(crate) struct Loader(Mutex<HashMap<ScriptKey, Arc<CompiledScript>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum ScriptKey {
    Embedded(&'static str),
    File(PathBuf),
    Defined(String),
}

/// The scripts that are being loaded, outermost first, and their names.
type Chain<'a> = &'a [(ScriptKey, String)];

impl Loader {
    pub fn load(
        self: &Arc<Self>,
        address: &ScriptAddress,
    ) -> Result<Arc<CompiledScript>, BuildError> {
        if let Some(script) = self.cached(&key(address)) {
            return Ok(script);
        }
        let (loader, own) = (self.clone(), address.clone());
        with_room_to_compile(address, move |stop_slot| {
            loader.load_within(&own, &[], stop_slot)
        })
    }

    pub fn define(
        self: &Arc<Self>,
        path: &str,
        text: &str,
    ) -> Result<Arc<CompiledScript>, BuildError> {
        let address = ScriptAddress::File(path.into());
        let (loader, own, text) = (self.clone(), address.clone(), text.to_owned());
        let script = Arc::new(with_room_to_compile(&address, move |stop_slot| {
            loader.compile(&own, &text, &[], stop_slot)
        })?);
        self.lock()
            .insert(ScriptKey::Defined(path.to_owned()), script.clone());
        Ok(script)
    }

    pub fn defined(&self, path: &str) -> Option<Arc<CompiledScript>> {
        self.cached(&ScriptKey::Defined(path.to_owned()))
    }

    fn load_within(
        &self,
        address: &ScriptAddress,
        chain: Chain,
        stop_slot: Option<&StopSlot>,
    ) -> Result<Arc<CompiledScript>, BuildError> {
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
            ScriptAddress::Embedded(_, text) => self.compile(address, text, &chain, stop_slot)?,
            ScriptAddress::File(path) => {
                self.compile(address, &read(path, FILE_BYTES_MAX)?, &chain, stop_slot)?
            }
        };
        Ok(self.lock().entry(key).or_insert(Arc::new(script)).clone())
    }

    fn compile(
        &self,
        address: &ScriptAddress,
        text: &str,
        chain: Chain,
        stop_slot: Option<&StopSlot>,
    ) -> Result<CompiledScript, BuildError> {
        CompiledScript::compile(address, text, stop_slot, |module| {
            self.load_within(&address.of_module(module)?, chain, stop_slot)
        })
    }

    fn cached(&self, key: &ScriptKey) -> Option<Arc<CompiledScript>> {
        self.lock().get(key).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ScriptKey, Arc<CompiledScript>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(address: &ScriptAddress) -> ScriptKey {
    match address {
        ScriptAddress::Embedded(path, _) => ScriptKey::Embedded(path),
        ScriptAddress::File(path) => {
            ScriptKey::File(path.canonicalize().unwrap_or_else(|_| path.clone()))
        }
    }
}
