//! Puts checks on memory into a user's text.

use std::collections::HashMap;

use starlark::codemap::Pos;
use starlark::syntax::AstModule;
use starlark::syntax::ast::{AssignOp, AstExpr, AstLiteral, AstNoPayload, BinOp, ExprP, StmtP};
use starlark_syntax::syntax::uniplate::Visit;

use crate::parse::{check_brackets_and_depth, offsets, parse};

/// Parses a user's text with calls of [`crate::limits::guards`] round whatever can grow a value.
///
/// A syntax tree cannot be edited from outside Starlark, so most guards go into the text.
pub(crate) fn parse_guarded(name: &str, text: &str) -> starlark::Result<(AstModule, Insertions)> {
    check_brackets_and_depth(name, text)?;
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

/// Methods that grow a value by the size of their argument.
const GROWING_METHODS: [&str; 4] = ["extend", "join", "format", "replace"];
/// Functions whose result is as large as their argument.
const COPYING_FUNCTIONS: [&str; 9] = [
    "list",
    "tuple",
    "dict",
    "set",
    "sorted",
    "reversed",
    "enumerate",
    "zip",
    "str",
];

/// Adds to `wanted` the texts to insert, and their offsets.
fn find_growth(node: Visit<AstNoPayload>, text: &str, wanted: &mut Vec<(usize, String)>) {
    let guard = match &node {
        Visit::Stmt(statement) => match &statement.node {
            StmtP::AssignModify(target, AssignOp::Multiply, factor) => {
                // A target with a call in it must not be evaluated twice.
                let target = &text[offsets(target.span)];
                (!target.contains(['(', ')'])).then(|| (&**factor, format!("_factor({target}, (")))
            }
            StmtP::AssignModify(_, AssignOp::Add, term) if !is_number(term) => {
                Some((&**term, "_grown((".into()))
            }
            _ => None,
        },
        Visit::Expr(expr) => growing_part(expr).map(|part| (part, "_grown((".into())),
    };
    if let Some((expr, opening)) = guard {
        wanted.extend([
            (offsets(expr.span).start, opening),
            (offsets(expr.span).end, "))".into()),
        ]);
    }
    node.visit_children(|child| find_growth(child, text, wanted));
}

/// The part of `expr` after which to look at the heap, if it can make a large value.
fn growing_part(expr: &AstExpr) -> Option<&AstExpr> {
    match &expr.node {
        ExprP::Op(_, BinOp::Add | BinOp::Percent, _) if !is_number(expr) => Some(expr),
        ExprP::Slice(..) => Some(expr),
        ExprP::Call(callee, arguments) => match &callee.node {
            ExprP::Identifier(function) if COPYING_FUNCTIONS.contains(&function.ident.as_str()) => {
                Some(expr)
            }
            ExprP::Dot(_, method) if GROWING_METHODS.contains(&method.as_str()) => {
                arguments.args.first().map(|argument| argument.expr())
            }
            _ => None,
        },
        _ => None,
    }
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
