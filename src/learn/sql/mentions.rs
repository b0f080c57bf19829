//! Finds every column, function, type and subquery in a clause.
//!
//! The parser's own visitor does the walking, so that no kind of expression can hide one.

use std::{ops::ControlFlow, ptr};

use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgOperator,
    FunctionArguments, Ident, InTarget, Query, TypedString, Value, Visit, Visitor,
};

use super::{
    functions,
    refusal::{Name, Refusal, UNKNOWN_SYNTAX},
    scope::{Scope, column_name},
    syntax::idents,
    walker::Walker,
};
use crate::feed::catalog::Dialect;

pub(super) struct Mentions<'w, 'c, 's> {
    walker: &'w mut Walker<'c>,
    scope: &'s Scope<'s>,
    /// How deep the visitor is in subqueries, which the walker has dealt with.
    depth: usize,
    /// Expressions ahead that look like columns and aren't, or have been resolved.
    skipped: Vec<*const Expr>,
    /// For each expression that the visitor is in, whether an OR can be directly inside it.
    may_hold_or: Vec<bool>,
}

impl<'w, 'c, 's> Mentions<'w, 'c, 's> {
    pub(super) fn visit(
        walker: &'w mut Walker<'c>,
        clause: &impl Visit,
        scope: &'s Scope<'s>,
    ) -> Result<(), Refusal> {
        let mut mentions =
            Self { walker, scope, depth: 0, skipped: Vec::new(), may_hold_or: Vec::new() };
        clause.visit(&mut mentions).break_value().map_or(Ok(()), Err)
    }

    fn expr(&mut self, expr: &Expr) -> Result<(), Refusal> {
        self.note_grouping(expr);
        self.walker.spend(self.skipped.len())?;
        if let Some(at) = self.skipped.iter().position(|it| ptr::eq(*it, expr)) {
            self.skipped.swap_remove(at);
            return Ok(());
        }
        let catalog = self.walker.catalog;
        match expr {
            Expr::Identifier(name) => self.walker.read(&[name], self.scope).map(drop),
            Expr::CompoundIdentifier(name) => {
                self.walker.read(&Vec::from_iter(name), self.scope).map(drop)
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                self.field_access(root, access_chain)
            }
            Expr::QualifiedWildcard(table, _) => {
                self.walker.read_row(&idents(table)?, self.scope).map(drop)
            }
            Expr::MatchAgainst { columns, .. } => columns
                .iter()
                .try_for_each(|it| self.walker.read_full_text(&idents(it)?, self.scope)),
            // Under MySQL's ANSI_QUOTES it is a column.
            Expr::Value(value) if let Value::DoubleQuotedString(name) = &value.value => {
                self.read_if_column(name)
            }
            Expr::Function(function) => self.function(function),
            // To MySQL, `text 'a'` and `_text 'a'` may be a column with an alias.
            Expr::Prefixed { prefix, .. } => self.read_if_column(&prefix.value),
            Expr::TypedString(string) if catalog.dialect == Dialect::MySql => {
                self.read_if_column(&string.data_type.to_string())
            }
            Expr::Cast { data_type, .. } | Expr::TypedString(TypedString { data_type, .. }) => {
                functions::check_cast(catalog, &data_type.to_string())
            }
            // The parser has forms of its own for these, which a user's function may shadow.
            Expr::Ceil { .. } => self.walker.call(&[&Ident::new("ceil")]),
            Expr::Floor { .. } => self.walker.call(&[&Ident::new("floor")]),
            Expr::Substring { shorthand, .. } => {
                self.walker.call(&[&Ident::new(if *shorthand { "substr" } else { "substring" })])
            }
            Expr::Convert { .. } if catalog.dialect == Dialect::Postgres => {
                Err(Refusal::Function(Name::of("convert")))
            }
            Expr::In { target: InTarget::Table { .. }, .. }
            | Expr::Wildcard(_)
            | Expr::JsonAccess { .. }
            | Expr::Lambda(_) => Err(UNKNOWN_SYNTAX),
            _ => Ok(()),
        }
    }

