//! Reads PostgreSQL's catalog. Its followed tables are those of the publication `seawall`.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use tokio_postgres::types::Type as Builtin;

use super::{
    connection::Connection,
    error::{Error, in_time},
    schema::{self, Generated, Oid, Schema},
};
use crate::feed::{
    catalog::{Catalog, Column, Definitions, Dialect, Function, Index, Kind, Relation, Unfollowed},
    key_type::KeyType,
    source::Failure,
};

const FIRST_USER_OID: Oid = 16384;
/// The connection's own settings are for look-ups.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL enable_seqscan = on; \
    SET LOCAL statement_timeout = '10s'; SET LOCAL lock_timeout = '2s'";

/// What `catalog.sql` gives.
#[derive(Deserialize)]
struct Details {
    relations: HashMap<Oid, RelationDetails>,
    /// Those that aren't built in.
    types: HashMap<Oid, Type>,
    /// A name, whether it is known to read no table, and whether it is an aggregate.
    functions: Vec<(String, bool, bool)>,
    /// Those that may run a user's code, with their operands' types.
    operators: Vec<(String, [Oid; 2])>,
    casts: Vec<(String, [Oid; 2])>,
}

#[derive(Deserialize)]
struct RelationDetails {
    row_type: Oid,
    has_row_security: bool,
    query: Option<String>,
    /// The columns whose collation isn't deterministic. Such a one can find any two texts equal.
    loosely_collated: Vec<String>,
    indexes: Vec<IndexDetails>,
}

#[derive(Deserialize)]
struct IndexDetails {
    is_unique: bool,
    /// None for an expression.
    columns: Vec<Option<String>>,
}

#[derive(Deserialize)]
struct Type {
    schema: String,
    name: String,
    /// `typtype`.
    kind: char,
    /// A domain's base, or an array's items. Otherwise 0.
    inner: Oid,
    extension: Option<String>,
}

pub(in crate::feed) async fn read(
    connection: &Connection,
    database: &str,
) -> Result<Catalog, Failure> {
    in_time(connection.batch_execute(BEGIN)).await?;
    let version = "SELECT current_setting('server_version_num')::int4";
    let version =
        in_time(async { connection.query_typed_one(version, &[]).await?.try_get(0) }).await?;
    let schema = Schema::read(connection, version).await?;
    let details = connection.query_typed_one(include_str!("catalog.sql"), &[]);
    let details: String = in_time(async { details.await?.try_get(0) }).await?;
    in_time(connection.batch_execute("COMMIT")).await?;
    let details: Details = serde_json::from_str(&details).map_err(Error::new)?;

    let opaque = details.opaque_types();
    let relations = schema.relations.iter().filter_map(|it| details.relation(it, &schema, &opaque));
    Ok(Catalog::new(Dialect::Postgres, relations.collect(), details.definitions(database, &opaque)))
}

impl Details {
    fn relation(
        &self,
        relation: &schema::Relation,
        schema: &Schema,
        opaque: &HashSet<Oid>,
    ) -> Option<Relation> {
        let own = self.relations.get(&relation.oid)?;
        let kind = match (&own.query, schema.lineage(relation).skip(1).last()) {
            (Some(query), _) => Kind::View(query.clone()),
            (None, Some(root)) => Kind::Partition(root.table_name()),
            (None, None) => Kind::Table,
        };
        let mut made = Relation::new(relation.table_name(), kind);
        made.columns = relation.columns.iter().map(|column| self.column(column, own)).collect();
        for index in &own.indexes {
            let columns = index.columns.iter().map(|name| made.position(name.as_ref()?));
            made.indexes.extend(Index::of(columns, index.is_unique));
        }
        if relation.kind == schema::Kind::Table {
            let heirs = schema.family(relation).into_iter().filter(|it| it.oid != relation.oid);
            made.children = heirs.map(schema::Relation::table_name).collect();
        }
        let mut types = relation.columns.iter().map(|it| it.type_oid).chain([own.row_type]);
        made.unfollowed = match relation.kind {
            _ if own.has_row_security => Some(Unfollowed::RowSecurity),
            _ if types.any(|oid| opaque.contains(&oid)) => Some(Unfollowed::OpaqueType),
            schema::Kind::View => None,
            schema::Kind::Partitioned => {
                let leaves = schema.leaves(relation);
                // One that has no partition yet stands for those to come.
                let mut holders =
                    leaves.iter().copied().chain(leaves.is_empty().then_some(relation));
                holders.find_map(|leaf| unsent(leaf, schema))
            }
            _ => unsent(relation, schema),
        };
        Some(made)
    }

