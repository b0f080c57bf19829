//! A request's path and query parameters, and the rules that they must obey.

use std::borrow::Cow;

use regex::Regex;
use smallvec::SmallVec;

use super::id;
use crate::{
    message::path,
    policy::{TagName, Template},
};

/// Decoded values by name. A path parameter hides a query parameter of the same name.
#[derive(Clone, Debug, Default)]
pub struct Values<'a> {
    path: SmallVec<[(Cow<'a, str>, Cow<'a, str>); 2]>,
    query: Cow<'a, str>,
}

impl<'a> Values<'a> {
    pub fn new(path: impl IntoIterator<Item = (&'a str, &'a str)>, query: Option<&'a str>) -> Self {
        let path =
            path.into_iter().map(|(name, value)| (name.into(), path::decoded(value))).collect();
        Self { path, query: query.unwrap_or_default().into() }
    }

    pub fn to_static(&self) -> Values<'static> {
        let own = |text: &Cow<str>| Cow::Owned(text.to_string());
        Values {
            path: self.path.iter().map(|(name, value)| (own(name), own(value))).collect(),
            query: own(&self.query),
        }
    }

    /// Adds fields of `[auth]` or GraphQL variables, which hide query parameters of the same names.
    /// `find` gives a name's values. A name without any is empty, so its tags go wide.
    pub(crate) fn with(&self, names: &[String], find: impl Fn(&str) -> Vec<String>) -> Self {
        let (mut values, mut has_array) = (self.clone(), false);
        for name in names {
            let mut found = find(name);
            // `fill_each` would pair the items of two arrays, and not give every combination.
            if found.is_empty() || (found.len() > 1 && std::mem::replace(&mut has_array, true)) {
                found = vec![String::new()];
            }
            values.path.extend(found.into_iter().map(|value| (name.clone().into(), value.into())));
        }
        values
    }

    pub fn all<'s>(&'s self, name: &str) -> impl Iterator<Item = Cow<'s, str>> {
        let mut in_path = self.path.iter().filter(move |(known, _)| known == name).peekable();
        let query = if in_path.peek().is_some() { "" } else { &self.query };
        let in_query =
            form_urlencoded::parse(query.as_bytes()).filter(move |(known, _)| known == name);
        in_path.map(|(_, value)| Cow::Borrowed(&**value)).chain(in_query.map(|(_, value)| value))
    }

    /// The value, unless there are several: origins differ in which of those they take.
    pub fn only<'s>(&'s self, name: &str) -> Option<Cow<'s, str>> {
        let mut all = self.all(name);
        all.next().filter(|_| all.next().is_none())
    }

    /// A template filled with each parameter's first value, then with its second, and so on.
    /// A parameter that runs out keeps its last. `spell` may rewrite each value.
    pub fn fill_each(&self, template: &Template, spell: fn(&str) -> Cow<'_, str>) -> Vec<String> {
        let columns: Vec<_> =
            template.names().map(|name| (name, self.all(name).collect::<Vec<_>>())).collect();
        let rows = columns.iter().map(|(_, values)| values.len()).max().unwrap_or(1);
        let fill = |row: usize| {
            template.fill(|name| {
                let (_, values) = columns.iter().find(|(known, _)| *known == name)?;
                values.get(row).or(values.last()).map(|value| spell(value))
            })
        };
        (0..rows).filter_map(fill).collect()
    }

    /// The tags that a template gives, both as the request spells its values and in their loose form.
    pub fn tags(&self, template: &Template) -> Vec<TagName> {
        // Many origins take `?post=` for no value.
        let is_given = |name| {
            let mut values = self.all(name).peekable();
            values.peek().is_some() && values.all(|value| !value.trim().is_empty())
        };
        if !template.names().all(is_given) {
            return vec![TagName::any_of(template)];
        }
        let as_sent = self.fill_each(template, |value| value.into());
        let loose = self.fill_each(template, path::loose_segment);
        let names = as_sent.iter().zip(&loose).flat_map(|(as_sent, loose)| [as_sent, loose]);
        let mut tags: Vec<_> = names.map(|name| TagName::exact(name)).collect();
        tags.dedup();
        tags
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ParamType {
    #[default]
    String,
    Integer,
    Uuid,
}

#[derive(Clone, Debug, Default)]
pub struct ParamRule {
    pub name: String,
    pub kind: ParamType,
    /// An integer's value, or the length of other text.
    pub min: Option<i64>,
    pub max: Option<i64>,
    /// Anchored at both ends, beside its text as written.
    pub pattern: Option<(Regex, String)>,
    pub one_of: Vec<String>,
    pub required: bool,
}

impl ParamRule {
    /// The error names the parameter and the rule, and never repeats the value.
    pub fn check(&self, values: &Values) -> Result<(), String> {
        let mut present = false;
        for value in values.all(&self.name) {
            present = true;
            self.check_one(&value)
                .map_err(|rule| format!("parameter {} must {rule}", self.name))?;
        }
        if self.required && !present {
            return Err(format!("parameter {} is required", self.name));
        }
        Ok(())
    }

    fn check_one(&self, value: &str) -> Result<(), String> {
        let (size, unit) = match self.kind {
            ParamType::Integer => (value.parse::<i128>().map_err(|_| "be an integer")?, ""),
            ParamType::Uuid if !id::is_uuid(value) => return Err("be a UUID".into()),
            ParamType::Uuid | ParamType::String => {
                (value.chars().count() as i128, " characters long")
            }
        };
        if let Some(min) = self.min.filter(|min| size < i128::from(*min)) {
            return Err(format!("be at least {min}{unit}"));
        }
        if let Some(max) = self.max.filter(|max| size > i128::from(*max)) {
            return Err(format!("be at most {max}{unit}"));
        }
        if let Some((_, text)) = self.pattern.as_ref().filter(|(regex, _)| !regex.is_match(value)) {
            return Err(format!("match {text}"));
        }
        if !self.one_of.is_empty() && !self.one_of.iter().any(|choice| choice == value) {
            return Err(format!("be one of {}", self.one_of.join(", ")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_of_a_repeated_parameter_is_checked() {
        let rule = ParamRule {
            name: "page".into(),
            kind: ParamType::Integer,
            min: Some(1),
            ..ParamRule::default()
        };
        let check = |query| rule.check(&Values::new([], Some(query)));
        assert_eq!(check("page=18446744073709551615&other=x"), Ok(()));
        assert_eq!(check("page=1&%70age=0").unwrap_err(), "parameter page must be at least 1");
        assert_eq!(check("page=1.5").unwrap_err(), "parameter page must be an integer");
    }

    #[test]
    fn a_tag_is_found_under_both_spellings_of_its_value() {
        let tags = Values::new([("id", "007")], None).tags(&"shop:{id}".parse().unwrap());
        assert_eq!(tags, [TagName::exact("shop:007"), TagName::exact("Shop:7")]);
    }

    #[test]
    fn a_tag_without_its_value_goes_wide() {
        for query in ["", "other=1", "id=", "id[]=7", "id=7&id="] {
            let tags = Values::new([], Some(query)).tags(&"shop:{id}".parse().unwrap());
            assert_eq!(tags, [TagName::Any("shop".into())], "{query}");
        }
    }
}
