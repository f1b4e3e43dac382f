//! Reads, compiles and caches files, with the modules that they load.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quadrille_schedule::{BuildError, Location, Site, Source};
use starlark::codemap::{CodeMap, FileSpan, Span};
use starlark::environment::{FrozenModule, Module};
use starlark::eval::{Evaluator, ReturnFileLoader};
use starlark::syntax::AstModule;

use crate::declaration::{Declaration, Declared};
use crate::limits::{self, FILE_BYTES_MAX, FILE_TICKS_MAX, LOAD_DEPTH_MAX};
use crate::names::Address;
use crate::parse::{self, Insertions};
use crate::values::GLOBALS;

/// Starlark compiles and freezes by recursion. Only the pages that it touches are ever real.
const LOADER_STACK_BYTES: usize = 256 << 20;

/// A compiled file.
pub(crate) struct Script {
    pub module: FrozenModule,
    pub files: Files,
    pub declaration: Option<Arc<Declaration>>,
}

/// A script's own file, then those that it loads, directly or not.
pub(crate) struct Files(Vec<Arc<File>>);

struct File {
    source: Arc<Source>,
    compiled: CodeMap,
    insertions: Insertions,
}

#[derive(Default)]
pub(crate) struct Scripts(Mutex<HashMap<Key, Arc<Script>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Embedded(&'static str),
    File(PathBuf),
    Defined(String),
}

/// The scripts that are being loaded, outermost first, and their names.
type Chain<'a> = &'a [(Key, String)];

impl Scripts {
    pub fn load(&self, address: &Address) -> Result<Arc<Script>, BuildError> {
        match (self.cached(&key(address)), address) {
            (Some(script), _) => Ok(script),
            (None, Address::Embedded(..)) => self.load_within(address, &[]),
            (None, Address::File(_)) => on_large_stack(|| self.load_within(address, &[])),
        }
    }

    pub fn define(&self, path: &str, text: &str) -> Result<Arc<Script>, BuildError> {
        let script = Arc::new(on_large_stack(|| {
            self.compile(&Address::File(path.into()), text, &[])
        })?);
        self.lock()
            .insert(Key::Defined(path.to_owned()), script.clone());
        Ok(script)
    }

    pub fn defined(&self, path: &str) -> Option<Arc<Script>> {
        self.cached(&Key::Defined(path.to_owned()))
    }

    fn load_within(&self, address: &Address, chain: Chain) -> Result<Arc<Script>, BuildError> {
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
            Address::Embedded(_, text) => self.compile(address, text, &chain)?,
            Address::File(path) => self.compile(address, &read(path)?, &chain)?,
        };
        Ok(self.lock().entry(key).or_insert(Arc::new(script)).clone())
    }

    fn compile(&self, address: &Address, text: &str, chain: Chain) -> Result<Script, BuildError> {
        let source = Arc::new(Source {
            name: address.name(),
            text: parse::normalize(text),
        });
        let parsed = match address {
            Address::Embedded(..) => {
                parse::parse(&source.name, &source.text).map(|ast| (ast, Insertions::default()))
            }
            Address::File(_) => parse::parse_guarded(&source.name, &source.text),
        };
        let (ast, insertions) = parsed.map_err(|error| parse::explain(&error, &source))?;
        let compiled = ast.file_span(Span::default()).file;
        let mut files = Files(vec![Arc::new(File {
            source,
            compiled,
            insertions,
        })]);

        let mut loaded = Vec::new();
        for statement in ast.loads() {
            let script = address
                .of_module(statement.module_id)
                .and_then(|module| self.load_within(&module, chain));
            let script = script.map_err(|error| match error {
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
        Ok(Script {
            module,
            files,
            declaration: declaration.map(Arc::new),
        })
    }

    fn cached(&self, key: &Key) -> Option<Arc<Script>> {
        self.lock().get(key).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Arc<Script>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
        let mut eval = Evaluator::new(&module);
        limits::bound(&mut eval, FILE_TICKS_MAX);
        eval.set_loader(&loader);
        eval.extra = Some(&declared);
        eval.eval_module(ast, &GLOBALS)?;
        drop(eval);
        starlark::Result::Ok(module.freeze()?)
    })?;
    Ok((frozen, declared.finish()))
}

fn key(address: &Address) -> Key {
    match address {
        Address::Embedded(path, _) => Key::Embedded(path),
        Address::File(path) => Key::File(path.canonicalize().unwrap_or_else(|_| path.clone())),
    }
}

fn read(path: &Path) -> Result<String, BuildError> {
    let refuse =
        |why: String| BuildError::invalid(format!("cannot read `{}`: {why}", path.display()));
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(error.to_string()))? as u64 > FILE_BYTES_MAX {
        return Err(refuse(format!(
            "it is past the limit of {FILE_BYTES_MAX} bytes"
        )));
    }
    String::from_utf8(bytes).map_err(|error| refuse(format!("it is not UTF-8 text ({error})")))
}

fn on_large_stack<T: Send>(
    work: impl FnOnce() -> Result<T, BuildError> + Send,
) -> Result<T, BuildError> {
    std::thread::scope(|scope| {
        let loader = std::thread::Builder::new()
            .stack_size(LOADER_STACK_BYTES)
            .spawn_scoped(scope, work);
        let loader = loader
            .map_err(|error| BuildError::invalid(format!("cannot start a thread: {error}")))?;
        loader
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Files {
    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.0.iter().map(|file| file.source.clone()).collect()
    }

    /// The name of the script's own file.
    pub fn name(&self) -> &str {
        &self.0[0].source.name
    }

    /// Where `span` is among [`sources`](Self::sources).
    pub fn site(&self, span: &FileSpan) -> Site {
        let Some(source) = self.0.iter().position(|file| file.compiled == span.file) else {
            return Site::Nowhere;
        };
        let offset = |position| self.0[source].insertions.original(position) as u32;
        Site::Text {
            source: source as u32,
            start: offset(span.span.begin()),
            end: offset(span.span.end()),
        }
    }

    /// An error of Starlark's, placed in the user's text. `circumstances` follows its message.
    pub fn error(&self, error: &starlark::Error, circumstances: &str) -> BuildError {
        let callers = error
            .call_stack()
            .frames
            .iter()
            .rev()
            .filter_map(|frame| frame.location.as_ref());
        let mut places = error
            .span()
            .into_iter()
            .chain(callers)
            .filter_map(|span| self.location(span));
        let location = places.next();
        let mut message = format!("{}{circumstances}", limits::reword(error));
        if location.as_ref().is_some_and(|at| at.file() != self.name()) {
            message.extend(
                places
                    .find(|at| at.file() == self.name())
                    .map(|at| format!(", called from {at}")),
            );
        }
        match location {
            Some(_) => BuildError::Invalid { message, location },
            None => BuildError::invalid(format!("{}: {message}", self.name())),
        }
    }

    fn location(&self, span: &FileSpan) -> Option<Location> {
        self.site(span).resolve(&self.sources())
    }

    fn include(&mut self, other: &Self) {
        for file in &other.0 {
            if !self.0.iter().any(|known| Arc::ptr_eq(known, file)) {
                self.0.push(file.clone());
            }
        }
    }
}
