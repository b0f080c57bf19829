//! What a statement in the binlog may have done. Whatever isn't recognised may have done anything.

use std::sync::LazyLock;

use regex::Regex;

use crate::config::changes::TableName;

/// Space, comments, and the opening of a comment whose content the server runs.
static LEAD_IN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\A(?:\s|/\*M?!\d*|/\*.*?\*/|(?:--\s|#)[^\n]*)*")
        .expect("the pattern is a constant")
});

#[derive(Debug, PartialEq, Eq)]
pub enum Statement<'s> {
    Begin,
    /// A logged rollback ends like a commit: it is there because some of it couldn't be undone.
    End,
    /// Each of these has the id of its XA transaction.
    XaEnd(&'s str),
    XaCommit(&'s str),
    XaRollback(&'s str),
    Harmless,
    /// It changes only tables that it names.
    Definition,
    /// Through a trigger, view or function it can change tables that it doesn't name.
    Other,
}

impl<'s> Statement<'s> {
    pub fn of(sql: &'s str) -> Self {
        let sql = &sql[LEAD_IN.find(sql).map_or(0, |lead_in| lead_in.end())..];
        let opening: Vec<_> = words(sql).take(3).map(str::to_ascii_lowercase).collect();
        let xid = sql.splitn(3, ' ').nth(2).unwrap_or_default().trim();
        match opening.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["begin"] | ["xa", "start", ..] => Self::Begin,
            ["commit"] | ["rollback"] => Self::End,
            ["xa", "end", ..] => Self::XaEnd(xid),
            ["xa", "commit", ..] => Self::XaCommit(xid),
            ["xa", "rollback", ..] => Self::XaRollback(xid),
            []
            | ["rollback" | "savepoint" | "release" | "grant" | "revoke" | "flush", ..]
            | ["analyze", "table" | "tables", ..]
            | ["optimize", ..]
            | ["set", "password" | "default", ..]
            | ["create" | "alter" | "drop" | "rename", "user" | "role", ..] => Self::Harmless,
            // Hosted servers write their heartbeats to the system schema, as statements.
            ["insert" | "replace" | "delete", "into" | "from", "mysql"]
                if sql.contains(" mysql.") =>
            {
                Self::Harmless
            }
            ["create" | "alter" | "drop" | "rename" | "truncate" | "repair", ..] => {
                Self::Definition
            }
            _ => Self::Other,
        }
    }
}

/// Whether a definition may be about this table.
pub fn mentions(sql: &str, name: &TableName) -> bool {
    // Any other name could be quoted or encoded in ways that a search would miss.
    let has = |word: &str| {
        !word.chars().all(is_in_word) || words(sql).any(|own| own.eq_ignore_ascii_case(word))
    };
    has(&name.table) || ((has("database") || has("schema")) && has(&name.database))
}

fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|c| !is_in_word(c)).filter(|word| !word.is_empty())
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$')
}

#[cfg(test)]
mod tests {
    use super::{Statement::*, *};

    #[test]
    fn statements_are_told_apart_behind_their_comments() {
        for (sql, expected) in [
            ("BEGIN", Begin),
            ("ROLLBACK", End),
            ("ROLLBACK TO `a`", Harmless),
            ("XA COMMIT X'61',X'',1", XaCommit("X'61',X'',1")),
            ("/* app */ -- why\n alter table t add c int", Definition),
            ("/*!40000 ALTER TABLE `t` DISABLE KEYS */", Definition),
            ("/* CREATE */ UPDATE t SET a = 1", Other),
            ("ANALYZE UPDATE t SET a = 1", Other),
            ("SET STATEMENT max_statement_time=1 FOR DELETE FROM t", Other),
            ("INSERT INTO mysql.heartbeat VALUES (1)", Harmless),
            ("INSERT INTO mysql VALUES (1)", Other),
        ] {
            assert_eq!(Statement::of(sql), expected, "{sql}");
        }
    }

    #[test]
    fn a_definition_mentions_a_table_by_its_name_or_database() {
        let name = |table: &str| TableName { database: "shop".into(), table: table.into() };
        assert!(mentions("RENAME TABLE a TO `shop`.`Shops`", &name("shops")));
        assert!(mentions("DROP DATABASE shop", &name("shops")));
        assert!(mentions("TRUNCATE `caf?`", &name("café")));
        assert!(!mentions("TRUNCATE shop.shops_old", &name("shops")));
    }
}
