//! A database that can't be used, and mistakes in `[changes]`.

use seawall::Config;

use super::shop::{self, *};
use crate::support::{
    database::{Kind, PASSWORD},
    *,
};

on_each_database!(
    a_refused_login_stops_no_request_and_shows_no_password,
    a_database_that_is_down_fails_only_a_check_that_connects,
);

async fn a_refused_login_stops_no_request_and_shows_no_password(kind: Kind) {
    let database = shop::database(kind).await;
    let (alter, refusal) = match kind {
        Kind::Mysql => ("ALTER USER seawall@'127.0.0.1' IDENTIFIED BY", "Access denied"),
        Kind::Postgres => ("ALTER ROLE seawall PASSWORD", "password authentication failed"),
    };
    database.sql(&format!("{alter} 'another'")).await;
    let chatty =
        toml(&database.url(), "log.level = 'debug'\nchanges.tables.'shop.gone'.tags = ['a']");
    check(&chatty, &[]).await.fails().says(refusal);

    let fleet = Fleet::plan(&chatty).processes().start(1).await;
    fleet[0].process().logged(refusal).await;
    fleet[0].admin.get("/readyz").await.status(200);
    fleet[0].put("/shops/1", "new").await.status(200);
    fleet[0].get("/shops/1").await.outcome(Miss);
    fleet[0].get("/about").await.outcome(Miss);
    fleet[0].get("/about").await.outcome(L1Hit);

    // What was cached while nobody followed can't be trusted.
    database.sql(&format!("{alter} '{PASSWORD}'")).await;
    follower(&fleet).await;
    fleet[0].get("/shops/1").await.outcome(Miss);
    fleet[0].process().logged("there is no table shop.gone").await;
    let shown = fleet[0].process().logs() + &fleet[0].metrics().await.0;
    assert!(!shown.contains("s3cret"), "{shown}");
    assert_eq!(shown.matches(refusal).count(), 1, "{shown}");
}

async fn a_database_that_is_down_fails_only_a_check_that_connects(kind: Kind) {
    let nobody = Port::reserve();
    let usual = toml(&kind.url_at(nobody.addr()), "");
    check(&usual, &[]).await.fails().says(&format!("can't use the database at {}", nobody.addr()));
    check(&usual, &["--offline"]).await.succeeds();

    let fleet = Fleet::without_redis(&usual).await;
    fleet[0].metric_is(FAILING, 1.0).await;
    fleet[0].get("/shops/1").await.status(200);
}

#[test]
fn mistakes_in_the_file_are_named_without_the_password() {
    let url = "mysql://seawall:s3cret@db";
    let refusal = |url: &str, table: &str| {
        let key = if url.contains("5432") { "postgres" } else { "mysql" };
        let text = format!(
            "{ORIGIN}\nfilters.shops.source = '/ids'\n[changes]\n{key} = {url:?}\ntables.{table}
            [[routes]]\npath = '/shops/{{id}}'\nexists = {{ filter = 'shops', id = '{{id}}' }}"
        );
        let message = Config::from_toml(&text).unwrap_err().to_string();
        assert!(!message.contains("s3cret"), "{message}");
        message
    };
    for (url, cause) in [
        ("postgres://seawall:s3cret@db", "name the key `postgres`"),
        ("mysql://seawall:12/s3cret@db", "percent-encoded"),
        ("mysql://seawall:s3cret#x@db", "percent-encoded"),
        ("seawall:s3cret@tcp(db:3306)/", "must look like"),
        ("mysql://seawall@db?password=s3cret", "parameter"),
        ("mysql://seawall:s3cret@db:5432", "name the key `mysql`"),
        ("postgres://db:5432/shop?user=a&password=s3cret&sslmode=on", "sslmode must be"),
        ("host=a,b port=5432 password=s3cret", "one host"),
    ] {
        let message = refusal(url, "'a.b'.tags = ['t']");
        assert!(message.contains(cause) && message.contains("line 4"), "{message}");
    }
    for (table, cause) in [
        ("shops.tags = ['t']", "DATABASE.TABLE"),
        ("'a.b' = {}", "give paths"),
        ("'a.b'.path = ['/a']", "nearest known key is `paths`"),
        ("'a.b'.paths = ['shops/{id}']", "start with a slash"),
        ("'a.b'.paths = ['/shops/*']", "wildcard"),
        ("'a.b'.tags = ['shop:{id']", "brace"),
        ("'a.b'.tags = ['{a}{b}{c}{d}{e}']", "at most 4 columns"),
        ("'a.b'.creates = 'shop'", "no filter"),
        ("'a.b' = { creates = 'shops', paths = ['/by-name/{name}'] }", "add id ="),
    ] {
        let message = refusal(url, table);
        assert!(message.contains(cause) && message.contains("line 5"), "{message}");
    }
}
