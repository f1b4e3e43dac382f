//! Puts into a user's text the checks that no allocator can make: on the stack that printing takes,
//! on the length and the time of a product, and on `<<=`, which Starlark gets wrong.

use std::collections::HashMap;
use std::ops::Range;

use starlark::codemap::Pos;
use starlark::syntax::AstModule;
use starlark::syntax::ast::{AssignOp, AstExpr, AstLiteral, AstNoPayload, BinOp, ExprP, StmtP};
use starlark_syntax::syntax::uniplate::Visit;

use crate::parse::{check_brackets_and_depth, offsets, parse};

/// Parses a user's text with calls of [`crate::limits::guards`] round those operations.
///
/// A syntax tree cannot be edited from outside Starlark, so most guards go into the text.
pub(crate) fn parse_guarded(name: &str, text: &str) -> starlark::Result<(AstModule, Insertions)> {
    check_brackets_and_depth(name, text)?;
    let (module, mut text, mut wanted) = (parse(name, text)?, text.to_owned(), Vec::new());
    find_guarded(Visit::Stmt(module.statement()), &mut text, &mut wanted);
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
    module.replace_binary_operators(&HashMap::from(
        [("*", "_multiply"), ("<<", "_shift")]
            .map(|(operator, guard)| (operator.into(), guard.into())),
    ));
    Ok((module, Insertions(insertions)))
}

/// Where guards were put into a text.
#[derive(Debug, Default)]
pub(crate) struct Insertions(Vec<Range<usize>>);

impl Insertions {
    /// The offset in the user's text of a position in the guarded one.
    pub(crate) fn original(&self, position: Pos) -> usize {
        let offset = position.get() as usize;
        let before = self.0.iter().take_while(|inserted| inserted.start < offset);
        let inserted = before.map(|inserted| inserted.end.min(offset) - inserted.start);
        offset - inserted.sum::<usize>()
    }
}

/// Functions and methods that turn their arguments into text.
const PRINTING: [&str; 6] = ["str", "repr", "print", "fail", "format", "join"];

/// Adds to `wanted` the texts to insert, and their offsets. Changes to `text` keep its length.
fn find_guarded(node: Visit<AstNoPayload>, text: &mut String, wanted: &mut Vec<(usize, String)>) {
    let mut wrap = |opening: &str, expr: &AstExpr| {
        let Range { start, end } = offsets(expr.span);
        wanted.extend([(start, format!("{opening}(")), (end, "))".into())]);
    };
    match &node {
        Visit::Stmt(statement) => match &statement.node {
            StmtP::AssignModify(target, AssignOp::Multiply, factor) => {
                // A target with a call in it must not be evaluated twice.
                let target = &text[offsets(target.span)];
                if !target.contains(['(', ')']) {
                    wrap(&format!("_factor({target}, "), factor);
                }
            }
            StmtP::AssignModify(target, AssignOp::LeftShift, bits) => {
                wrap("_shift(1, ", bits);
                let after_target = offsets(target.span).end;
                if let Some(gap) = text[after_target..].find("<<=") {
                    text.replace_range(after_target + gap..after_target + gap + 2, " *");
                }
            }
            _ => {}
        },
        Visit::Expr(expr) => match &expr.node {
            ExprP::Op(_, BinOp::Percent, values) if !is_number(expr) => wrap("_shown(", values),
            ExprP::Call(callee, arguments) if PRINTING.contains(&last_name(callee)) => {
                (arguments.args.iter()).for_each(|argument| wrap("_shown(", argument.expr()))
            }
            ExprP::FString(string) => string
                .expressions
                .iter()
                .for_each(|part| wrap("_shown(", part)),
            _ => {}
        },
    }
    node.visit_children(|child| find_guarded(child, text, wanted));
}

/// The name of the function or method that `callee` is, if it has one.
fn last_name(callee: &AstExpr) -> &str {
    match &callee.node {
        ExprP::Identifier(function) => &function.ident,
        ExprP::Dot(_, method) => method,
        _ => "",
    }
}

/// Whether the syntax alone shows a number, as in the rank arithmetic of inner loops.
fn is_number(expr: &AstExpr) -> bool {
    match &expr.node {
        ExprP::Literal(AstLiteral::Int(_)) | ExprP::Minus(_) => true,
        ExprP::Op(left, BinOp::Add, right) => is_number(left) || is_number(right),
        ExprP::Op(left, BinOp::Percent, _) => is_number(left),
        ExprP::Op(_, operator, _) => !matches!(operator, BinOp::Multiply | BinOp::And | BinOp::Or),
        _ => false,
    }
}
