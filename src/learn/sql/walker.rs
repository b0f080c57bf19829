//! Goes through a query's syntax, and notes in a graph what it reads and what narrows that.
//!
//! A view or a WITH query is walked anew wherever it is named, so each use has its own occurrences.

use std::{
    ops::{ControlFlow, Range},
    ptr,
};

use sqlparser::ast::{
    BinaryOperator, Cte, DataType, Distinct, Expr, GroupByExpr, Ident, InTarget, JoinConstraint,
    OrderBy, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias,
    TableFactor, TableWithJoins, visit_statements,
};

use super::{
    constant::Constant,
    functions,
    graph::{Cell, Equality, Graph, Origin, Values},
    lexer::{self, Token},
    mentions::Mentions,
    plan::{Plan, Term, Wide},
    refusal::{Name, Refusal, UNKNOWN_SYNTAX},
    scope::{Field, Fields, Layer, Meaning, Namespace, Scope, Source, column_name, table_name},
    shape::Shape,
    syntax::{
        Kept, alias_of, check_clauses, column_idents, idents, kind_of, truth_test, unwrapped,
    },
    tables::{self, Named},
    terms::Terms,
};
use crate::feed::{
    catalog::{Catalog, Dialect, Function, Kind, Relation},
    key_type::KeyType,
};

/// Limit: Levels of subqueries, WITH queries and views together. The statement is refused
/// (`too_large`).
const MAX_DEPTH: usize = 32;
/// Bounds the time, since WITH queries and views that name each other twice double the work.
///
/// Limit: Steps in the analysis of a statement. The statement is refused (`too_large`).
const MAX_STEPS: usize = 1_000_000;
/// What it costs to copy a field or to parse a token, in steps.
const COPY_STEPS: usize = 10;

pub(super) struct Walker<'c> {
    pub catalog: &'c Catalog,
    pub graph: Graph<'c>,
    /// How many calls of aggregate and window functions it has seen.
    pub aggregates: usize,
    /// The shape of the view that it is in.
    view: Option<Shape<'c>>,
    /// The WITH queries that it is in.
    ctes: Vec<*const Cte>,
    depth: usize,
    steps: usize,
}

/// What a query gives to the one around it.
#[derive(Default)]
pub(super) struct Output {
    fields: Fields,
    /// Equalities with outer queries' columns that hold whenever it has a row.
    implied: Vec<Equality>,
}

impl Output {
    /// After this, no condition from outside narrows its occurrences.
    fn seal(&mut self) {
        let origins = self.fields.list.iter_mut().filter_map(|field| field.origin.as_mut());
        origins.for_each(|origin| origin.is_filterable = false);
    }

    fn only_origin(&self) -> Option<Origin> {
        let [field] = &self.fields.list[..] else { return None };
        field.origin
    }
}

impl<'c> Walker<'c> {
    pub(super) fn plan(catalog: &'c Catalog, shape: &Shape) -> Result<Plan, Refusal> {
        let (graph, ctes) = (Graph::default(), Vec::new());
        let mut walker =
            Self { catalog, graph, aggregates: 0, view: None, ctes, depth: 0, steps: 0 };
        let query = walker.parse(shape)?;
        walker.query(&query, &Scope::ROOT)?;
        Ok(walker.graph.into_plan())
    }

    fn parse(&mut self, shape: &Shape) -> Result<Box<Query>, Refusal> {
        self.spend(shape.text.len())?;
        functions::check_operators(self.catalog, &shape.text)?;
        let query = shape.parse(self.catalog.dialect)?;
        // PostgreSQL runs a write in WITH even if nothing names it.
        match visit_statements(&query, |_| ControlFlow::Break(())) {
            ControlFlow::Break(()) => Err(Refusal::Writes),
            ControlFlow::Continue(()) => Ok(query),
        }
    }

    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Refusal> {
        self.steps += steps;
        if self.steps > MAX_STEPS { Err(Refusal::TooLarge("parts")) } else { Ok(()) }
    }