    fn read_if_column(&mut self, name: &str) -> Result<(), Refusal> {
        self.walker.read_if_column(&[&Ident::new(name)], self.scope).map(drop)
    }

    /// OR binds least of all. Where the parser has made one the operand of another operator, what
    /// it takes for the top-level AND may really be under that OR.
    fn note_grouping(&mut self, expr: &Expr) {
        let is_or = matches!(expr, Expr::BinaryOp { op: BinaryOperator::Or, .. });
        self.walker.graph.is_misparsed |= is_or && self.may_hold_or.last() == Some(&false);
        let has_brackets = matches!(
            expr,
            Expr::Nested(_)
                | Expr::Function(_)
                | Expr::Case { .. }
                | Expr::Tuple(_)
                | Expr::Array(_)
        );
        self.may_hold_or.push(is_or || has_brackets);
    }

    /// `posts.tags[1]` or `(posts.place).city`.
    fn field_access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<(), Refusal> {
        let mut column = Vec::new();
        if let Expr::Identifier(first) = root {
            column.push(first);
            self.skipped.push(root);
        }
        for (position, access) in chain.iter().enumerate() {
            let AccessExpr::Dot(field) = access else { continue };
            let Expr::Identifier(name) = field else { return Err(UNKNOWN_SYNTAX) };
            self.skipped.push(field);
            match column.len() == position + 1 {
                true => column.push(name),
                // PostgreSQL takes `(x).f` for `f(x)`, and any function may be meant.
                false => self.walker.call(&[name])?,
            }
        }
        match column.is_empty() {
            true => Ok(()),
            false => self.walker.read(&column, self.scope).map(drop),
        }
    }

    fn function(&mut self, function: &Function) -> Result<(), Refusal> {
        let name = idents(&function.name)?;
        self.walker.call(&name)?;
        self.walker.aggregates += usize::from(function.over.is_some());
        let FunctionArguments::List(list) = &function.args else { return Ok(()) };
        let dialect = self.walker.catalog.dialect;
        let takes_unit = name.iter().any(|name| {
            matches!(column_name(name, dialect).as_str(), "timestampadd" | "timestampdiff")
        });
        for (position, argument) in list.args.iter().enumerate() {
            let (FunctionArg::Named { arg, .. }
            | FunctionArg::ExprNamed { arg, .. }
            | FunctionArg::Unnamed(arg)) = argument;
            if let FunctionArg::ExprNamed { name: name @ Expr::Identifier(_), operator, .. } =
                argument
                && matches!(
                    operator,
                    FunctionArgOperator::RightArrow | FunctionArgOperator::Assignment
                )
            {
                self.skipped.push(name);
            }
            match arg {
                FunctionArgExpr::Expr(unit @ Expr::Identifier(_))
                    if takes_unit && position == 0 =>
                {
                    self.skipped.push(unit);
                }
                FunctionArgExpr::QualifiedWildcard(table) => {
                    self.walker.read_row(&idents(table)?, self.scope)?;
                }
                FunctionArgExpr::WildcardWithOptions(_) => return Err(UNKNOWN_SYNTAX),
                FunctionArgExpr::Expr(_) | FunctionArgExpr::Wildcard => {}
            }
        }
        Ok(())
    }
}

impl Visitor for Mentions<'_, '_, '_> {
    type Break = Refusal;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Refusal> {
        self.depth += 1;
        flow(if self.depth == 1 { self.walker.query(query, self.scope).map(drop) } else { Ok(()) })
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Refusal> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Refusal> {
        flow(self.walker.spend(1))?;
        flow(if self.depth == 0 { self.expr(expr) } else { Ok(()) })
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Refusal> {
        if self.depth == 0 {
            self.may_hold_or.pop();
        }
        ControlFlow::Continue(())
    }
}

fn flow(result: Result<(), Refusal>) -> ControlFlow<Refusal> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}
