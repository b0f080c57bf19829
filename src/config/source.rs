//! The file's text: `${NAME}`, and errors that show their line.

use std::{fmt, io::Read, ops::Range, path::Path};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use super::{Invalid, masking, schema};
use crate::system::text::trimmed;

/// Limit: Size of the configuration file. It is refused.
const MAX_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

pub(crate) fn read(path: &Path) -> Result<String, ConfigError> {
    let fault = |cause: &dyn fmt::Display| ConfigError(format!("{}: {cause}", path.display()));
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
    match read.map_err(|cause| fault(&cause))? as u64 {
        0..=MAX_BYTES => Ok(text),
        _ => Err(fault(&"a configuration may have at most 4 MiB")),
    }
}

pub(crate) struct Source<'t> {
    name: String,
    text: &'t str,
}

impl<'t> Source<'t> {
    pub(crate) fn new(name: &str, text: &'t str) -> Self {
        Self { name: name.to_owned(), text }
    }

    pub(crate) fn deserialize<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, ConfigError> {
        self.convert(DeTable::parse(self.text).map_err(|error| self.describe(error))?)
    }

    /// As if the text had only this top-level key, whatever is wrong with the rest of it.
    pub(crate) fn deserialize_only<T>(&self, key: &str) -> Result<T, ConfigError>
    where
        T: DeserializeOwned + JsonSchema,
    {
        let (table, _) = DeTable::parse_recoverable(self.text);
        let (span, entries) = (table.span(), table.into_inner().into_iter());
        let wanted = entries.filter(|(name, _)| name.get_ref().eq_ignore_ascii_case(key));
        self.convert(Spanned::new(span, wanted.collect()))
    }

    fn convert<T>(&self, table: Spanned<DeTable>) -> Result<T, ConfigError>
    where
        T: DeserializeOwned + JsonSchema,
    {
        let mut top = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        self.expand(&mut top)?;
        schema::conform(&mut top, &schema::of::<T>())
            .map_err(|(span, cause)| self.error(Some(span), &cause))?;
        T::deserialize(ValueDeserializer::from(top)).map_err(|error| self.describe(error))
    }

    fn describe(&self, error: toml::de::Error) -> ConfigError {
        self.error(error.span(), error.message())
    }

    /// Finds the key's line, or that of the nearest table around it.
    pub(crate) fn point_at(&self, invalid: &Invalid) -> ConfigError {
        let top = DeTable::parse(self.text).map(|table| DeValue::Table(table.into_inner()));
        let (mut value, mut span) = (top.as_ref().ok(), None);
        for step in &invalid.key {
            let found = value.and_then(|value| match value {
                DeValue::Array(items) => items.get(step.parse::<usize>().ok()?),
                _ => value.get(step.as_str()),
            });
            span = found.map(Spanned::span).or(span);
            value = found.map(Spanned::get_ref);
        }
        let names: Vec<_> =
            invalid.key.iter().filter(|step| step.parse::<usize>().is_err()).cloned().collect();
        self.error(span, &format!("{}: {}", names.join("."), invalid.cause))
    }

    /// Fills in each `${NAME}` at or below `value`.
    fn expand(&self, value: &mut Spanned<DeValue>) -> Result<(), ConfigError> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                *text =
                    from_environment(text).map_err(|cause| self.error(Some(span), &cause))?.into();
                Ok(())
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.expand(item)),
            DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| self.expand(item)),
            _ => Ok(()),
        }
    }

    fn error(&self, span: Option<Range<usize>>, cause: &str) -> ConfigError {
        let Some(before) = span.and_then(|span| self.text.get(..span.start)) else {
            return ConfigError(format!("{}: {cause}", self.name));
        };
        let index = before.matches('\n').count();
        let line = self.text.lines().nth(index).unwrap_or_default();
        let number = index + 1;
        ConfigError(format!(
            "{}, line {number}: {cause}\n  {number} | {}",
            self.name,
            masking::shown_line(trimmed(line))
        ))
    }
}

fn from_environment(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}').ok_or("a ${ is never closed")?;
        let value = std::env::var(name.trim()).unwrap_or_default();
        match trimmed(&value) {
            "" => return Err(format!("the environment variable {name} is unset or empty")),
            value => expanded.extend([before, value]),
        }
        rest = after;
    }
    Ok(expanded + rest)
}
