//! The file's text: `${NAME}`, and errors that show their line.

use std::{borrow::Cow, fmt, io::Read, ops::Range, path::Path};

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::Invalid;

const MAX_BYTES: u64 = 4 << 20;
/// These take one of a few words, in any letter case.
const CHOICE_KEYS: [&str; 8] =
    ["level", "format", "consistency", "credentials", "on_write", "type", "by", "storage"];
/// The values of keys with these endings are never shown.
const SECRET_KEYS: [&str; 4] = ["token", "password", "secret", "mysql"];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

pub fn read(path: &Path) -> Result<String, ConfigError> {
    let fault = |cause: &dyn fmt::Display| ConfigError(format!("{}: {cause}", path.display()));
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
    match read.map_err(|cause| fault(&cause))? as u64 {
        0..=MAX_BYTES => Ok(text),
        _ => Err(fault(&"a configuration may have at most 4 MiB")),
    }
}

pub struct Source<'t> {
    name: String,
    text: &'t str,
}

impl<'t> Source<'t> {
    pub fn new(name: &str, text: &'t str) -> Self {
        Self { name: name.to_owned(), text }
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        let describe =
            |error: toml::de::Error| self.error(error.span(), &with_suggestion(error.message()));
        let mut table = DeTable::parse(self.text).map_err(describe)?;
        self.expand_table(table.get_mut())?;
        T::deserialize(toml::de::Deserializer::from(table)).map_err(describe)
    }

    /// Finds the key's line, or that of the nearest table around it.
    pub fn point_at(&self, invalid: &Invalid) -> ConfigError {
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

    fn expand_table(&self, table: &mut DeTable) -> Result<(), ConfigError> {
        for (key, value) in table.iter_mut() {
            self.expand(value)?;
            if let DeValue::String(word) = value.get_mut()
                && CHOICE_KEYS.contains(&key.get_ref().as_ref())
            {
                *word = word.trim().to_lowercase().into();
            }
        }
        Ok(())
    }

    fn expand(&self, value: &mut Spanned<DeValue>) -> Result<(), ConfigError> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                *text = Cow::Owned(
                    from_environment(text).map_err(|cause| self.error(Some(span), &cause))?,
                );
                Ok(())
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.expand(item)),
            DeValue::Table(table) => self.expand_table(table),
            _ => Ok(()),
        }
    }

    fn error(&self, span: Option<Range<usize>>, cause: &str) -> ConfigError {
        let Some(before) = span.and_then(|span| self.text.get(..span.start)) else {
            return ConfigError(format!("{}: {cause}", self.name));
        };
        let index = before.matches('\n').count();
        let line = self.text.lines().nth(index).unwrap_or_default().trim_start_matches('\u{feff}');
        let number = index + 1;
        ConfigError(format!(
            "{}, line {number}: {cause}\n  {number} | {}",
            self.name,
            shown(line.trim())
        ))
    }
}

fn from_environment(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}').ok_or("a ${ is never closed")?;
        let value = std::env::var(name.trim()).ok().filter(|value| !value.trim().is_empty());
        let value =
            value.ok_or_else(|| format!("the environment variable {name} is unset or empty"))?;
        // Secrets that come from files often end in a newline.
        expanded.extend([before, value.trim()]);
        rest = after;
    }
    Ok(expanded + rest)
}

/// Turns serde's list of every known key into the nearest one, and explains a bare number.
fn with_suggestion(message: &str) -> String {
    let message = &without_value(message);
    if message.starts_with("invalid type: integer") && message.ends_with("expected a string") {
        return format!(
            "{message}; a span or size needs quotes and a unit, as in \"30s\" or \"1MiB\""
        );
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(unknown) = quoted.next().filter(|_| message.starts_with("unknown field")) else {
        return message.replace("missing field", "missing key");
    };
    let likeness = |known: &&str| strsim::jaro_winkler(&unknown.to_lowercase(), known);
    match quoted.max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        Some(nearest) => format!(
            "unknown key `{}`; the nearest known key is `{nearest}`",
            unknown.escape_debug()
        ),
        None => message.to_owned(),
    }
}

/// serde quotes a value of the wrong type, and that may be a secret from the environment.
fn without_value(message: &str) -> String {
    match (message.strip_prefix("invalid type: "), message.rsplit_once(", expected ")) {
        (Some(found), Some((_, expected))) => {
            let kind = found.split(['`', '"', ',']).next().unwrap_or_default().trim();
            format!("invalid type: {kind}, expected {expected}")
        }
        _ => message.to_owned(),
    }
}

/// The line without secrets or control characters. A misspelt key may hold a secret too.
fn shown(line: &str) -> String {
    let is_secret = |key: &str| {
        let word = key
            .trim_end()
            .rsplit(|c: char| !c.is_alphanumeric())
            .next()
            .unwrap_or_default()
            .to_lowercase();
        word == "pass"
            || SECRET_KEYS.iter().any(|secret| strsim::damerau_levenshtein(&word, secret) <= 2)
    };
    let secret_at = line.match_indices(['=', ':']).find(|(at, _)| is_secret(&line[..*at]));
    let line = match (secret_at, line.split_once("://"), line.rsplit_once('@')) {
        (Some((at, _)), ..) if !line[at..].contains("${") => format!("{} ***", &line[..=at]),
        (_, Some((scheme, _)), Some((_, host))) => format!("{scheme}://***@{host}"),
        _ => line.to_owned(),
    };
    line.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_the_wrong_type_is_not_repeated() {
        let message = "invalid type: string \"redis://:hunter2@localhost\", expected a table";
        assert_eq!(with_suggestion(message), "invalid type: string, expected a table");
    }

    #[test]
    fn a_choice_may_be_in_any_letter_case() {
        let toml = "origin.url = 'http://localhost'\nlog.level = 'WARN'";
        let config = crate::config::Config::from_toml(toml).unwrap();
        assert_eq!(config.log.level, crate::config::log::Level::Warn);
    }

    #[test]
    fn a_shown_line_has_no_secret() {
        assert_eq!(shown("tokne = \"hunter2\""), "tokne = ***");
        assert_eq!(shown("token = \"${TOKEN}\""), "token = \"${TOKEN}\"");
        assert_eq!(
            shown("url = \"redis://app:hunter@2@localhost\""),
            "url = \"redis://***@localhost\""
        );
    }
}
