//! Which column a name in a query means.

use sqlparser::ast::{Cte, Ident, With};

use super::{graph::Origin, refusal::Refusal};
use crate::feed::catalog::Dialect;

const MAX_POSTGRES_NAME: usize = 63;

/// A column of a table, a join or a subquery.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub name: String,
    /// None if it is computed. Whatever it is computed from already counts as read.
    pub origin: Option<Origin>,
    pub is_invisible: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Fields {
    pub list: Vec<Field>,
    /// There may be more, whose names and positions aren't known. None of those needs to count as
    /// read, but any may hide a column of an outer query.
    pub is_open: bool,
}

/// A table or subquery in FROM.
#[derive(Debug, Default)]
pub(super) struct Source {
    pub name: String,
    /// Of a table that has no alias.
    pub schema: Option<String>,
    pub fields: Fields,
}

/// What a part of FROM offers.
#[derive(Debug, Default)]
pub(super) struct Namespace {
    /// For bare names and `*`.
    pub fields: Fields,
    /// For qualified names.
    pub sources: Vec<Source>,
    /// USING or NATURAL has merged fields, and the servers order those in different ways.
    pub has_merged: bool,
}

/// One layer of names, inside its parent's.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    parent: Option<&'a Scope<'a>>,
    layer: Layer<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Layer<'a> {
    Empty,
    /// A WITH clause, and how many of its queries can be named.
    With(&'a With, usize),
    From(&'a Namespace),
    /// What comes earlier in the same FROM. A lateral subquery sees it.
    Sibling(&'a Namespace),
    /// The two sides of a join. Its ON sees no siblings, unless the server groups a chain of joins
    /// otherwise than the parser did.
    Join(&'a Namespace),
    /// A select list's names. The servers differ on where one of them hides a column.
    Aliases(&'a Fields),
}

/// The columns that a name may mean.
#[derive(Default)]
pub(super) struct Meaning {
    pub origins: Vec<Origin>,
    /// False if it means none of the query's columns.
    pub is_found: bool,
    /// False too if it can only be one of an open list's unknown fields.
    pub is_listed: bool,
    is_doubtful: bool,
    /// How many fields were searched.
    pub cost: usize,
}

impl Meaning {
    /// The column whose values it has, if that is certain.
    pub(super) fn origin(&self) -> Option<Origin> {
        self.origins.first().copied().filter(|_| !self.is_doubtful)
    }

    /// True if the name is among these fields, which ends the search.
    fn search(&mut self, fields: &Fields, name: &str) -> bool {
        let mut matches = 0;
        for field in fields.list.iter().filter(|field| field.name == name) {
            matches += 1;
            self.origins.extend(field.origin);
        }
        self.cost += fields.list.len();
        self.is_listed |= matches > 0;
        self.is_found |= matches > 0 || fields.is_open;
        self.is_doubtful |= matches > 1 || (matches == 0 && fields.is_open);
        matches > 0
    }
}

impl Fields {
    pub(super) fn open() -> Self {
        Self { list: Vec::new(), is_open: true }
    }

    /// What `*` gives.
    pub(super) fn visible(&self) -> Self {
        let list = self.list.iter().filter(|field| !field.is_invisible).cloned().collect();
        Self { list, is_open: self.is_open }
    }

    pub(super) fn origins(&self) -> impl Iterator<Item = Origin> {
        self.list.iter().filter_map(|field| field.origin)
    }

    pub(super) fn push(&mut self, name: String, origin: Option<Origin>) {
        self.list.push(Field { name, origin, is_invisible: false });
    }

    pub(super) fn append(&mut self, other: Self) {
        self.list.extend(other.list);
        self.is_open |= other.is_open;
    }

    /// Gives the first fields other names. If their positions aren't known, it forgets all fields.
    pub(super) fn rename(&mut self, names: Vec<String>) {
        if self.is_open && !names.is_empty() {
            self.list.clear();
        }
        for (position, name) in names.into_iter().enumerate() {
            match self.list.get_mut(position) {
                Some(field) => field.name = name,
                None => self.push(name, None),
            }
        }
    }

    /// Removes the fields of this name.
    pub(super) fn take(&mut self, name: &str) -> Vec<Field> {
        self.list.extract_if(.., |field| field.name == name).collect()
    }
}

impl Namespace {
    pub(super) fn of(source: Source) -> Self {
        Self { fields: source.fields.clone(), sources: vec![source], has_merged: false }
    }

    pub(super) fn append(&mut self, other: Self) {
        self.fields.append(other.fields);
        self.sources.extend(other.sources);
        self.has_merged |= other.has_merged;
    }

    fn sources_named(&self, name: &[String], dialect: Dialect) -> Result<Vec<&Source>, Refusal> {
        let mut found = Vec::new();
        for source in &self.sources {
            let is_meant = match name {
                [table] => is_same(table, &source.name, dialect)?,
                [schema, table] => match &source.schema {
                    Some(own) => {
                        is_same(table, &source.name, dialect)? && is_same(schema, own, dialect)?
                    }
                    None => false,
                },
                _ => false,
            };
            found.extend(is_meant.then_some(source));
        }
        Ok(found)
    }
}

impl<'a> Scope<'a> {
    pub(super) const ROOT: Self = Self { parent: None, layer: Layer::Empty };

    pub(super) fn with(&'a self, layer: Layer<'a>) -> Self {
        Self { parent: Some(self), layer }
    }

    /// From the inside out.
    fn layers(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(self), |scope| scope.parent)
    }

    /// `table` is what qualifies the column's name, if anything.
    pub(super) fn column(
        &self,
        table: &[String],
        name: &str,
        dialect: Dialect,
    ) -> Result<Meaning, Refusal> {
        let (mut meaning, mut is_in_join) = (Meaning::default(), false);
        for scope in self.layers() {
            let is_hidden = is_in_join && matches!(scope.layer, Layer::Sibling(_));
            is_in_join = is_hidden || matches!(scope.layer, Layer::Join(_));
            let is_here = match (scope.layer, scope.namespace()) {
                (Layer::Aliases(aliases), _) if table.is_empty() => {
                    meaning.is_doubtful |= meaning.search(aliases, name);
                    false
                }
                (_, Some(names)) if table.is_empty() => meaning.search(&names.fields, name),
                (_, Some(names)) => {
                    let sources = names.sources_named(table, dialect)?;
                    meaning.cost += names.sources.len();
                    meaning.is_doubtful |= sources.len() > 1;
                    let found = sources.iter().filter(|it| meaning.search(&it.fields, name));
                    // Where the table lacks the column, PostgreSQL looks for a function of that
                    // name, and MySQL for an outer table of the same name.
                    found.count() > 0 || (!sources.is_empty() && dialect == Dialect::Postgres)
                }
                (_, None) => false,
            };
            meaning.is_doubtful |= is_here && is_hidden;
            if is_here && !is_hidden {
                break;
            }
        }
        Ok(meaning)
    }

    /// The tables that `table.*` may mean, from the inside out.
    pub(super) fn sources(
        &self,
        table: &[String],
        dialect: Dialect,
    ) -> Result<Vec<&'a Source>, Refusal> {
        let mut sources = Vec::new();
        for names in self.layers().filter_map(Scope::namespace) {
            sources.extend(names.sources_named(table, dialect)?);
        }
        Ok(sources)
    }

    /// The WITH query of this name, and the scope that it was defined in.
    pub(super) fn cte(
        &self,
        name: &str,
        dialect: Dialect,
    ) -> Result<Option<(&'a Cte, Self)>, Refusal> {
        for scope in self.layers() {
            let Layer::With(with, visible) = scope.layer else { continue };
            for (position, cte) in with.cte_tables.iter().enumerate().take(visible) {
                if is_same(name, &table_name(&cte.alias.name, dialect), dialect)? {
                    let visible = if with.recursive { visible } else { position };
                    return Ok(Some((cte, Self { layer: Layer::With(with, visible), ..*scope })));
                }
            }
        }
        Ok(None)
    }

    fn namespace(&self) -> Option<&'a Namespace> {
        match self.layer {
            Layer::From(names) | Layer::Sibling(names) | Layer::Join(names) => Some(names),
            _ => None,
        }
    }
}

/// Whether letter case counts in MySQL's names of tables depends on the server and its file system.
fn is_same(one: &str, other: &str, dialect: Dialect) -> Result<bool, Refusal> {
    let [lower_one, lower_other] = [one, other].map(|it| it.chars().flat_map(char::to_lowercase));
    match one != other && dialect == Dialect::MySql && lower_one.eq(lower_other) {
        true => Err(Refusal::Unparsable("names of tables that differ only in letter case")),
        false => Ok(one == other),
    }
}

/// A table's or schema's name as the server reads it.
pub(super) fn table_name(ident: &Ident, dialect: Dialect) -> String {
    match dialect {
        Dialect::MySql => ident.value.clone(),
        Dialect::Postgres => column_name(ident, dialect),
    }
}

/// A column's or function's name as the catalog has it.
pub(super) fn column_name(ident: &Ident, dialect: Dialect) -> String {
    let name = &ident.value;
    let cut = &name[..name.floor_char_boundary(MAX_POSTGRES_NAME)];
    match (dialect, ident.quote_style) {
        (Dialect::MySql, _) => name.to_lowercase(),
        (Dialect::Postgres, None) => cut.to_ascii_lowercase(),
        (Dialect::Postgres, Some(_)) => cut.to_owned(),
    }
}
