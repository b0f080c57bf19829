//! Writes wait for the feed, and what depends on a feed that is behind is unconfirmed.

use crate::support::{
    application::{Application, changes},
    database::{Database, Kind},
    *,
};

const SCHEMA: &str = "CREATE TABLE users (id INT PRIMARY KEY, visits INT);
    INSERT INTO users VALUES (1, 0), (2, 0)";
const VISIT: &str = "UPDATE users SET visits = visits + 1 WHERE id = 1";
const UP_TO_DATE: &str = "seawall_changes_up_to_date";
const TIMEOUTS: &str = "seawall_changes_wait_timeouts_total";

/// Nothing ties `POST /visits` to `/users/1` but the row.
async fn visits(database: &Database) -> Application {
    let application = Application::install(database, SCHEMA, &["users"]).await;
    application.serve("GET /users/*", "SELECT visits FROM users WHERE id = {}");
    application.serve("POST /visits", VISIT);
    application
}

fn toml(kind: Kind, url: &str) -> String {
    let schema = if kind == Kind::Mysql { "app" } else { "public" };
    format!(
        r#"
        {}
        changes.tables."{schema}.users" = {{ paths = ["/users/{{id}}"] }}
        routes = [{{ path = "/users/{{id}}", ttl = "1h" }}, {{ path = "/about", ttl = "1h" }}]
        "#,
        changes(kind, url)
    )
}

pub async fn up_to_date(fleet: &Fleet) {
    for sidecar in &fleet.sidecars {
        sidecar.metric_is(UP_TO_DATE, 1.0).await;
    }
}

async fn a_write_is_read_on_another_sidecar(kind: Kind) {
    let database = Database::start(kind, &[]).await;
    let application = visits(&database).await;
    let fleet =
        Fleet::plan(&toml(kind, &database.url())).origin(&application.origin).start(3).await;
    up_to_date(&fleet).await;
    eventually("the first purge and its repeat are over", async || {
        fleet[0].get("/users/2").await;
        tokio::time::sleep(millis(700)).await;
        fleet[0].get("/users/2").await.served() == L1Hit
    })
    .await;

    for visit in 1..=1000 {
        let (writer, reader) = (&fleet[visit % 3], &fleet[(visit + 1 + visit / 3 % 2) % 3]);
        if visit % 10 == 0 {
            application.sql(VISIT).await;
            let synced = writer.admin.post("/v1/changes/sync", "").await;
            assert_eq!(synced.status(200).json(), json!({ "status": "applied" }));
        } else {
            writer.post("/visits", "").await.status(200);
        }
        reader.get("/users/1").await.body(visit.to_string());
        // The next write must find an entry on whichever sidecar reads it.
        all(fleet.sidecars.iter().map(|sidecar| sidecar.get("/users/1"))).await;
    }
    assert_eq!(fleet.metric(TIMEOUTS).await, 0.0);
    fleet[0].get("/users/2").await.outcome(L1Hit);
    fleet[1].cli(&["sync"]).await.succeeds().says("applied");
}

