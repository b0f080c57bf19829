//! The database's tables and publications, as far as following them needs.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use super::{
    connection::Connection,
    error::{Error, in_time},
};
use crate::config::TableName;

pub(super) const PUBLICATION: &str = "seawall";

pub(super) type Oid = u32;

#[derive(Deserialize)]
pub(super) struct Schema {
    /// Seawall's own, as SQL writes it.
    pub role: String,
    /// In the order of their names.
    pub relations: Vec<Relation>,
    pub publications: Vec<Publication>,
    /// What each domain is based on. An enum and `citext` count as based on `text`.
    types: HashMap<Oid, Oid>,
    #[serde(skip)]
    positions: HashMap<Oid, usize>,
    #[serde(skip)]
    children: HashMap<Oid, Vec<Oid>>,
}

#[derive(Deserialize)]
pub(super) struct Relation {
    pub oid: Oid,
    schema_oid: Oid,
    schema: String,
    name: String,
    /// As SQL writes them.
    pub quoted_schema: String,
    pub quoted: String,
    pub kind: Kind,
    pub is_logged: bool,
    pub is_partition: bool,
    /// `REPLICA IDENTITY FULL`.
    pub is_full: bool,
    pub is_of_extension: bool,
    pub may_use_schema: bool,
    pub may_select: bool,
    parents: Vec<Oid>,
    pub columns: Vec<Column>,
    /// Changes with any DDL on the table, even if that is later undone.
    version: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum Kind {
    #[serde(rename = "r")]
    Table,
    /// It holds no rows of its own.
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    MaterialisedView,
    #[serde(rename = "f")]
    Foreign,
}

#[derive(Deserialize)]
pub(super) struct Column {
    pub name: String,
    pub type_oid: Oid,
    pub generated: Generated,
    /// Whether it is part of the replica identity, whose old values are logged.
    pub is_identity: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum Generated {
    #[serde(rename = "")]
    No,
    #[serde(rename = "s")]
    Stored,
    #[serde(rename = "v")]
    Virtual,
}

#[derive(Deserialize)]
pub(super) struct Publication {
    pub name: String,
    version: String,
    has_all_tables: bool,
    pub has_all_operations: bool,
    /// It has updates or deletes, which then fail on a table without a replica identity.
    pub needs_identity: bool,
    /// It has stored generated columns, as it can since PostgreSQL 18.
    pub has_generated: bool,
    schemas: Vec<Oid>,
    pub tables: HashMap<Oid, Listing>,
}

/// A table that a publication names.
#[derive(Deserialize)]
pub(super) struct Listing {
    version: String,
    pub has_filter: bool,
    pub has_column_list: bool,
}

/// Adapts a query of the catalog to PostgreSQL 14, which can't publish a whole schema.
pub(super) fn for_version(query: &str, version: i32) -> String {
    const NO_ROWS: &str =
        "(SELECT oid, xmin, oid AS pnpubid, oid AS pnnspid FROM pg_publication LIMIT 0) n";
    match version {
        ..150_000 => query.replace("pg_publication_namespace", NO_ROWS),
        _ => query.to_owned(),
    }
}

/// The item with exactly this name, or else one whose name differs only in letter case.
pub(super) fn position_by_name<T, N: AsRef<str>>(
    items: &[T],
    wanted: &str,
    name: impl Fn(&T) -> N,
) -> Option<usize> {
    let (exact, folded) =
        (items.iter().position(|it| name(it).as_ref() == wanted), wanted.to_lowercase());
    exact.or_else(|| items.iter().position(|it| name(it).as_ref().to_lowercase() == folded))
}

impl Schema {
    pub(super) async fn read(connection: &Connection, version: i32) -> Result<Self, Error> {
        let query = for_version(include_str!("schema.sql"), version);
        let row = in_time(connection.query_typed_one(&query, &[])).await?;
        let mut schema: Self = serde_json::from_str(row.try_get(0)?).map_err(Error::new)?;
        for (position, relation) in schema.relations.iter().enumerate() {
            schema.positions.insert(relation.oid, position);
            for parent in &relation.parents {
                schema.children.entry(*parent).or_default().push(relation.oid);
            }
        }
        Ok(schema)
    }

    pub(super) fn get(&self, oid: Oid) -> Option<&Relation> {
        self.relations.get(*self.positions.get(&oid)?)
    }

    pub(super) fn find(&self, name: &TableName) -> Option<&Relation> {
        let is_exact = |it: &&Relation| it.name == name.table && it.schema == name.database;
        self.relations.iter().find(is_exact).or_else(|| {
            let full_name = |it: &Relation| format!("{}.{}", it.schema, it.name);
            self.relations.get(position_by_name(&self.relations, &name.to_string(), full_name)?)
        })
    }

    pub(super) fn publication(&self) -> Option<&Publication> {
        self.publications.iter().find(|publication| publication.name == PUBLICATION)
    }

    pub(super) fn base_type(&self, oid: Oid) -> Oid {
        // The bound only guards against a catalog with a cycle.
        let bases = std::iter::successors(Some(oid), |oid| self.types.get(oid).copied());
        bases.take(self.types.len() + 1).last().unwrap_or(oid)
    }

    /// The table with its partitions and inheritance children, at any depth.
    pub(super) fn family(&self, table: &Relation) -> Vec<&Relation> {
        let (mut found, mut next) = (BTreeSet::new(), vec![table.oid]);
        while let Some(oid) = next.pop() {
            if found.insert(oid) {
                next.extend(self.children.get(&oid).into_iter().flatten());
            }
        }
        found.into_iter().filter_map(|oid| self.get(oid)).collect()
    }

    /// Those of the table's family that hold rows.
    pub(super) fn leaves(&self, table: &Relation) -> Vec<&Relation> {
        self.family(table).into_iter().filter(|it| it.kind != Kind::Partitioned).collect()
    }

    /// The table, and the partitioned tables that it is a part of. Publishing any publishes it.
    pub(super) fn lineage<'s>(&'s self, table: &'s Relation) -> impl Iterator<Item = &'s Relation> {
        let parent = |it: &&Relation| self.get(*it.parents.first().filter(|_| it.is_partition)?);
        std::iter::successors(Some(table), parent).take(self.relations.len())
    }

    pub(super) fn is_published(&self, table: &Relation, by: &Publication) -> bool {
        let is_named =
            |it: &Relation| by.tables.contains_key(&it.oid) || by.schemas.contains(&it.schema_oid);
        by.has_all_tables || self.lineage(table).any(is_named)
    }

    /// Changes with any DDL on the table's family, and with how that is published.
    pub(super) fn version(&self, table: &Relation) -> String {
        let mut version = String::new();
        for member in self.family(table) {
            version += &format!("{} {} {:?};", member.oid, member.version, member.parents);
            if let Some(own) = self.publication().filter(|own| self.is_published(member, own)) {
                let listings = self.lineage(member).filter_map(|it| own.tables.get(&it.oid));
                let versions = listings.map(|listing| &listing.version).chain([&own.version]);
                version.extend(versions.flat_map(|it| [it, ";"]));
            }
        }
        version
    }
}

impl Relation {
    pub(super) fn table_name(&self) -> TableName {
        TableName { database: self.schema.clone(), table: self.name.clone() }
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.get(position_by_name(&self.columns, name, |it| it.name.clone())?)
    }

    pub(super) fn has_identity(&self) -> bool {
        self.is_full || self.columns.iter().any(|column| column.is_identity)
    }

    pub(super) fn has_generated(&self, kind: Generated) -> bool {
        self.columns.iter().any(|column| column.generated == kind)
    }
}
