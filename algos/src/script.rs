//! Compiles a file and runs its top level.

use std::sync::{Arc, OnceLock};

use quadrille_schedule::{BuildError, Source};
use starlark::environment::{FrozenModule, Module};
use starlark::eval::ReturnFileLoader;
use starlark::syntax::AstModule;

use crate::declaration::{Declaration, Declared};
use crate::files::Files;
use crate::guard::{Insertions, parse_guarded};
use crate::limits::{Budget, FILE_TICKS_MAX};
use crate::names::Address;
use crate::parse;
use crate::values::GLOBALS;

/// Starlark compiles and freezes by recursion. Only the pages that it touches are ever real.
const COMPILER_STACK_BYTES: usize = 256 << 20;
/// A script with larger tables than this is shared rather than copied for each thread.
const COPIED_BYTES_MAX: usize = 4 << 20;

/// A compiled file.
pub(crate) struct Script {
    pub module: FrozenModule,
    pub files: Files,
    pub declaration: Option<Arc<Declaration>>,
    address: Address,
    /// The size of its values and those of its modules.
    bytes: usize,
    /// What each of its `load` statements names, and what that is.
    loaded: Vec<(String, Arc<Script>)>,
    /// One for each of rayon's threads.
    copies: OnceLock<Box<[OnceLock<Option<Script>>]>>,
}

impl Script {
    /// `load` finds the modules that the text names.
    pub fn compile(
        address: &Address,
        text: &str,
        mut load: impl FnMut(&str) -> Result<Arc<Self>, BuildError>,
    ) -> Result<Self, BuildError> {
        let source = Arc::new(Source {
            name: address.name(),
            text: parse::normalize(text),
        });
        let parsed = match address {
            Address::Embedded(..) => {
                parse::parse(&source.name, &source.text).map(|ast| (ast, Insertions::default()))
            }
            Address::File(_) => parse_guarded(&source.name, &source.text),
        };
        let (ast, insertions) = parsed.map_err(|error| parse::explain(&error, &source))?;
        let mut files = Files::new(source, &ast, insertions);

        let mut loaded = Vec::new();
        for statement in ast.loads() {
            let script = load(statement.module_id).map_err(|error| match error {
                BuildError::Invalid {
                    message,
                    location: None,
                } => BuildError::Invalid {
                    message,
                    location: files.location(&statement.span),
                },
                error => error,
            })?;
            files.include(&script.files);
            loaded.push((statement.module_id.to_owned(), script));
        }
        let (module, declaration) =
            run_top_level(ast, &loaded, address).map_err(|error| files.error(&error, ""))?;
        let declaration = declaration.map(Arc::new);
        let bytes = loaded.iter().fold(
            module.frozen_heap().allocated_bytes(),
            |bytes, (_, script)| bytes.saturating_add(script.bytes),
        );
        Ok(Self {
            module,
            files,
            declaration,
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
    pub fn for_this_thread(&self) -> &Self {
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
                with_room_to_compile(&self.address, || self.copy(&mut Vec::new())).ok()
            })
        });
        copy.and_then(Option::as_ref).unwrap_or(self)
    }

    /// `copied` pairs modules with their copies, so that the files keep their number and order.
    fn copy<'a>(
        &'a self,
        copied: &mut Vec<(&'a Arc<Self>, Arc<Self>)>,
    ) -> Result<Self, BuildError> {
        let mut originals = self.loaded.iter().map(|(_, script)| script);
        Self::compile(&self.address, self.files.text(), |_| {
            let original = originals.next().expect("the same text has the same loads");
            if let Some((_, copy)) = copied
                .iter()
                .find(|(known, _)| Arc::ptr_eq(known, original))
            {
                return Ok(copy.clone());
            }
            let copy = Arc::new(original.copy(copied)?);
            copied.push((original, copy.clone()));
            Ok(copy)
        })
    }
}

/// Runs `work` where the stack is enough for any file that the limits admit.
pub(crate) fn with_room_to_compile<T: Send>(
    address: &Address,
    work: impl FnOnce() -> Result<T, BuildError> + Send,
) -> Result<T, BuildError> {
    if matches!(address, Address::Embedded(..)) {
        return work();
    }
    std::thread::scope(|scope| {
        let compiler = std::thread::Builder::new()
            .stack_size(COMPILER_STACK_BYTES)
            .spawn_scoped(scope, work);
        let compiler = compiler
            .map_err(|error| BuildError::invalid(format!("cannot start a thread: {error}")))?;
        compiler
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn run_top_level(
    ast: AstModule,
    loaded: &[(String, Arc<Script>)],
    address: &Address,
) -> starlark::Result<(FrozenModule, Option<Declaration>)> {
    let modules = loaded
        .iter()
        .map(|(id, script)| (id.as_str(), &script.module))
        .collect();
    let loader = ReturnFileLoader { modules: &modules };
    let declared = Declared::new(match address {
        Address::Embedded(path, _) => path.trim_end_matches(".star").to_owned(),
        Address::File(_) => address.name(),
    });
    let frozen = Module::with_temp_heap(|module| {
        let budget = Budget::new(FILE_TICKS_MAX);
        let mut eval = budget.evaluator(&module);
        eval.set_loader(&loader);
        eval.extra = Some(&declared);
        eval.eval_module(ast, &GLOBALS)
            .map_err(|error| budget.explain(error))?;
        drop(eval);
        starlark::Result::Ok(module.freeze()?)
    })?;
    Ok((frozen, declared.finish()))
}
