//! From a file's text to its syntax tree.

use std::ops::Range;
use std::sync::Arc;

use quadrille_schedule::{BuildError, Location, Source};
use starlark::codemap::{CodeMap, Pos, Span};
use starlark::syntax::{AstModule, Dialect, DialectTypes};
use starlark::{Error, ErrorKind};
use starlark_syntax::lexer::{Lexer, Token};

use crate::limits::NESTING_MAX;

const DIALECT: Dialect = Dialect {
    enable_keyword_only_arguments: true,
    enable_top_level_stmt: true,
    enable_f_strings: true,
    enable_types: DialectTypes::ParseOnly,
    ..Dialect::Standard
};

/// The text as editors show it: no byte order mark, plain line ends, and spaces for tabs.
pub(crate) fn normalize(text: &str) -> String {
    quadrille_schedule::text::decode(text.as_bytes())
        .replace("\r\n", "\n")
        .replace('\t', "    ")
}

/// Parses text as it stands. That is enough for the library, which needs no guards.
pub(crate) fn parse(name: &str, text: &str) -> starlark::Result<AstModule> {
    AstModule::parse(name, text.to_owned(), &DIALECT)
}

pub(crate) fn offsets(span: Span) -> Range<usize> {
    span.begin().get() as usize..span.end().get() as usize
}

/// How deep the syntax tree may be within one block or bracket.
#[derive(Clone, Copy, Default)]
struct Depth {
    /// Of its items.
    floor: usize,
    /// Since its last comma or line end. Every level of a tree takes a token.
    item: usize,
    /// Of the `elif`s, `lambda`s and `for` clauses, which go on past commas and line ends.
    clauses: usize,
}

/// Refuses text that is too deep for Starlark's recursive parser and compiler, or leaves a bracket
/// open, which the parser would notice only at the end of the file.
pub(crate) fn check_brackets_and_depth(name: &str, text: &str) -> starlark::Result<()> {
    use Token::*;
    let file = CodeMap::new(name.to_owned(), text.to_owned());
    let refuse = |message: &str, span| {
        let kind = ErrorKind::Parser(anyhow::anyhow!("{message}"));
        Err(Error::new_spanned(kind, span, &file))
    };
    let (mut depth, mut outer, mut brackets) = (Depth::default(), Vec::new(), Vec::new());
    for lexeme in Lexer::new(text, &DIALECT, file.clone()) {
        // The parser stops here too, and explains.
        let Ok((start, token, end)) = lexeme else {
            return Ok(());
        };
        let span = Span::new(Pos::new(start as u32), Pos::new(end as u32));
        let starts_item = depth.item == 0;
        match token {
            OpeningRound | OpeningSquare | OpeningCurly | FStringStart(_) | Indent => {
                brackets.extend((token != Indent).then_some(span));
                outer.push(depth);
                depth = Depth {
                    floor: depth.floor + depth.item + depth.clauses + 1,
                    ..Depth::default()
                };
            }
            Dedent => depth = outer.pop().unwrap_or_default(),
            ClosingRound | ClosingSquare | ClosingCurly | FStringEnd => {
                brackets.pop();
                depth = outer.pop().unwrap_or_default();
                depth.item += 1;
            }
            Comment(_) => {}
            Comma | Newline | Semicolon => depth.item = 0,
            Def | If if starts_item => depth.clauses = 0,
            For if starts_item => {}
            Elif | Lambda | For => depth.clauses += 1,
            Identifier(_) | Int(_) => depth.item = depth.item.max(1),
            _ => depth.item += 1,
        }
        if depth.floor + depth.item + depth.clauses > NESTING_MAX {
            let message = format!("this is nested more deeply than the limit of {NESTING_MAX}");
            return refuse(&message, span);
        }
    }
    brackets
        .pop()
        .map_or(Ok(()), |span| refuse("this bracket is never closed", span))
}

/// A syntax error, with advice for those who write Python.
pub(crate) fn explain(error: &Error, source: &Arc<Source>) -> BuildError {
    let range = error.span().map(|at| offsets(at.span));
    let advice = match range.clone().and_then(|range| source.text.get(range)) {
        Some("while") => {
            "; Starlark has only `for` loops, such as `for mask in powers(2, below = n):`"
        }
        Some("import" | "from") => "; use `load(\"file.star\", \"name\")`",
        Some("is") => "; use `==` or `!=`",
        Some("assert" | "raise") => "; use `fail(\"message\")`",
        Some("**") => "; for a power of two use `1 << n`",
        Some("<" | "<=" | ">" | ">=") => "; comparisons cannot be chained, so join them with `and`",
        _ => "",
    };
    let message = format!("{}{advice}", error.without_diagnostic());
    BuildError::Invalid {
        message,
        location: range.map(|range| Location::Text(source.clone(), range)),
    }
}
