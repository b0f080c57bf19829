//! Random schemas, queries and writes. After each write, a sidecar's answer to every query must be
//! the database's.
//!
//! SQL_SCHEMAS says how many schemas to try, and SQL_SEED which to start with.

mod query;
mod schema;

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::Value;

use self::{query::Generator, schema::Schema};
use crate::{
    feed::sync::up_to_date,
    support::{
        application::{Application, REPORT_KEY, changes, reported},
        database::{Database, Kind, Session},
        *,
    },
};

const QUERIES: usize = 80;
const WRITES: usize = 40;

const POSTGRES_TYPES: &str = "
    CREATE EXTENSION citext; CREATE TYPE label AS ENUM ('a', '2', 'b'); CREATE DOMAIN word AS text;
    CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);";

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres_a_changed_result_is_always_purged() {
    run(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_mysql_a_changed_result_is_always_purged() {
    run(Kind::Mysql).await;
}

struct Page {
    sql: String,
    report: Value,
    /// The database's, since the last write.
    result: String,
}

/// Over all pairs of a write and a query.
#[derive(Debug, Default)]
struct Tally {
    changed: usize,
    /// The result stayed, though the query names the table that was written.
    at_risk: usize,
    /// Of those, the entry stayed too.
    spared: usize,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

async fn run(kind: Kind) {
    let database = Database::start(kind, &[]).await;
    let types = if kind == Kind::Postgres { POSTGRES_TYPES } else { "" };
    let marks = format!("{types} CREATE TABLE marks (id INT PRIMARY KEY)");
    let application = Application::install(&database, &marks, &["marks"]).await;
    let mut session = database.session().await;
    if kind == Kind::Mysql {
        session.run("USE app").await;
    }
    let (first, mut tally) = (setting("SQL_SEED", 0), Tally::default());
    let schemas = setting("SQL_SCHEMAS", 1);
    for seed in first..first + schemas {
        try_schema(&database, &mut session, &application.origin, seed, &mut tally).await;
    }
    println!("{kind:?}, {schemas} schemas: {tally:?}");
    assert!(tally.changed > WRITES, "too few results changed: {tally:?}");
    assert!(tally.spared * 2 > tally.at_risk, "too much was purged: {tally:?}");
}

async fn try_schema(
    database: &Database,
    session: &mut Session,
    origin: &Origin,
    seed: u64,
    tally: &mut Tally,
) {
    let rng = &mut Rng::with_seed(seed);
    let (schema, mut history) = install(rng, database.kind, session, &format!("s{seed}")).await;
    let pages = Arc::new(Mutex::new(pages(rng, &schema, session).await));
    let served = pages.clone();
    origin.on("GET /queries/*", move |seen| {
        let page = &served.lock()[seen.path.rsplit('/').next().unwrap().parse::<usize>().unwrap()];
        reported(seen, Reply::ok(page.result.clone()), &page.report)
    });
    // The repeat of each purge would come during later writes, and hide a purge that they lack.
    let toml = format!(
        "{}\nchanges.report_key = {REPORT_KEY:?}\nchanges.invalidate_again = '0s'
        defaults = {{ ttl = '10m', learn = true }}",
        changes(database.kind, &database.url())
    );
    let fleet = Fleet::plan(&toml).origin(origin).no_redis().start(1).await;
    up_to_date(&fleet).await;
    let read_all = async || {
        eventually("the feed is up to date", async || {
            fleet[0].admin.post("/v1/changes/sync", "").await.json()["status"] == "applied"
        })
        .await;
        let mut answers = Vec::new();
        for index in 0..QUERIES {
            answers.push(fleet[0].get(&format!("/queries/{index}")).await);
        }
        answers
    };
    // A pattern's first fill only asks for it.
    read_all().await;
    read_all().await;
    fleet[0].purge(json!({ "all": true })).await.status(200);
    let mut before = read_all().await;

    for _ in 0..WRITES {
        let write = changing_write(rng, &schema, session).await;
        let table = write
            .split(' ')
            .find(|word| word.starts_with(&format!("s{seed}t")))
            .unwrap()
            .to_owned();
        history.push(write);
        let mut results = Vec::new();
        for index in 0..QUERIES {
            let sql = pages.lock()[index].sql.clone();
            results.push(
                result(session, &sql).await.unwrap_or_else(|error| panic!("{sql}: {error:#}")),
            );
        }
        pages.lock().iter_mut().zip(results).for_each(|(page, result)| page.result = result);
        let after = read_all().await;
        for ((page, old), new) in pages.lock().iter().zip(&before).zip(&after) {
            let Page { sql, report, result, .. } = page;
            assert_eq!(
                new.text(),
                *result,
                "SQL_SEED={seed}\n{};\n{sql}\n{report}",
                history.join(";\n")
            );
            let is_at_risk = old.text() == *result && sql.contains(&table);
            tally.changed += usize::from(old.text() != *result);
            tally.at_risk += usize::from(is_at_risk);
            tally.spared += usize::from(is_at_risk && new.served() == L1Hit);
        }
        before = after;
    }
    for table in schema.tables.iter().rev() {
        session.attempt(&format!("DROP VIEW {}", table.name)).await.ok();
        session.attempt(&format!("DROP TABLE {}", table.name)).await.ok();
    }
}

/// Makes tables with some rows, and views. Returns the statements too.
async fn install(
    rng: &mut Rng,
    kind: Kind,
    session: &mut Session,
    prefix: &str,
) -> (Schema, Vec<String>) {
    let (mut schema, mut history) = Schema::new(rng, kind, prefix);
    session.run(&history.join(";")).await;
    for insert in Vec::from_iter((0..60).map(|_| schema.insert(rng))) {
        history.extend(session.attempt(&insert).await.is_ok().then_some(insert));
    }
    for number in 0..3 {
        let (name, query) = (format!("{prefix}v{number}"), Generator::query(rng, &schema));
        let create = format!("CREATE VIEW {name} AS {}", query.with_values());
        if session.attempt(&create).await.is_ok() {
            schema.add_view(name, query.columns);
            history.push(create);
        }
    }
    (schema, history)
}

/// Queries that the server accepts. Most have rows, since an empty result seldom changes.
async fn pages(rng: &mut Rng, schema: &Schema, session: &mut Session) -> Vec<Page> {
    let mut pages = Vec::new();
    while pages.len() < QUERIES {
        let query = Generator::query(rng, schema);
        let sql = query.with_values();
        if let Ok(result) = result(session, &sql).await
            && (!result.is_empty() || rng.u8(..4) == 0)
        {
            let report = json!({ "v": 1, "complete": true, "statements": [query.reported(rng)] });
            pages.push(Page { sql, report, result });
        }
    }
    pages
}

async fn changing_write(rng: &mut Rng, schema: &Schema, session: &mut Session) -> String {
    loop {
        let write = schema.write(rng);
        if session.changed_rows(&write).await.is_ok_and(|rows| rows > 0) {
            return write;
        }
    }
}

async fn result(session: &mut Session, sql: &str) -> anyhow::Result<String> {
    let mut rows: Vec<_> = session.rows(sql).await?.iter().map(|row| format!("{row:?}")).collect();
    rows.sort_unstable();
    Ok(rows.concat())
}
