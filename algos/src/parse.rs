//! From a file's text to a syntax tree that is safe to evaluate.

use std::collections::HashMap;
use std::sync::Arc;

use quadrille_schedule::{BuildError, Location, Source};
use starlark::codemap::{CodeMap, Pos, Span};
use starlark::syntax::ast::{AssignOp, AstExpr, AstLiteral, BinOp, ExprP, StmtP};
use starlark::syntax::{AstModule, Dialect, DialectTypes};
use starlark::{Error, ErrorKind};
use starlark_syntax::lexer::{Lexer, Token};
use starlark_syntax::syntax::uniplate::Visit;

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
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\t', "    ")
}

/// Parses text as it stands. That is enough for the library, which needs no guards.
pub(crate) fn parse(name: &str, text: &str) -> starlark::Result<AstModule> {
    AstModule::parse(name, text.to_owned(), &DIALECT)
}

/// Parses a user's text with calls of [`crate::limits::guards`] round whatever can grow a value.
///
/// A syntax tree cannot be edited from outside Starlark, so most guards go into the text.
pub(crate) fn parse_guarded(name: &str, text: &str) -> starlark::Result<(AstModule, Insertions)> {
    check_nesting(name, text)?;
    let mut wanted = Vec::new();
    find_growth(
        Visit::Stmt(parse(name, text)?.statement()),
        text,
        &mut wanted,
    );
    wanted.sort_by_key(|(offset, _)| *offset);

    let (mut guarded, mut insertions, mut copied) = (String::new(), Vec::new(), 0);
    for (offset, insertion) in wanted {
        guarded.push_str(&text[copied..offset]);
        insertions.push(guarded.len()..guarded.len() + insertion.len());
        guarded.push_str(&insertion);
        copied = offset;
    }
    guarded.push_str(&text[copied..]);
    let mut module = parse(name, &guarded)?;
    module.replace_binary_operators(&HashMap::from([("*".into(), "_multiply".into())]));
    Ok((module, Insertions(insertions)))
}

/// Where guards were put into a text.
#[derive(Debug, Default)]
pub(crate) struct Insertions(Vec<std::ops::Range<usize>>);

impl Insertions {
    /// The offset in the user's text of a position in the guarded one.
    pub(crate) fn original(&self, position: Pos) -> usize {
        let offset = position.get() as usize;
        let before = self.0.iter().take_while(|inserted| inserted.start < offset);
        offset
            - before
                .map(|inserted| inserted.end.min(offset) - inserted.start)
                .sum::<usize>()
    }
}

fn find_growth(
    node: Visit<starlark::syntax::ast::AstNoPayload>,
    text: &str,
    wanted: &mut Vec<(usize, String)>,
) {
    let offsets = |span: Span| span.begin().get() as usize..span.end().get() as usize;
    let mut wrap = |expr: &AstExpr, opening: String| {
        wanted.push((offsets(expr.span).start, opening));
        wanted.push((offsets(expr.span).end, "))".into()));
    };
    match &node {
        Visit::Stmt(statement) => match &statement.node {
            StmtP::AssignModify(target, AssignOp::Multiply, factor) => {
                // A target with a call in it must not be evaluated twice.
                let target = &text[offsets(target.span)];
                if !target.contains(['(', ')']) {
                    wrap(factor, format!("_factor({target}, ("));
                }
            }
            StmtP::AssignModify(_, AssignOp::Add, term) if !is_number(term) => {
                wrap(term, "_grown((".into())
            }
            _ => {}
        },
        Visit::Expr(expr) => match &expr.node {
            ExprP::Op(_, BinOp::Add | BinOp::Percent, _) if !is_number(expr) => {
                wrap(expr, "_grown((".into())
            }
            ExprP::Call(callee, arguments) => {
                let grows = matches!(&callee.node, ExprP::Dot(_, method) if ["extend", "join", "format", "replace"].contains(&method.as_str()));
                if let (true, Some(argument)) = (grows, arguments.args.first()) {
                    wrap(argument.expr(), "_grown((".into());
                }
            }
            _ => {}
        },
    }
    node.visit_children(|child| find_growth(child, text, wanted));
}

/// Whether the syntax alone shows a number, as in the rank arithmetic of inner loops.
fn is_number(expr: &AstExpr) -> bool {
    match &expr.node {
        ExprP::Literal(AstLiteral::Int(_)) | ExprP::Minus(_) => true,
        ExprP::Op(left, BinOp::Add, right) => is_number(left) || is_number(right),
        ExprP::Op(left, BinOp::Percent, _) => is_number(left),
        ExprP::Op(_, operator, _) => {
            *operator != BinOp::Multiply && !matches!(operator, BinOp::And | BinOp::Or)
        }
        _ => false,
    }
}

/// Refuses text whose syntax tree could be too deep for Starlark's recursive parser and compiler.
///
/// Every level of a tree takes a token, so the tokens since each enclosing comma bound its depth.
fn check_nesting(name: &str, text: &str) -> starlark::Result<()> {
    let file = CodeMap::new(name.to_owned(), text.to_owned());
    // For each open block or bracket: the depth at which its items start.
    let (mut floors, mut floor, mut depth) = (Vec::new(), 0, 0);
    let mut branches = 0;
    // A lexical error is left to the parser, which stops there too.
    for (start, token, end) in Lexer::new(text, &DIALECT, file.clone()).map_while(Result::ok) {
        match token {
            Token::OpeningRound
            | Token::OpeningSquare
            | Token::OpeningCurly
            | Token::Indent
            | Token::FStringStart(_) => {
                floors.push((floor, depth, branches));
                floor = depth + branches + 1;
                (depth, branches) = (floor, 0);
            }
            Token::ClosingRound
            | Token::ClosingSquare
            | Token::ClosingCurly
            | Token::Dedent
            | Token::FStringEnd => {
                (floor, depth, branches) = floors.pop().unwrap_or_default();
                depth += usize::from(token != Token::Dedent);
            }
            Token::Comma | Token::Newline | Token::Semicolon => depth = floor,
            Token::Lambda | Token::For if depth > floor || token == Token::Lambda => {
                // Their commas do not end them.
                branches += 1;
            }
            Token::Elif => branches += 1,
            Token::Def | Token::Load | Token::If if depth == floor => branches = 0,
            Token::Identifier(_) | Token::Int(_) | Token::Comment(_) => {
                depth = depth.max(floor + 1)
            }
            _ => depth += 1,
        }
        if depth + branches > NESTING_MAX {
            let message =
                anyhow::anyhow!("this is nested more deeply than the limit of {NESTING_MAX}");
            let span = Span::new(Pos::new(start as u32), Pos::new(end as u32));
            return Err(Error::new_spanned(ErrorKind::Parser(message), span, &file));
        }
    }
    Ok(())
}

/// A syntax error, with advice for those who write Python.
pub(crate) fn explain(error: &Error, source: &Arc<Source>) -> BuildError {
    let range = error
        .span()
        .map(|at| at.span.begin().get() as usize..at.span.end().get() as usize);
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
