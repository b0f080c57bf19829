//! GraphQL operations on routes of their own, and persisted queries.

mod fields;
mod persisted;

use serde_json::Value;

use crate::support::*;

const BLOG: &str = r#"
    [[routes]]
    path = "/graphql"
    ttl = "10s"
    cache_methods = ["GET", "POST"]
    credentials = "per-user"

    [[routes]]
    path = "/graphql"
    graphql_fields = ["posts", "tags"]
    ttl = "1h"
    credentials = "strip"
    tags = ["posts"]

    [[routes]]
    path = "/graphql"
    graphql_fields = ["post"]
    ttl = "1h"
    tags = ["post:{id}"]

    [[routes]]
    path = "/graphql"
    graphql_fields = ["rename"]
    on_write = "none"
    invalidates = ["post:{id}"]

    [[routes]]
    path = "/graphql"
    graphql_fields = ["edit"]
    on_write = "none"
    invalidates = ["post:{input.id}", "posts"]
"#;
const POST: &str = "query Post($id: ID = 1) { post(id: $id) { title } }";
const RENAME: &str = "mutation Rename($id: ID) { rename(id: $id) }";

fn by_post(sidecar: &Sidecar, body: Value) -> Call {
    sidecar.request("POST", "/graphql").json(body)
}

fn by_get(sidecar: &Sidecar, fields: Value) -> Call {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in fields.as_object().unwrap() {
        query.append_pair(name, &value.as_str().map_or_else(|| value.to_string(), String::from));
    }
    sidecar.get(&format!("/graphql?{}", query.finish()))
}

fn with_id(query: &str, id: u32) -> Value {
    json!({ "query": query, "variables": { "id": id } })
}

async fn explain(sidecar: &Sidecar, body: Value) -> Value {
    let headers = ["content-type: application/json"];
    let asked = json!({ "method": "POST", "url": "/graphql", "headers": headers, "body": body.to_string() });
    sidecar.admin.request("POST", "/v1/explain").json(asked).await.status(200).json()
}
