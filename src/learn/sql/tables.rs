//! Which of the catalog's relations a name in FROM reads.

use super::refusal::{Name, Refusal};
use crate::feed::catalog::{Catalog, Dialect, Kind, Relation};

/// Drivers ask these for the numbers of types when they connect.
const TYPE_CATALOGS: [&str; 4] = ["pg_enum", "pg_namespace", "pg_range", "pg_type"];

pub(super) enum Named<'c> {
    /// MySQL's name for no table.
    Dual,
    /// It changes only with the schema.
    TypeCatalog,
    View(&'c Relation, &'c str),
    /// `columns` has the columns that the query sees, and each of the `tables` has those too.
    Tables {
        columns: &'c Relation,
        tables: Vec<&'c Relation>,
    },
    /// Tables and views that differ in their columns.
    Mixed(Vec<&'c Relation>),
}

/// The session's search path isn't known, so a name without a schema means all that have it.
pub(super) fn named<'c>(catalog: &'c Catalog, name: &[String]) -> Result<Named<'c>, Refusal> {
    let unknown = || Refusal::UnknownTable(Name::of(name.join(".")));
    let (schema, table) = match name {
        [table] => (None, table),
        [schema, table] => (Some(schema.as_str()), table),
        _ => return Err(unknown()),
    };
    let meant: Vec<_> = catalog.named(schema, table).collect();
    let may_be_system = schema.map_or(table.starts_with("pg_"), |schema| schema == "pg_catalog");
    if catalog.dialect == Dialect::Postgres && may_be_system {
        let is_types = meant.is_empty() && TYPE_CATALOGS.contains(&table.as_str());
        return is_types.then_some(Named::TypeCatalog).ok_or_else(unknown);
    }
    if catalog.dialect == Dialect::MySql
        && meant.is_empty()
        && name.join(".").eq_ignore_ascii_case("dual")
    {
        return Ok(Named::Dual);
    }
    let first = *meant.first().ok_or_else(unknown)?;
    let read = with_rows(catalog, meant.clone())?;
    if let ([view], Kind::View(query)) = (&read[..], &first.kind) {
        return Ok(Named::View(view, query));
    }
    let has_columns = |table: &&Relation| {
        table.kind == Kind::Table && first.columns.iter().all(|it| table.columns.contains(it))
    };
    let is_alike =
        meant.iter().all(|it| it.columns == first.columns) && read.iter().all(has_columns);
    Ok(if is_alike { Named::Tables { columns: first, tables: read } } else { Named::Mixed(read) })
}

/// Replaces each partition by its root, and adds the tables that inherit.
fn with_rows<'c>(
    catalog: &'c Catalog,
    mut unvisited: Vec<&'c Relation>,
) -> Result<Vec<&'c Relation>, Refusal> {
    let mut read: Vec<&Relation> = Vec::new();
    while let Some(relation) = unvisited.pop() {
        if let Some(cause) = relation.unfollowed {
            return Err(Refusal::Unfollowed(Name::of(&relation.name), cause));
        }
        let others = match &relation.kind {
            Kind::Partition(root) => std::slice::from_ref(root),
            _ if read.iter().any(|known| known.id == relation.id) => continue,
            _ => {
                read.push(relation);
                &relation.children
            }
        };
        for name in others {
            let other = catalog.named(Some(&name.database), &name.table).next();
            unvisited.push(other.ok_or_else(|| Refusal::UnknownTable(Name::of(name)))?);
        }
    }
    Ok(read)
}
