use serde_json::Value;

use super::{file_is, page_ends_with, table};
use crate::support::*;

/// These keys head their tables. The rest follow by name.
const LEADING: [&str; 11] = [
    "url",
    "postgres",
    "mysql",
    "namespace",
    "listen",
    "source",
    "load",
    "path",
    "ttl",
    "stale",
    "stale_if_error",
];

#[tokio::test]
async fn the_committed_schema_is_the_one_that_the_command_prints() {
    let ran = seawall(&["schema"]).await;
    file_is("config/seawall.schema.json", &ran.succeeds().never_says("\"null\"").stdout);
}

#[tokio::test]
async fn the_page_describes_every_key() {
    let schema = Schema(seawall(&["schema"]).await.succeeds().json());
    let tables = schema.0["properties"].as_object().unwrap();
    // In the order in which a file grows. The rest follow by name.
    let first = ["origin", "routes", "defaults", "server", "admin", "log", "l1", "redis", "auth"];
    let rest = tables.keys().map(String::as_str).filter(|name| !first.contains(name));
    let section = |name| schema.section(name, &tables[name]);
    let generated: String = first.into_iter().chain(rest).map(section).collect();
    page_ends_with("docs/configuration.md", &generated);
}

struct Schema(Value);

impl Schema {
    /// What a key refers to, and the name of that definition.
    fn resolve<'s>(&'s self, key: &'s Value) -> (&'s Value, &'s str) {
        let only = |of| key[of].as_array().filter(|choices| choices.len() == 1).map(|it| &it[0]);
        let inner = only("allOf").or(only("anyOf")).unwrap_or(key);
        match inner["$ref"].as_str().and_then(|link| link.rsplit_once('/')) {
            Some((_, name)) => (&self.0["definitions"][name], name),
            None => (inner, ""),
        }
    }

    /// The table that a key holds, and what its name gains: nothing, ".NAME" or "[]".
    fn table_in<'s>(&'s self, key: &'s Value) -> Option<(&'s Value, &'static str)> {
        let (value, _) = self.resolve(key);
        let places =
            [(value, ""), (&value["additionalProperties"], ".NAME"), (&value["items"], "[]")];
        let mut tables = places.into_iter().map(|(place, more)| (self.resolve(place).0, more));
        tables.find(|(table, _)| table["properties"].is_object())
    }

    fn section(&self, name: &str, key: &Value) -> String {
        let (keys, more) = self.table_in(key).unwrap();
        let title = if more == "[]" { format!("[[{name}]]") } else { format!("[{name}{more}]") };
        let about = key["description"].as_str().or(keys["description"].as_str()).expect(name);
        let rows = match name {
            "defaults" => String::new(),
            _ => table(["Key", "Value", "Meaning"], self.rows("", keys)),
        };
        format!("\n## `{title}`\n\n{about}\n{rows}")
    }

    fn rows(&self, prefix: &str, table: &Value) -> Vec<[String; 3]> {
        let mut rows = Vec::new();
        let mut keys = Vec::from_iter(table["properties"].as_object().unwrap());
        keys.sort_by_key(|(name, _)| {
            LEADING.iter().position(|it| it == name).unwrap_or(usize::MAX)
        });
        for (name, key) in keys {
            let about = key["description"].as_str().unwrap_or_default();
            let is_required =
                table["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            let more = match &key["default"] {
                _ if is_required => " Required.".to_owned(),
                value @ (Value::Number(_) | Value::Bool(_)) if !about.contains("Default") => {
                    format!(" Default: {value}.")
                }
                _ => String::new(),
            };
            rows.push([format!("`{prefix}{name}`"), self.kind(key), format!("{about}{more}")]);
            if let Some((inner, more)) = self.table_in(key) {
                rows.extend(self.rows(&format!("{prefix}{name}{more}."), inner));
            }
        }
        rows
    }

    fn kind(&self, key: &Value) -> String {
        let (value, name) = self.resolve(key);
        let either = |words: Vec<String>| words.join(", ");
        if let Some(words) = value["enum"].as_array() {
            return either(words.iter().map(|word| format!("`{word}`")).collect());
        }
        if let Some(choices) = value["oneOf"].as_array().or(value["anyOf"].as_array()) {
            return either(choices.iter().map(|choice| self.kind(choice)).collect());
        }
        match (name, value["type"].as_str()) {
            _ if value["const"].is_string() => format!("`{}`", value["const"]),
            ("Span" | "Size" | "Rate", _) => name.to_lowercase(),
            ("Percentage", _) => "share".into(),
            ("Allowance", _) => "span, `\"forever\"`".into(),
            (_, Some("array")) => format!("list of {}", self.kind(&value["items"])),
            (_, Some("object")) => "table".into(),
            (_, kind) => kind.unwrap_or("any").into(),
        }
    }
}