async fn a_stalled_feed_serves_nothing_old(kind: Kind) {
    let database = Database::start(kind, &[]).await;
    let (application, line) = (visits(&database).await, Relay::start(database.addr()).await);
    let toml = toml(kind, &kind.url_at(line.addr()));
    let fleet = Fleet::plan(&toml).origin(&application.origin).start(2).await;
    up_to_date(&fleet).await;
    let cached = async |path| {
        eventually("it is cached", async || fleet[1].get(path).await.served() == L1Hit).await;
    };
    tokio::time::sleep(millis(700)).await;
    tokio::join!(cached("/users/1"), cached("/about"));

    // The write gives up before the other sidecar's last pulse has lapsed.
    line.stall();
    fleet[0].post("/visits", "").await.status(200);
    fleet[1].get("/users/1").await.body("1");
    // Later writes don't wait.
    fleet[0].post("/visits", "").await.status(200);
    fleet[1].get("/users/1").await.body("2");
    assert_eq!(fleet.metric(TIMEOUTS).await, 1.0);
    let synced = fleet[0].admin.post("/v1/changes/sync", "").await;
    assert_eq!(synced.status(200).json(), json!({ "status": "unconfirmed" }));

    // Nobody tells Seawall of this one.
    fleet[1].metric_is(UP_TO_DATE, 0.0).await;
    fleet[1].get("/users/1").await.body("2");
    application.sql(VISIT).await;
    fleet[1].get("/users/1").await.body("3").reason(Reason::Unconfirmed);
    fleet[1].get("/about").await.outcome(L1Hit);

    application.sql(VISIT).await;
    line.restore();
    up_to_date(&fleet).await;
    fleet[1].get("/users/1").await.body("4");
    cached("/users/1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_mysql_a_write_is_read_on_another_sidecar() {
    a_write_is_read_on_another_sidecar(Kind::Mysql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres_a_write_is_read_on_another_sidecar() {
    a_write_is_read_on_another_sidecar(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_mysql_a_stalled_feed_serves_nothing_old() {
    a_stalled_feed_serves_nothing_old(Kind::Mysql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres_a_stalled_feed_serves_nothing_old() {
    a_stalled_feed_serves_nothing_old(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_mysql_a_fill_between_the_stream_and_the_commit_is_purged() {
    let database = Database::start(Kind::Mysql, &[]).await;
    let application = visits(&database).await;
    let toml = toml(Kind::Mysql, &database.url());
    let fleet = Fleet::plan(&toml).origin(&application.origin).start(2).await;
    up_to_date(&fleet).await;
    database.hold_next_commit().await;

    let gate = fleet.origin.hold("POST /later");
    let write = fleet[0].post("/later", "").spawn();
    gate.reached().await;
    let fill = async {
        // By then the purge and its repeat would both be over.
        tokio::time::sleep(millis(1000)).await;
        fleet[1].get("/users/1").await.body("0");
    };
    let commit = format!("USE app; {VISIT}");
    tokio::join!(database.sql(&commit), fill);
    gate.reply(Reply::ok(""));
    write.await.status(200);
    fleet[1].get("/users/1").await.body("1");
    assert_eq!(fleet.metric(TIMEOUTS).await, 0.0);
}

#[tokio::test]
async fn a_database_that_is_down_fails_no_write_and_a_sidecar_without_one_refuses_a_sync() {
    let nowhere = Port::reserve();
    let fleet = Fleet::start(1, &toml(Kind::Mysql, &Kind::Mysql.url_at(nowhere.addr()))).await;
    for version in 1..=2 {
        fleet.origin.set("/users/1", version.to_string());
        fleet[0].put("/visits", "").await.status(200);
        fleet[0].get("/users/1").await.body(version.to_string());
    }
    fleet[0].reload("routes = [{ path = '/users/{id}', ttl = '1h' }]").await.unwrap();
    fleet[0].admin.post("/v1/changes/sync", "").await.status(404).body_has("[changes]");
    fleet[0].get("/users/1").await;
    fleet[0].get("/users/1").await.outcome(L1Hit);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_spans_a_reload_waits_for_the_new_feed() {
    let database = Database::start(Kind::Mysql, &[]).await;
    let application = visits(&database).await;
    let toml = toml(Kind::Mysql, &database.url());
    let fleet = Fleet::plan(&toml).origin(&application.origin).start(1).await;
    up_to_date(&fleet).await;
    let gate = fleet.origin.hold("POST /later");
    let write = fleet[0].post("/later", "").spawn();
    gate.reached().await;
    fleet[0].reload(&merge(&[&toml, "changes.invalidate_again = '400ms'"])).await.unwrap();
    up_to_date(&fleet).await;
    gate.reply(Reply::ok(""));
    write.await.status(200);
    assert_eq!(fleet.metric(TIMEOUTS).await, 0.0);
    eventually("it is cached", async || fleet[0].get("/users/1").await.served() == L1Hit).await;
}

#[tokio::test]
async fn a_sync_that_the_feed_does_not_answer_opens_the_filters_that_it_teaches() {
    let (nowhere, origin) = (Port::reserve(), Origin::start().await);
    origin.reply("/ids", "[1]");
    let toml = format!(
        r#"
        {}
        changes.tables."app.users" = {{ creates = "users", id = "{{id}}" }}
        filters.users = {{ source = "/ids", probe = "1/h" }}
        routes = [{{ path = "/users/{{id}}", exists = {{ filter = "users", id = "{{id}}" }} }}]
        "#,
        changes(Kind::Mysql, &Kind::Mysql.url_at(nowhere.addr()))
    );
    let fleet = Fleet::plan(&toml).origin(&origin).no_redis().start(1).await;
    origin.reply("/users/*", Reply::status(404));
    eventually("the filter refuses", async || fleet[0].get("/users/2").await.served() == Refused)
        .await;
    origin.reply("/ids", "[1, 2]");
    origin.reply("/users/2", "new");
    fleet[0].admin.post("/v1/changes/sync", "").await.status(200);
    fleet[0].get("/users/2").await.body("new");
}
