use regex::Regex;

use super::read;
use crate::support::*;

const PAGE: &str = "docs/admin-api.md";

const EVERYTHING: &str = r#"
    admin.token = "secret"
    filters.NAME.source = "/ids"
    counters.NAME = { load = "/views/{id}", flush = "/views" }
    sets.NAME = { load = "/likes/{id}", flush = "/likes" }
    lists.NAME = {}
    sequences.NAME = {}
    changes = { postgres = "postgres://seawall@%2Fnowhere/shop", tables."public.shops".tags = ["shops"] }

    [[routes]]
    path = "/shops/{id}"
    ttl = "60s"
"#;

/// The method, path and body of each row in the page's tables.
fn documented() -> Vec<[String; 3]> {
    let row = Regex::new(r"(?m)^\| `([A-Z]+) (/[^`?]*)[^`]*` \| (?:`(\{[^`]*)`)?").unwrap();
    let page = read(PAGE);
    let part = |row: &regex::Captures, at| row.get(at).map_or("", |it| it.as_str()).to_owned();
    row.captures_iter(&page).map(|row| [1, 2, 3].map(|at| part(&row, at))).collect()
}

#[tokio::test]
async fn each_documented_call_works_as_written_and_v1_needs_the_token() {
    let origin = Origin::start().await;
    origin.reply("GET /views/*", "1");
    origin.reply("GET /likes/*", "[]");
    let fleet = Fleet::plan(EVERYTHING).origin(&origin).start(1).await;
    let admin = fleet[0].admin.with("authorization", "Bearer secret");
    let later = json!({ "all": true, "at": "2100-01-01T00:00:00Z" });
    let purge = admin.request("POST", "/v1/purge").json(later).await.json();

    for [method, path, body] in documented() {
        let path = path.replace("purges/ID", &format!("purges/{}", purge["id"].as_str().unwrap()));
        let refused = fleet[0].admin.request(&method, &path).await.code == 401;
        assert_eq!(refused, path.starts_with("/v1/"), "{path}");
        admin.request(&method, &path).body(body).await.status(200);
    }
}

#[test]
fn each_path_that_the_port_serves_is_documented() {
    let source = read("src/admin/resource.rs");
    let patterns = Regex::new(r#""/v1/(\w+)"#).unwrap();
    let names = patterns.captures_iter(&source).map(|found| found.get(1).unwrap().as_str());
    let names: Vec<_> = names.collect();
    assert!(names.contains(&"purge"));
    let rows = documented();
    for name in names {
        let is_its = |[_, path, _]: &[String; 3]| path.split('/').nth(2) == Some(name);
        assert!(rows.iter().any(is_its), "{PAGE} lacks /v1/{name}");
    }
}
