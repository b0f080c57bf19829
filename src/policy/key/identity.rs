//! Who a caller is, as `[auth]` found it in the origin's answer or in a token's claims.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use serde_json::Value;

use crate::policy::{Digest, Tag};

/// The name of the caller in templates.
pub(crate) const USER: &str = "user";
/// Limit: Size of a user's name. The caller isn't accepted.
const MAX_USER: usize = 256;
/// Limit: Size of a field of `[auth]`, as JSON. It counts as missing.
const MAX_FIELD: usize = 1024;

/// Where a value stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Locator {
    Pointer(String),
    Header(HeaderName),
}

/// Where the user's name and each of `auth.fields` stand.
#[derive(Clone, Debug)]
pub(crate) struct Locators {
    pub user: Locator,
    pub fields: Vec<(Arc<str>, Locator)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    name: Box<str>,
    /// The fields that the caller has, each as JSON.
    fields: Box<[(Arc<str>, Box<str>)]>,
    tag: Tag,
    /// The origin may take the caller for someone else, so no tag is filled from this.
    is_doubtful: bool,
}

impl Locator {
    /// A header with several lines gives an array.
    fn find(&self, headers: &HeaderMap, json: &Value) -> Option<Value> {
        match self {
            Self::Pointer(pointer) => json.pointer(pointer).cloned(),
            Self::Header(name) => {
                let lines = headers.get_all(name).iter();
                let lines = lines.map(|line| str::from_utf8(line.as_bytes()).ok().map(Value::from));
                let mut lines: Vec<_> = lines.collect::<Option<_>>()?;
                if lines.len() > 1 { Some(lines.into()) } else { lines.pop() }
            }
        }
    }
}

impl Locators {
    /// None if no user is named.
    pub(crate) fn read(&self, headers: &HeaderMap, json: &Value) -> Option<Identity> {
        let name = text(&self.user.find(headers, json).filter(|it| !it.is_boolean())?)?;
        let field = |(name, locator): &(Arc<str>, Locator)| {
            let value = locator.find(headers, json)?;
            let is_usable = items(&value).iter().all(|item| text(item).is_some());
            let json = Some(value.to_string()).filter(|it| is_usable && it.len() <= MAX_FIELD)?;
            Some((name.clone(), json.into()))
        };
        // Some frameworks call the anonymous user 0.
        (name.trim() != "0" && name.len() <= MAX_USER).then(|| Identity {
            tag: Tag::user(&name),
            name: name.into(),
            fields: self.fields.iter().filter_map(field).collect(),
            is_doubtful: false,
        })
    }
}

impl Identity {
    /// Stands in for a caller whom `[auth]` wasn't asked about. It equals no real caller in any field.
    pub(crate) fn assumed(fields: &[String]) -> Self {
        let fields = fields.iter().map(|name| (name.as_str().into(), "null".into())).collect();
        Self { name: "".into(), fields, tag: Tag::user(""), is_doubtful: false }
    }

    /// A caller whose name and fields are their own placeholders, such as `{user}`.
    pub(crate) fn placeholder<'a>(fields: impl Iterator<Item = &'a String>) -> Self {
        let field = |name: &String| {
            (name.as_str().into(), Value::from(format!("{{{name}}}")).to_string().into())
        };
        Self {
            name: format!("{{{USER}}}").into(),
            fields: fields.map(field).collect(),
            tag: Tag::user(""),
            is_doubtful: false,
        }
    }

    /// The same caller, for whom tags that name the user or a field go wide.
    pub(crate) fn doubted(&self) -> Arc<Self> {
        Arc::new(Self { is_doubtful: true, ..self.clone() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// On this user's entries and verdicts, whatever their credentials.
    pub(crate) fn tag(&self) -> Tag {
        self.tag
    }

    /// About how many bytes it holds.
    pub(crate) fn size(&self) -> usize {
        self.name.len() + self.fields.iter().map(|(_, json)| json.len() + 32).sum::<usize>()
    }

    /// What `{name}` stands for in a tag: one value, an array's items, or nothing.
    pub(crate) fn values(&self, name: &str) -> Vec<String> {
        if self.is_doubtful {
            return Vec::new();
        }
        if name == USER {
            return vec![self.name.to_string()];
        }
        let value = self.field(name).and_then(|json| serde_json::from_str(json).ok());
        value.iter().flat_map(items).filter_map(text).collect()
    }

    /// Adds these fields to a key. None if the caller lacks one.
    pub(super) fn add_fields(&self, names: &[String], digest: &mut Digest) -> Option<()> {
        names.iter().try_for_each(|name| self.field(name).map(|json| _ = digest.field(json)))
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(known, _)| **known == *name).map(|(_, json)| &**json)
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A float is refused: it may be a long id that was rounded to the same value as another.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_role(json: &str) -> Identity {
        let pointer = |text: &str| Locator::Pointer(text.into());
        let locators =
            Locators { user: pointer("/id"), fields: vec![("role".into(), pointer("/role"))] };
        let json = serde_json::from_str(&format!(r#"{{"id":7,"role":{json}}}"#)).unwrap();
        locators.read(&HeaderMap::new(), &json).unwrap()
    }

    #[test]
    fn a_field_is_text_a_whole_number_a_flag_or_an_array_of_those() {
        for (json, expected) in [
            (r#""admin""#, Some("admin")),
            ("0", Some("0")),
            ("false", Some("false")),
            (r#"["a",2]"#, Some("a 2")),
            ("[]", Some("")),
            ("null", None),
            (r#"" ""#, None),
            ("1.5", None),
            ("123456789012345678901234567890", None),
            (r#"{"name":"admin"}"#, None),
            (r#"["a",null]"#, None),
            (&format!("{:?}", "a".repeat(MAX_FIELD)), None),
        ] {
            let identity = with_role(json);
            let found = identity.field("role").map(|_| identity.values("role").join(" "));
            assert_eq!(found.as_deref(), expected, "{json}");
        }
    }

    #[test]
    fn values_that_only_look_alike_are_keyed_apart() {
        let values = ["1", r#""1""#, "[1]", r#""A""#, r#""a""#, r#"["a","b"]"#, r#""a,b""#];
        let keys = values.map(|json| {
            let mut digest = Digest::new(0);
            with_role(json).add_fields(&["role".into()], &mut digest).unwrap();
            digest.wide()
        });
        assert_eq!(std::collections::HashSet::from(keys).len(), values.len());
    }
}
