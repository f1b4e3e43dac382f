//! Compiles a file and runs its top level.

use std::sync::{Arc, LazyLock, OnceLock};

use quadrille_schedule::{BuildError, Source};
use starlark::environment::{FrozenModule, Globals, GlobalsBuilder, LibraryExtension, Module};
use starlark::eval::ReturnFileLoader;
use starlark::syntax::AstModule;

use crate::declaration::{Declaration, Declared};
use crate::files::Files;
use crate::guard::{Insertions, parse_guarded};
use crate::limits::{Budget, FILE_TICKS_MAX};
use crate::names::ScriptAddress;
use crate::parse;
use crate::workers::{self, StopSlot};

/// A script with larger tables than this is shared rather than copied for each thread.
const COPIED_BYTES_MAX: usize = 4 << 20;

/// Every name that a file can use without loading it.
static GLOBALS: LazyLock<Globals> = LazyLock::new(|| {
    use LibraryExtension::{Filter, Map, Print, SetType, StructType};
    GlobalsBuilder::extended_by(&[Filter, Map, Print, SetType, StructType])
        .with(crate::limits::guards)
        .with(crate::declaration::declarations)
        .with(crate::condition::conditions)
        .with(crate::values::functions)
        .build()
});

/// A compiled file.
pub(crate) struct CompiledScript {
    pub module: FrozenModule,
    pub files: Files,
    pub declaration: Option<Arc<Declaration>>,
    /// A user's file has one. Once that is set the file is not run again, which would lose more memory.
    pub stop_slot: Option<StopSlot>,
    address: ScriptAddress,
    /// The size of its values and those of its modules.
    bytes: usize,
    /// What each of its `load` statements names, and what that is.
    loaded: Vec<(String, Arc<CompiledScript>)>,
    /// One for each of rayon's threads.
    copies: OnceLock<Box<[OnceLock<Option<CompiledScript>>]>>,
}

impl CompiledScript {
    /// `load` finds the modules that the text names. `stop_slot` is from [`with_room_to_compile`].
    pub fn compile(
        address: &ScriptAddress,
        text: &str,
        stop_slot: Option<&StopSlot>,
        mut load: impl FnMut(&str) -> Result<Arc<Self>, BuildError>,
    ) -> Result<Self, BuildError> {
        let source = Arc::new(Source {
            name: address.name(),
            text: parse::normalize(text),
        });
        let parsed = match address {
            ScriptAddress::Embedded(..) => {
                parse::parse(&source.name, &source.text).map(|ast| (ast, Insertions::default()))
            }
            ScriptAddress::File(_) => parse_guarded(&source.name, &source.text),
        };
        let (ast, insertions) = parsed.map_err(|error| parse::explain(&error, &source))?;
        let mut files = Files::new(source, &ast, insertions);

        let mut loaded = Vec::new();
        for statement in ast.loads() {
            let script = load(statement.module_id)
                .map_err(|error| error.or_at(files.location(&statement.span)))?;
            files.include(&script.files);
            loaded.push((statement.module_id.to_owned(), script));
        }
        let on_stop = |error| _ = stop_slot.inspect(|it| it.set(files.error(&error, "")));
        let budget = Budget::new(FILE_TICKS_MAX, stop_slot.and(Some(&on_stop)));
        let (module, declaration) = run_top_level(ast, &loaded, address, &budget)
            .map_err(|error| files.error(&error, ""))?;
        let declaration = declaration.map(Arc::new);
        let bytes = loaded.iter().fold(
            module.frozen_heap().allocated_bytes(),
            |bytes, (_, script)| bytes.saturating_add(script.bytes),
        );
        Ok(Self {
            module,
            files,
            declaration,
            stop_slot: matches!(address, ScriptAddress::File(_)).then(StopSlot::default),
            bytes,
            address: address.clone(),
            loaded,
            copies: OnceLock::new(),
        })
    }

    /// An equal script that no other thread uses.
    ///
    /// Starlark counts a reference to the file each time it tells where a call is, and threads that
    /// share one count spend much of their time passing it between their caches.
    pub fn for_this_thread(self: &Arc<Self>) -> &Self {
        let copies = self.copies.get_or_init(|| {
            let threads = if self.bytes <= COPIED_BYTES_MAX {
                rayon::current_num_threads()
            } else {
                1
            };
            (1..threads).map(|_| OnceLock::new()).collect()
        });
        // The last thread has the original.
        let slot = rayon::current_thread_index().and_then(|thread| copies.get(thread));
        let copy = slot.map(|slot| {
            slot.get_or_init(|| {
                let original = self.clone();
                let copy = move |stop_slot: Option<&_>| original.copy(stop_slot, &mut Vec::new());
                with_room_to_compile(&self.address, copy).ok()
            })
        });
        copy.and_then(Option::as_ref).unwrap_or(self)
    }

    /// `copied` pairs modules with their copies, so that the files keep their number and order.
    fn copy<'a>(
        &'a self,
        stop_slot: Option<&StopSlot>,
        copied: &mut Vec<(&'a Arc<Self>, Arc<Self>)>,
    ) -> Result<Self, BuildError> {
        let mut originals = self.loaded.iter().map(|(_, script)| script);
        Self::compile(&self.address, self.files.text(), stop_slot, |_| {
            let original = originals.next().expect("the same text has the same loads");
            if let Some((_, copy)) = copied.iter().find(|pair| Arc::ptr_eq(pair.0, original)) {
                return Ok(copy.clone());
            }
            let copy = Arc::new(original.copy(stop_slot, copied)?);
            copied.push((original, copy.clone()));
            Ok(copy)
        })
    }
}

/// Runs `work` on a worker, if `address` is a user's file.
pub(crate) fn with_room_to_compile<T: Send + 'static>(
    address: &ScriptAddress,
    work: impl FnOnce(Option<&StopSlot>) -> Result<T, BuildError> + Send + 'static,
) -> Result<T, BuildError> {
    match address {
        ScriptAddress::Embedded(..) => work(None),
        ScriptAddress::File(_) => workers::compile(|stop_slot| work(Some(stop_slot))),
    }
}

fn run_top_level(
    ast: AstModule,
    loaded: &[(String, Arc<CompiledScript>)],
    address: &ScriptAddress,
    budget: &Budget,
) -> starlark::Result<(FrozenModule, Option<Declaration>)> {
    let modules = loaded
        .iter()
        .map(|(id, script)| (id.as_str(), &script.module))
        .collect();
    let loader = ReturnFileLoader { modules: &modules };
    let name = match address {
        ScriptAddress::Embedded(path, _) => path.trim_end_matches(".star").to_owned(),
        ScriptAddress::File(_) => address.name(),
    };
    let declaration = None.into();
    let declared = Declared { name, declaration };
    let frozen = Module::with_temp_heap(|module| {
        let mut eval = budget.evaluator(&module);
        eval.set_loader(&loader);
        eval.extra = Some(&declared);
        budget.spend(|| eval.eval_module(ast, &GLOBALS))?;
        drop(eval);
        // Freezing folds constants, and so calls built-ins.
        budget.spend(|| Ok(module.freeze()?))
    })?;
    Ok((frozen, declared.declaration.into_inner()))
}