    // Queries.

    pub(super) fn query(&mut self, query: &Query, scope: &Scope) -> Result<Output, Refusal> {
        self.ordered_query(query, &[], scope)
    }

    /// `orders` are those after the parentheses around it, which see its tables as its own does.
    fn ordered_query(
        &mut self,
        query: &Query,
        orders: &[&OrderBy],
        scope: &Scope,
    ) -> Result<Output, Refusal> {
        let Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators: _,
        } = query
        else {
            return Err(UNKNOWN_SYNTAX);
        };
        if !locks.is_empty() {
            return Err(Refusal::Locks);
        }
        if self.depth == MAX_DEPTH {
            return Err(Refusal::TooLarge("levels"));
        }
        self.spend(COPY_STEPS)?;
        self.depth += 1;
        let layer = with.as_ref().map_or(Layer::Empty, |it| Layer::With(it, it.cte_tables.len()));
        let scope = &scope.with(layer);
        let orders: Vec<_> = orders.iter().copied().chain(order_by).collect();
        let mut output = match &**body {
            SetExpr::Select(select) => self.select(select, &orders, scope)?,
            SetExpr::Query(inner) => self.ordered_query(inner, &orders, scope)?,
            body => self.set_operation(body, &orders, scope)?,
        };
        if limit_clause.is_some() || fetch.is_some() {
            Mentions::visit(self, limit_clause, scope)?;
            Mentions::visit(self, fetch, scope)?;
            output.seal();
        }
        self.depth -= 1;
        Ok(output)
    }

    /// Each branch narrows itself. Their columns may differ in type, so no condition goes in or out.
    fn set_operation(
        &mut self,
        body: &SetExpr,
        orders: &[&OrderBy],
        scope: &Scope,
    ) -> Result<Output, Refusal> {
        let (mut first, mut unvisited) = (None, vec![body]);
        while let Some(branch) = unvisited.pop() {
            let fields = match branch {
                SetExpr::SetOperation { left, right, .. } => {
                    unvisited.extend([&**right, left]);
                    continue;
                }
                SetExpr::Select(select) => self.select(select, &[], scope)?.fields,
                SetExpr::Query(query) => self.query(query, scope)?.fields,
                SetExpr::Values(rows) => {
                    Mentions::visit(self, rows, scope).map(|()| Fields::open())?
                }
                _ => return Err(UNKNOWN_SYNTAX),
            };
            first.get_or_insert(fields);
        }
        let mut fields = first.unwrap_or_default();
        fields.list.iter_mut().for_each(|field| field.origin = None);
        let scope = &scope.with(Layer::Aliases(&fields));
        orders.iter().try_for_each(|order| Mentions::visit(self, *order, scope))?;
        Ok(Output { fields, implied: Vec::new() })
    }

    fn select(
        &mut self,
        select: &Select,
        orders: &[&OrderBy],
        outer: &Scope,
    ) -> Result<Output, Refusal> {
        check_clauses(select)?;
        // This layer parts its joins from the siblings of a lateral subquery.
        let outer = &outer.with(Layer::Empty);
        let (start, mut names) = (self.graph.next_occurrence(), Namespace::default());
        for item in &select.from {
            let item = self.joined(item, outer, &outer.with(Layer::Sibling(&names)))?;
            names.append(item);
        }
        let own = start..self.graph.next_occurrence();
        let scope = &outer.with(Layer::From(&names));
        let equalities =
            select.selection.as_ref().map(|it| self.condition(it, scope)).transpose()?;
        let implied = self.graph.narrow(equalities.unwrap_or_default(), &own);

        let aggregates = self.aggregates;
        let mut aliases = Fields::default();
        for alias in select.projection.iter().filter_map(alias_of) {
            aliases.push(self.column_name(alias), None);
        }
        let late = &scope.with(Layer::Aliases(&aliases));
        let mut fields = Fields::default();
        for item in &select.projection {
            fields.append(self.select_item(item, &names, scope, late)?);
        }
        self.spend(COPY_STEPS * fields.list.len())?;
        Mentions::visit(self, &select.distinct, late)?;
        Mentions::visit(self, &select.group_by, late)?;
        Mentions::visit(self, &select.having, late)?;
        Mentions::visit(self, &select.named_window, late)?;
        orders.iter().try_for_each(|order| Mentions::visit(self, *order, late))?;

        for origin in fields.list.iter_mut().filter_map(|field| field.origin.as_mut()) {
            origin.is_filterable &= own.contains(&origin.cell.occurrence);
        }
        let mut output = Output { fields, implied };
        let is_row_by_row = self.aggregates == aggregates
            && matches!(&select.group_by, GroupByExpr::Expressions(by, with) if by.is_empty() && with.is_empty())
            && select.having.is_none()
            && !matches!(select.distinct, Some(Distinct::On(_)));
        if !is_row_by_row {
            output.seal();
            // An aggregate has a row even where WHERE lets none through.
            output.implied.clear();
        }
        Ok(output)
    }

    /// `late` has the aliases too, which MySQL lets a subquery in the select list see.
    fn select_item(
        &mut self,
        item: &SelectItem,
        names: &Namespace,
        scope: &Scope,
        late: &Scope,
    ) -> Result<Fields, Refusal> {
        let (expr, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::Wildcard(_) => {
                let mut fields = names.fields.visible();
                self.graph.read(fields.origins());
                self.spend(COPY_STEPS * fields.list.len())?;
                fields.is_open |= names.has_merged;
                return Ok(fields);
            }
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(table),
                _,
            ) => {
                return self.read_row(&idents(table)?, scope);
            }
            _ => return Err(UNKNOWN_SYNTAX),
        };
        let column = column_idents(expr);
        let origin = match &column {
            Some(column) => self.read(column, scope)?,
            None => Mentions::visit(self, expr, late).map(|()| None)?,
        };
        // An alias in single quotes is a slot's number. Without any, the server makes up a name.
        let name =
            alias.or_else(|| column?.last().copied()).filter(|it| it.quote_style != Some('\''));
        let mut fields = Fields { list: Vec::new(), is_open: name.is_none() };
        name.into_iter().for_each(|name| fields.push(self.column_name(name), origin));
        Ok(fields)
    }

    // FROM. `lateral` is `outer` with the earlier parts of the same FROM.

    fn joined(
        &mut self,
        item: &TableWithJoins,
        outer: &Scope,
        lateral: &Scope,
    ) -> Result<Namespace, Refusal> {
        let start = self.graph.next_occurrence();
        let mut names = self.factor(&item.relation, outer, lateral)?;
        for join in &item.joins {
            let (kept, constraint) = kind_of(join)?;
            let middle = self.graph.next_occurrence();
            let mut right =
                self.factor(&join.relation, outer, &lateral.with(Layer::Sibling(&names)))?;
            let end = self.graph.next_occurrence();
            let equalities = match constraint {
                JoinConstraint::None | JoinConstraint::On(_) => {
                    names.append(right);
                    let JoinConstraint::On(on) = constraint else { continue };
                    self.condition(on, &lateral.with(Layer::Join(&names)))?
                }
                JoinConstraint::Using(columns) => {
                    let columns = columns.iter().map(|column| match idents(column)?[..] {
                        [column] => Ok(self.column_name(column)),
                        _ => Err(UNKNOWN_SYNTAX),
                    });
                    let columns = columns.collect::<Result<_, _>>()?;
                    self.merge(&mut names, right, columns, kept)?
                }
                JoinConstraint::Natural => {
                    let columns = self.shared_columns(&mut names.fields, &mut right.fields)?;
                    self.merge(&mut names, right, columns, kept)?
                }
                JoinConstraint::UsingAlias(..) => return Err(UNKNOWN_SYNTAX),
            };
            // A row that is kept without a match matters whatever ON says.
            let narrowed = match kept {
                Kept::Neither => start..end,
                Kept::Left => middle..end,
                Kept::Right => start..middle,
                Kept::Both => Range::default(),
            };
            self.graph.narrow(equalities, &narrowed);
        }
        Ok(names)
    }

    /// The columns that NATURAL joins by.
    fn shared_columns(
        &mut self,
        left: &mut Fields,
        right: &mut Fields,
    ) -> Result<Vec<String>, Refusal> {
        self.spend(left.list.len() * right.list.len())?;
        // Then any column may be among them, and a bare name may have the other side's values.
        if left.is_open || right.is_open {
            let fields = left.list.iter_mut().chain(&mut right.list);
            self.graph.read(fields.filter_map(|field| field.origin.take()));
        }
        let (left, right) = (left.visible(), right.visible());
        let shared = left.list.iter().filter(|one| right.list.iter().any(|it| it.name == one.name));
        Ok(shared.map(|field| field.name.clone()).collect())
    }

    /// Joins by columns that both sides have, each of which becomes one field.
    fn merge(
        &mut self,
        left: &mut Namespace,
        mut right: Namespace,
        columns: Vec<String>,
        kept: Kept,
    ) -> Result<Vec<Equality>, Refusal> {
        let (mut merged, mut equalities) = (Fields::default(), Vec::new());
        for name in columns {
            self.spend(left.fields.list.len() + right.fields.list.len())?;
            let sides = [&mut left.fields, &mut right.fields].map(|fields| fields.take(&name));
            // Then the server has grouped a chain of joins otherwise than the parser.
            if sides
                .iter()
                .zip([&left.fields, &right.fields])
                .any(|(it, all)| it.is_empty() && !all.is_open)
            {
                return Err(Refusal::UnknownColumn(Name::of(name)));
            }
            self.graph.read(sides.iter().flatten().filter_map(|field| field.origin));
            let origin = match [&sides[0][..], &sides[1]] {
                [[Field { origin: Some(left), .. }], [Field { origin: Some(right), .. }]]
                    if self.graph.compares_alike(left.cell, right.cell) =>
                {
                    equalities.extend(Equality::both_ways(*left, *right));
                    match kept {
                        Kept::Neither | Kept::Left => Some(*left),
                        Kept::Right => Some(*right),
                        Kept::Both => None,
                    }
                }
                _ => None,
            };
            merged.push(name, origin);
        }
        left.append(right);
        left.fields.append(merged);
        left.has_merged = true;
        Ok(equalities)
    }

    fn factor(
        &mut self,
        factor: &TableFactor,
        outer: &Scope,
        lateral: &Scope,
    ) -> Result<Namespace, Refusal> {
        let mut source = Source::default();
        let alias = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                with_hints,
                version: None,
                partitions,
                json_path: None,
                sample: None,
                ..
            } if with_hints.is_empty() && partitions.is_empty() => {
                source = self.named(&idents(name)?, outer)?;
                alias
            }
            TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => {
                source.fields =
                    self.query(subquery, if *is_lateral { lateral } else { outer })?.fields;
                alias
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let names = self.joined(table_with_joins, outer, lateral)?;
                if alias.is_none() {
                    return Ok(names);
                }
                source.fields = names.fields;
                source.fields.is_open |= names.has_merged;
                // Its alias may rename columns whose positions aren't known.
                self.graph.read(source.fields.origins().filter(|_| source.fields.is_open));
                alias
            }
            TableFactor::Table { name, alias, args: Some(_), sample: None, .. }
            | TableFactor::Function { name, alias, .. } => {
                self.call(&idents(name)?)?;
                source = self.table_function(factor, lateral)?;
                alias
            }
            TableFactor::UNNEST { alias, .. } => {
                self.call(&[&Ident::new("unnest")])?;
                source = self.table_function(factor, lateral)?;
                alias
            }
            TableFactor::JsonTable { alias, .. } => {
                source = self.table_function(factor, lateral)?;
                alias
            }
            _ => return Err(UNKNOWN_SYNTAX),
        };
        if let Some(alias) = alias {
            (source.name, source.schema) = (table_name(&alias.name, self.catalog.dialect), None);
            self.rename(&mut source.fields, alias);
        }
        self.spend(COPY_STEPS * (1 + source.fields.list.len()))?;
        Ok(Namespace::of(source))
    }

    fn table_function(&mut self, factor: &TableFactor, lateral: &Scope) -> Result<Source, Refusal> {
        Mentions::visit(self, factor, lateral)?;
        Ok(Source { fields: Fields::open(), ..Source::default() })
    }

    fn rename(&self, fields: &mut Fields, alias: &TableAlias) {
        fields.rename(alias.columns.iter().map(|it| self.column_name(&it.name)).collect());
    }

    /// A WITH query, a view or a table.
    fn named(&mut self, name: &[&Ident], scope: &Scope) -> Result<Source, Refusal> {
        let dialect = self.catalog.dialect;
        let name = self.table_names(name);
        let mut source =
            Source { name: name.last().cloned().unwrap_or_default(), ..Source::default() };
        if let [name] = &name[..]
            && let Some((cte, scope)) = scope.cte(name, dialect)?
        {
            source.fields = self.cte(cte, &scope)?;
            return Ok(source);
        }
        source.fields = match tables::named(self.catalog, &name)? {
            Named::Dual => Fields::default(),
            Named::TypeCatalog => Fields::open(),
            Named::View(view, query) => {
                source.schema = Some(view.name.database.clone());
                self.view(view, query)?
            }
            Named::Tables { columns, tables } => {
                source.schema = Some(columns.name.database.clone());
                self.table(columns, tables)?
            }
            Named::Mixed(relations) => {
                relations.into_iter().try_for_each(|relation| self.read_whole(relation))?;
                Fields::open()
            }
        };
        Ok(source)
    }

    fn table(&mut self, columns: &Relation, tables: Vec<&'c Relation>) -> Result<Fields, Refusal> {
        let first = tables.first().copied();
        let occurrence = self.graph.add(tables)?;
        let list = columns.columns.iter().map(|column| {
            let cell = first
                .and_then(|it| it.position(&column.name))
                .map(|column| Cell { occurrence, column });
            let origin = cell.map(|cell| Origin { cell, is_filterable: true });
            Field { name: column.name.clone(), origin, is_invisible: column.is_invisible }
        });
        Ok(Fields { list: list.collect(), is_open: false })
    }

    fn read_whole(&mut self, relation: &'c Relation) -> Result<(), Refusal> {
        if let Kind::View(query) = &relation.kind {
            return self.view(relation, query).map(drop);
        }
        let occurrence = self.graph.add(vec![relation])?;
        self.graph.read_whole(occurrence, Wide::Ambiguous);
        Ok(())
    }

    fn cte(&mut self, cte: &Cte, scope: &Scope) -> Result<Fields, Refusal> {
        // A recursive query that names itself reads nothing that it doesn't read anyway.
        if self.ctes.iter().any(|it| ptr::eq(*it, cte)) {
            return Ok(Fields::open());
        }
        self.ctes.push(cte);
        let mut fields = self.query(&cte.query, scope)?.fields;
        self.ctes.pop();
        self.rename(&mut fields, &cte.alias);
        Ok(fields)
    }

    fn view(&mut self, view: &Relation, text: &'c str) -> Result<Fields, Refusal> {
        let tokens = lexer::tokens(text, &[], self.catalog.dialect)?;
        let shape = Shape::of(
            tokens.strip_suffix(&[Token::Symbol(";")]).unwrap_or(&tokens),
            self.catalog.dialect,
        )?;
        let query = self.parse(&shape)?;
        let outer = self.view.replace(shape);
        let mut fields = self.query(&query, &Scope::ROOT)?.fields;
        self.view = outer;
        fields.rename(view.columns.iter().map(|column| column.name.clone()).collect());
        Ok(Fields { is_open: false, ..fields })
    }

    // Conditions.

    /// Reads it, and returns the equalities that hold where it is true.
    fn condition(&mut self, condition: &Expr, scope: &Scope) -> Result<Vec<Equality>, Refusal> {
        let (mut equalities, mut unvisited) = (Vec::new(), vec![condition]);
        while let Some(expr) = unvisited.pop() {
            match unwrapped(expr) {
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                    unvisited.extend([&**right, left]);
                }
                conjunct => equalities.extend(self.conjunct(conjunct, scope)?),
            }
        }
        Ok(equalities)
    }

    fn conjunct(&mut self, conjunct: &Expr, scope: &Scope) -> Result<Vec<Equality>, Refusal> {
        match conjunct {
            Expr::Exists { subquery, negated: false } => Ok(self.query(subquery, scope)?.implied),
            Expr::In { expr, target: InTarget::Subquery(query), negated: false, .. } => {
                self.in_subquery(expr, query, true, scope)
            }
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
                Mentions::visit(self, conjunct, scope)?;
                let target = self.operand(expr, scope)?;
                Ok(Vec::from_iter(self.tie(target, |terms| terms.of_list(list))))
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                if let Expr::Subquery(query) = &**right {
                    return self.in_subquery(left, query, true, scope);
                }
                Mentions::visit(self, conjunct, scope)?;
                let target = self.operand(left, scope)?;
                Ok(Vec::from_iter(self.tie(target, |terms| terms.of_array(right))))
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                if let Expr::Subquery(query) = unwrapped(right) {
                    return self.in_subquery(left, query, false, scope);
                }
                Mentions::visit(self, conjunct, scope)?;
                let (column, other) =
                    match (self.operand(left, scope)?, self.operand(right, scope)?) {
                        (Some(left), Some(right)) => {
                            return Ok(Equality::both_ways(left, right).into());
                        }
                        (column, None) => (column, right),
                        (None, column) => (column, left),
                    };
                Ok(Vec::from_iter(
                    self.tie(column, |terms| terms.of_list(std::slice::from_ref(other))),
                ))
            }
            _ => {
                Mentions::visit(self, conjunct, scope)?;
                let (tested, value) = truth_test(conjunct);
                let target = self.operand(tested, scope)?;
                let flag =
                    target.filter(|it| self.graph.column(it.cell).key == Some(KeyType::Boolean));
                let term = |_: Terms| Some(vec![Term::Fixed(Constant::Boolean(value))]);
                Ok(Vec::from_iter(self.tie(flag, term)))
            }
        }
    }

    /// `is_set` is false for a scalar subquery, whose other rows matter since they make it fail.
    fn in_subquery(
        &mut self,
        expr: &Expr,
        query: &Query,
        is_set: bool,
        scope: &Scope,
    ) -> Result<Vec<Equality>, Refusal> {
        Mentions::visit(self, expr, scope)?;
        let start = self.graph.next_occurrence();
        let output = self.query(query, scope)?;
        let (inner, mut equalities) = (output.only_origin(), output.implied);
        if let Some((outer, inner)) = self.operand(expr, scope)?.zip(inner) {
            let [outward, inward] = Equality::both_ways(outer, inner);
            equalities.push(outward);
            let own = start..self.graph.next_occurrence();
            self.graph.narrow(Vec::from_iter(is_set.then_some(inward)), &own);
        }
        Ok(equalities)
    }

    /// The column that an expression is.
    fn operand(&mut self, expr: &Expr, scope: &Scope) -> Result<Option<Origin>, Refusal> {
        // PostgreSQL's views compare a `varchar` as `(name)::text`.
        if let Expr::Cast { expr, data_type: DataType::Text, .. } = unwrapped(expr) {
            return Ok(self.operand(expr, scope)?.filter(|it| {
                self.catalog.dialect == Dialect::Postgres
                    && self.graph.column(it.cell).key == Some(KeyType::Exact)
            }));
        }
        column_idents(expr).map_or(Ok(None), |column| self.read(&column, scope))
    }

    fn tie(
        &self,
        target: Option<Origin>,
        read: impl Fn(Terms) -> Option<Vec<Term>>,
    ) -> Option<Equality> {
        let (target, dialect) = (target?, self.catalog.dialect);
        let terms = read(Terms {
            column: self.graph.column(target.cell),
            dialect,
            view: self.view.as_ref(),
        })?;
        Some(Equality { target, source: Values::Constants(terms.into()) })
    }

    // Names.

    /// Notes a mention of a column, and returns where its values come from if that is certain.
    pub(super) fn read(
        &mut self,
        name: &[&Ident],
        scope: &Scope,
    ) -> Result<Option<Origin>, Refusal> {
        let meaning = self.read_if_column(name, scope)?;
        let may_be_row = self.catalog.dialect == Dialect::Postgres && meaning.origin().is_none();
        let is_row = may_be_row && self.read_if_row(name, scope)?.is_some();
        if !meaning.is_found && !is_row {
            return Err(Refusal::UnknownColumn(Name::of(self.table_names(name).join("."))));
        }
        // PostgreSQL takes `t.f` for `f(t)` where `t` has no such column.
        let last = name.last().map(|it| self.column_name(it)).unwrap_or_default();
        if may_be_row
            && name.len() > 1
            && !meaning.is_listed
            && self.catalog.definitions.functions.get(&last) == Some(&Function::Opaque)
        {
            return Err(Refusal::Function(Name::of(last)));
        }
        Ok(meaning.origin())
    }

    pub(super) fn read_if_column(
        &mut self,
        name: &[&Ident],
        scope: &Scope,
    ) -> Result<Meaning, Refusal> {
        let (column, table) = name.split_last().ok_or(UNKNOWN_SYNTAX)?;
        let meaning = scope.column(
            &self.table_names(table),
            &self.column_name(column),
            self.catalog.dialect,
        )?;
        self.spend(meaning.cost)?;
        self.graph.read(meaning.origins.iter().copied());
        Ok(meaning)
    }

    pub(super) fn read_full_text(&mut self, name: &[&Ident], scope: &Scope) -> Result<(), Refusal> {
        let origin = self.read(name, scope)?.ok_or(UNKNOWN_SYNTAX)?;
        self.graph.read_whole(origin.cell.occurrence, Wide::FullText);
        Ok(())
    }

    /// For `table.*`.
    pub(super) fn read_row(&mut self, table: &[&Ident], scope: &Scope) -> Result<Fields, Refusal> {
        let fields = self.read_if_row(table, scope)?;
        fields.ok_or_else(|| Refusal::UnknownTable(Name::of(self.table_names(table).join("."))))
    }

    fn read_if_row(&mut self, table: &[&Ident], scope: &Scope) -> Result<Option<Fields>, Refusal> {
        let sources = scope.sources(&self.table_names(table), self.catalog.dialect)?;
        for source in &sources {
            self.spend(COPY_STEPS * source.fields.list.len())?;
            self.graph.read(source.fields.origins());
        }
        Ok(match sources[..] {
            [] => None,
            [source] => Some(source.fields.visible()),
            _ => Some(Fields::open()),
        })
    }

    pub(super) fn call(&mut self, name: &[&Ident]) -> Result<(), Refusal> {
        let name: Vec<_> = name.iter().map(|part| self.column_name(part)).collect();
        self.aggregates +=
            usize::from(functions::known(self.catalog, &name)? == Function::Aggregate);
        Ok(())
    }

    fn column_name(&self, ident: &Ident) -> String {
        column_name(ident, self.catalog.dialect)
    }

    fn table_names(&self, idents: &[&Ident]) -> Vec<String> {
        idents.iter().map(|ident| table_name(ident, self.catalog.dialect)).collect()
    }
}
