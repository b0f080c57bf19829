//! Random schemas, queries and writes. After each write, a sidecar's answer to every query must be
//! the database's.
//!
//! SQL_SCHEMAS says how many schemas to try, and SQL_SEED which to start with.

mod query;
mod schema;

use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;
use tokio::{runtime::Handle, sync::Mutex, task::block_in_place};

use self::{query::Generator, schema::Schema};
use crate::{
    feed::sync::up_to_date,
    support::{
        application::{Application, REPORT_KEY, changes, reported},
        database::{Database, Kind, Session},
        *,
    },
};

/// The follower takes only so many patterns for a table.
const QUERIES: usize = 70;
const WRITES: usize = 90;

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
}

/// Counts pairs of a write and a query that names its table.
#[derive(Debug, Default)]
struct Tally {
    changed: usize,
    /// The result stayed the same, and was a hit.
    spared: usize,
    /// The result stayed the same, and was a miss.
    lost: usize,
}

struct Trial {
    database: Database,
    origin: Origin,
    session: Arc<Mutex<Session>>,
    tally: Tally,
}

async fn run(kind: Kind) {
    let database = Database::start(kind, &[]).await;
    let types = if kind == Kind::Postgres { POSTGRES_TYPES } else { "" };
    let marks = format!("{types} CREATE TABLE marks (id INT PRIMARY KEY)");
    let Application { origin, .. } = Application::install(&database, &marks, &["marks"]).await;
    let mut session = database.session().await;
    // Compiling a query takes PostgreSQL far longer than running it on so few rows.
    session.run(if kind == Kind::Mysql { "USE app" } else { "SET jit = off" }).await;
    let session = Arc::new(Mutex::new(session));
    let mut trial = Trial { database, origin, session, tally: Tally::default() };

    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    for seed in (setting("SQL_SEED", 0)..).take(setting("SQL_SCHEMAS", 1)) {
        trial.try_schema(seed).await;
        println!("{kind:?}, up to seed {seed}: {:?}", trial.tally);
    }
    let Tally { changed, spared, lost } = trial.tally;
    assert!(changed > WRITES, "too few results changed");
    assert!(spared * 3 > lost, "too much was purged");
}

impl Trial {
    async fn try_schema(&mut self, seed: usize) {
        let (rng, prefix) = (&mut Rng::with_seed(seed as u64), format!("s{seed}"));
        let mut session = self.session.lock().await;
        let (schema, mut history) = install(rng, self.database.kind, &mut session, &prefix).await;
        let pages = pages(rng, &schema, &mut session).await;
        drop(session);
        let fleet = self.serve(pages.clone()).await;
        let get = async |index: usize| fleet[0].get(&format!("/queries/{index}")).await;

        // A pattern's first fill only asks for it.
        let mut known = Vec::new();
        for _ in 0..2 {
            sync(&fleet).await;
            fleet[0].purge(json!({ "all": true })).await.status(200);
            known.clear();
            for index in 0..QUERIES {
                known.push(get(index).await.status(200).text());
            }
        }
        for _ in 0..WRITES {
            let write = changing_write(rng, &schema, &mut *self.session.lock().await).await;
            // Without the suffix of a partition or a child.
            let table = &write[write.find(&prefix).unwrap()..][..prefix.len() + 2];
            history.push(write.clone());
            // A write waits for the feed. On MySQL, a sync would repeat the purges of earlier writes.
            fleet[0].post("/wait", "").await.status(204);
            for (index, Page { sql, report }) in pages.iter().enumerate() {
                if !sql.contains(table) && !sql.contains(&format!("{prefix}v")) {
                    continue;
                }
                let answer = get(index).await;
                let (text, is_hit) = (answer.status(200).text(), answer.served() != Miss);
                if is_hit {
                    let right = result(&mut *self.session.lock().await, sql).await.unwrap();
                    let history = || history.join(";\n");
                    assert_eq!(text, right, "SQL_SEED={seed}\n{};\n{sql}\n{report}", history());
                }
                *match (text == known[index], is_hit) {
                    (false, _) => &mut self.tally.changed,
                    (true, true) => &mut self.tally.spared,
                    (true, false) => &mut self.tally.lost,
                } += usize::from(sql.contains(table));
                known[index] = text;
            }
        }
        drop(fleet);
        for table in schema.tables.iter().rev() {
            let kind = if table.is_view() { "VIEW" } else { "TABLE" };
            self.session.lock().await.run(&format!("DROP {kind} {}", table.name)).await;
        }
    }

    async fn serve(&self, pages: Arc<[Page]>) -> Fleet {
        let session = self.session.clone();
        self.origin.on("GET /queries/*", move |seen| {
            let page = &pages[seen.path.rsplit('/').next().unwrap().parse::<usize>().unwrap()];
            let run = async { result(&mut *session.lock().await, &page.sql).await };
            let rows = block_in_place(|| Handle::current().block_on(run));
            reported(seen, rows.map_or(Reply::status(500), Reply::ok), &page.report)
        });
        self.origin.reply("POST /wait", Reply::status(204));
        // The repeat of each purge would come during later writes, and hide a purge that they lack.
        let toml = format!(
            "{}\nchanges.report_key = {REPORT_KEY:?}\nchanges.invalidate_again = '0s'
            defaults = {{ ttl = '10m', learn = true }}",
            changes(self.database.kind, &self.database.url())
        );
        let fleet = Fleet::plan(&toml).origin(&self.origin).no_redis().start(1).await;
        up_to_date(&fleet).await;
        fleet
    }
}

async fn sync(fleet: &Fleet) {
    eventually("the feed is up to date", async || {
        fleet[0].admin.post("/v1/changes/sync", "").await.json()["status"] == "applied"
    })
    .await;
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
    for insert in Vec::from_iter((0..40).map(|_| schema.insert(rng))) {
        history.extend(session.attempt(&insert).await.is_ok().then_some(insert));
    }
    for number in 0..2 {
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
async fn pages(rng: &mut Rng, schema: &Schema, session: &mut Session) -> Arc<[Page]> {
    let mut pages = Vec::new();
    while pages.len() < QUERIES {
        let query = Generator::query(rng, schema);
        let sql = query.with_values();
        if result(session, &sql).await.is_ok_and(|rows| !rows.is_empty() || rng.u8(..4) == 0) {
            let report = json!({ "v": 1, "complete": true, "statements": [query.reported(rng)] });
            pages.push(Page { sql, report });
        }
    }
    pages.into()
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
