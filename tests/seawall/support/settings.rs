//! Lays a story's TOML over the harness's.

use toml::{Table, Value};

/// Later layers win. Tables merge key by key; anything else, `[[routes]]` included, is replaced.
pub fn merge(layers: &[&str]) -> String {
    let mut merged = Table::new();
    for layer in layers {
        lay_over(&mut merged, layer.parse().unwrap_or_else(|error| panic!("{error}")));
    }
    merged.to_string()
}

fn lay_over(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(layer)) => lay_over(base, layer),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