    fn column(&self, column: &schema::Column, relation: &RelationDetails) -> Column {
        let is_generated = column.generated != Generated::No;
        let is_plain = !is_generated && !relation.loosely_collated.contains(&column.name);
        let (key, comparison) = self.comparison(column.type_oid).filter(|_| is_plain).unzip();
        let comparison = comparison.map(|(schema, name)| (schema.into(), name.into()));
        let name = column.name.clone();
        Column {
            name,
            key,
            comparison: comparison.unwrap_or_default(),
            is_generated,
            is_invisible: false,
        }
    }

    /// With the schema and name of the type that a look-up gives its values.
    fn comparison(&self, oid: Oid) -> Option<(KeyType, (&str, &str))> {
        let base =
            self.nested(oid).find(|oid| self.types.get(oid).is_none_or(|it| it.kind != 'd'))?;
        if let Some(own) = self.types.get(&base) {
            let key = match (own.kind, own.name.as_str(), own.extension.as_deref()) {
                ('e', ..) => KeyType::Exact,
                (_, "citext", Some("citext")) => KeyType::Caseless,
                _ => return None,
            };
            return Some((key, (&own.schema, &own.name)));
        }
        let (key, name) = match Builtin::from_oid(base)? {
            Builtin::INT2 | Builtin::INT4 | Builtin::INT8 => (KeyType::Integer, "int8"),
            Builtin::BOOL => (KeyType::Boolean, "bool"),
            Builtin::UUID => (KeyType::Uuid, "uuid"),
            Builtin::TEXT | Builtin::VARCHAR => (KeyType::Exact, "text"),
            Builtin::BPCHAR => (KeyType::Exact, "bpchar"),
            _ => return None,
        };
        Some((key, ("pg_catalog", name)))
    }

    /// The type, then what it is a domain or an array of, and so on.
    fn nested(&self, oid: Oid) -> impl Iterator<Item = Oid> {
        let inner = |oid: &Oid| Some(self.types.get(oid)?.inner).filter(|inner| *inner != 0);
        std::iter::successors(Some(oid), inner).take(self.types.len() + 1)
    }

    /// A statement reaches a user's operator or cast on such a type only if it reads a column of the
    /// type or casts to it. Then a row or range type may hold one too.
    fn opaque_types(&self) -> HashSet<Oid> {
        let operands = self.operators.iter().chain(&self.casts).flat_map(|(_, types)| *types);
        let operands: HashSet<_> = operands.filter(|oid| *oid >= FIRST_USER_OID).collect();
        let row_types: HashSet<_> = self.relations.values().map(|it| it.row_type).collect();
        let may_hold = |oid: &Oid| {
            !operands.is_empty()
                && !row_types.contains(oid)
                && self.types.get(oid).is_some_and(|it| "crm".contains(it.kind))
        };
        let is_opaque =
            |oid: &Oid| self.nested(*oid).any(|it| operands.contains(&it) || may_hold(&it));
        self.types.keys().copied().filter(is_opaque).collect()
    }

    fn definitions(&self, database: &str, opaque: &HashSet<Oid>) -> Definitions {
        let mut definitions = Definitions { database: database.into(), ..Definitions::default() };
        for (name, is_trusted, is_aggregate) in &self.functions {
            let function = match (is_trusted, is_aggregate) {
                (false, _) => Function::Opaque,
                (true, true) => Function::Aggregate,
                (true, false) => Function::Scalar,
            };
            let known = definitions.functions.entry(name.clone()).or_insert(function);
            *known = function.max(*known);
        }
        let is_builtin = |types: &[Oid; 2]| types.iter().all(|oid| *oid < FIRST_USER_OID);
        // A symbol that the server lacks can be reached with two strings, whatever its types.
        let operators = self
            .operators
            .iter()
            .filter(|(symbol, types)| is_builtin(types) || !Definitions::is_implied(symbol));
        definitions.operators = operators.map(|(symbol, _)| symbol.clone()).collect();
        let casts = self.casts.iter().filter(|(_, types)| is_builtin(types));
        definitions.cast = casts.map(|(function, _)| function.clone()).min();
        let types = opaque.iter().filter_map(|oid| self.types.get(oid));
        definitions.opaque_types = types.map(|it| it.name.clone()).collect();
        definitions
    }
}

/// Why the stream lacks some of the changes to the rows that this relation holds.
fn unsent(relation: &schema::Relation, schema: &Schema) -> Option<Unfollowed> {
    if matches!(relation.kind, schema::Kind::MaterialisedView | schema::Kind::Foreign) {
        return Some(Unfollowed::NotATable);
    }
    if !relation.is_logged {
        return Some(Unfollowed::Unlogged);
    }
    let Some(own) = schema.publication().filter(|own| schema.is_published(relation, own)) else {
        return Some(Unfollowed::Unpublished);
    };
    let mut listings = schema.lineage(relation).filter_map(|it| own.tables.get(&it.oid));
    let is_partial =
        !own.has_all_operations || listings.any(|it| it.has_filter || it.has_column_list);
    is_partial.then_some(Unfollowed::PartlyPublished)
}
