//! Maps Starlark's spans back to the text that the user wrote.

use std::sync::Arc;

use quadrille_schedule::{BuildError, Location, Site, Source};
use starlark::codemap::{CodeMap, FileSpan, Span};
use starlark::syntax::AstModule;

use crate::guard::Insertions;

/// A script's own file, then those that it loads, directly or not.
pub(crate) struct Files(Vec<Arc<CompiledFile>>);

struct CompiledFile {
    source: Arc<Source>,
    compiled: CodeMap,
    insertions: Insertions,
}

impl Files {
    pub fn new(source: Arc<Source>, ast: &AstModule, insertions: Insertions) -> Self {
        let compiled = ast.file_span(Span::default()).file;
        Self(vec![Arc::new(CompiledFile {
            source,
            compiled,
            insertions,
        })])
    }

    /// The text of the script's own file.
    pub fn text(&self) -> &str {
        &self.0[0].source.text
    }

    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.0.iter().map(|file| file.source.clone()).collect()
    }

    /// The name of the script's own file.
    pub fn name(&self) -> &str {
        &self.0[0].source.name
    }

    /// Where `span` is among [`sources`](Self::sources).
    pub fn site(&self, span: Option<&FileSpan>) -> Site {
        let source =
            span.and_then(|span| self.0.iter().position(|file| file.compiled == span.file));
        let (Some(span), Some(source)) = (span, source) else {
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
        let frames = error.call_stack().frames.iter().rev();
        let callers = frames.filter_map(|frame| frame.location.as_ref());
        let mut places =
            itertools::chain(error.span(), callers).filter_map(|span| self.location(span));
        let location = places.next();
        let mut message = format!("{}{circumstances}", error.without_diagnostic());
        if location.as_ref().is_some_and(|at| at.file() != self.name()) {
            let caller = places.find(|at| at.file() == self.name());
            message.extend(caller.map(|at| format!(", called from {at}")));
        }
        match location {
            Some(_) => BuildError::Invalid { message, location },
            None => BuildError::invalid(format!("{}: {message}", self.name())),
        }
    }

    pub fn location(&self, span: &FileSpan) -> Option<Location> {
        self.site(Some(span)).resolve(&self.sources())
    }

    pub fn include(&mut self, other: &Self) {
        for file in &other.0 {
            if !self.0.iter().any(|known| Arc::ptr_eq(known, file)) {
                self.0.push(file.clone());
            }
        }
    }
}
