//! Statements, as a reporter would send them.

use std::sync::{Arc, LazyLock};

use seawall::internals::{
    Analyzer, Catalog, Column, Definitions, Dialect, Index, KeyType, Kind, Relation, TableName,
};
use serde_json::json;

static ANALYZERS: LazyLock<[Analyzer; 2]> =
    LazyLock::new(|| [Dialect::Postgres, Dialect::MySql].map(analyzer));

/// The tables `t` and `u` and the view `v`, each with the columns `a`, `b` and `c`.
fn analyzer(dialect: Dialect) -> Analyzer {
    let view = Kind::View("SELECT * FROM t WHERE b = 'x'".into());
    let relations = [("t", Kind::Table), ("u", Kind::Table), ("v", view)].map(|(table, kind)| {
        let keys = [("a", Some(KeyType::Integer)), ("b", Some(KeyType::Caseless)), ("c", None)];
        let columns =
            keys.map(|(name, key)| Column { name: name.into(), key, ..Column::default() });
        Relation {
            columns: columns.into(),
            indexes: vec![Index { columns: vec![1], is_unique: false }],
            ..Relation::new(TableName { database: "d".into(), table: table.into() }, kind)
        }
    });
    Analyzer::new(Arc::new(Catalog::new(dialect, relations.into(), Definitions::default())))
}

/// The first byte picks the dialect and the parameters. Every second part between NULs is repeated,
/// so that short inputs reach the limits on length and depth.
pub fn statement(input: &[u8]) -> Option<()> {
    let (choice, text) = input.split_first()?;
    let parts = str::from_utf8(text).ok()?.split('\0').enumerate();
    let times = [3, 30, 60, 3000][usize::from(choice >> 6)];
    let sql: String =
        parts.map(|(at, part)| part.repeat(if at % 2 == 1 { times } else { 1 })).collect();
    let params = [json!(7), json!("é"), json!([1, "2", null]), json!({}), json!(1e300)];
    let params = params.get(..usize::from(choice >> 1 & 7)).unwrap_or(&params);

    let mut reads = ANALYZERS[usize::from(choice & 1)].bind(&sql, params).ok()?;
    while let Some(lookup) = reads.next_lookup() {
        assert!(lookup.conditions.iter().all(|condition| !condition.values.is_empty()));
        reads.resolve(Some(&["1".into(), "x".into()]));
    }
    for dependency in reads.finish().list {
        let columns = dependency.pattern.key_columns().count();
        assert!((1..=256).contains(&dependency.keys.len()));
        assert!(dependency.keys.iter().all(|values| values.len() == columns));
    }
    Some(())
}
