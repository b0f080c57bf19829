//! Reads single nodes of the parser's tree.

use sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Select, SelectItem, UnaryOperator,
};

use super::refusal::{Refusal, UNKNOWN_SYNTAX};

/// The side of a join that keeps its rows without a match.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kept {
    Neither,
    Left,
    Right,
    Both,
}

/// The parser takes some clauses of other databases in every dialect.
pub(super) fn check_clauses(select: &Select) -> Result<(), Refusal> {
    let Select { into, top, exclude, prewhere, qualify, value_table_mode, .. } = select;
    let Select { lateral_views, connect_by, cluster_by, distribute_by, sort_by, .. } = select;
    let lists = [
        lateral_views.len(),
        connect_by.len(),
        cluster_by.len(),
        distribute_by.len(),
        sort_by.len(),
    ];
    match (into, top, exclude, prewhere, qualify, value_table_mode, lists) {
        (Some(_), ..) => Err(Refusal::Writes),
        (None, None, None, None, None, None, [0, 0, 0, 0, 0]) => Ok(()),
        _ => Err(UNKNOWN_SYNTAX),
    }
}

pub(super) fn kind_of(join: &Join) -> Result<(Kept, &JoinConstraint), Refusal> {
    use JoinOperator::{
        CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter, StraightJoin,
    };
    Ok(match &join.join_operator {
        Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => (Kept::Neither, on),
        Left(on) | LeftOuter(on) => (Kept::Left, on),
        Right(on) | RightOuter(on) => (Kept::Right, on),
        FullOuter(on) => (Kept::Both, on),
        _ => return Err(UNKNOWN_SYNTAX),
    })
}

/// Without the parentheses around it.
pub(super) fn unwrapped(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// For `x`, `NOT x`, `x IS TRUE` or `x IS FALSE`: `x`, and its value where the condition is true.
pub(super) fn truth_test(condition: &Expr) -> (&Expr, bool) {
    let (mut tested, mut value) = match condition {
        Expr::IsTrue(inner) => (&**inner, true),
        Expr::IsFalse(inner) => (&**inner, false),
        _ => (condition, true),
    };
    while let Expr::UnaryOp { op: UnaryOperator::Not, expr } = unwrapped(tested) {
        (tested, value) = (expr, !value);
    }
    (tested, value)
}

pub(super) fn column_idents(expr: &Expr) -> Option<Vec<&Ident>> {
    match unwrapped(expr) {
        Expr::Identifier(column) => Some(vec![column]),
        Expr::CompoundIdentifier(name) => Some(name.iter().collect()),
        _ => None,
    }
}

pub(super) fn idents(name: &ObjectName) -> Result<Vec<&Ident>, Refusal> {
    let idents =
        name.0.iter().map(|part| part.as_ident().filter(|it| it.quote_style != Some('\'')));
    idents.collect::<Option<_>>().ok_or(UNKNOWN_SYNTAX)
}

/// The name that an item of a select list gives, unless it is that of a bare column.
pub(super) fn alias_of(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(name)) => name.last(),
        SelectItem::UnnamedExpr(Expr::Function(function)) => function.name.0.last()?.as_ident(),
        _ => None,
    }
}
