//! The `[auth]` table.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use http::{HeaderName, header::AUTHORIZATION, uri::PathAndQuery};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Invalid, Secret, units::Span};
use crate::{
    policy::{
        HeaderRole, Route,
        key::{
            identity::{Locator, Locators, USER},
            roles,
            token::TokenPlace,
        },
    },
    system::{Millis, clock::millis},
};

/// Limit: Names in `auth.fields`. The configuration is refused.
const MAX_FIELDS: usize = 16;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuthTable {
    /// An origin path that says who the caller is. It is called with the request's credentials, Host and keyed headers.
    pub path: Option<String>,
    /// With `path`: how long its result is kept. A write by its user drops it. Default: "10s".
    pub ttl: Option<Span>,
    /// Verify JSON Web Tokens, in place of calls to `path`.
    pub jwt: Option<JwtTable>,
    /// Where a 2xx response or a token's claims name the user: a JSON pointer, or "header:NAME". Default: "/id", or "/sub" with `jwt`.
    pub user: Option<String>,
    /// More about the caller, by name, each found like `user`: { role = "/role" }. For `share_by` and tags.
    #[serde(default)]
    pub fields: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct JwtTable {
    /// The URL of a JSON Web Key Set, or a file with one or with PEM public keys.
    pub keys: Option<PathBuf>,
    /// The shared secret of HS256, HS384 or HS512, in place of `keys`.
    pub secret: Option<Secret>,
    /// What a token's `iss` must be. Required if `keys` is a URL.
    pub issuer: Option<String>,
    /// What a token's `aud` must be or list. Without it, only tokens that have no `aud` are accepted.
    pub audience: Option<String>,
    /// Where requests carry the token: "header:NAME" or "cookie:NAME". Default: "header:Authorization".
    pub from: Option<String>,
    /// How often `keys` is read again. Default: "1m".
    pub reload: Option<Span>,
    /// A PEM file of certificate authorities to trust for `keys`, besides the system's.
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub(crate) struct AuthSettings {
    pub locators: Locators,
    pub method: AuthMethod,
}

#[derive(Clone, Debug)]
pub(crate) enum AuthMethod {
    Origin { path: PathAndQuery, ttl: Millis },
    Jwt(JwtSettings),
}

#[derive(Clone, Debug)]
pub(crate) struct JwtSettings {
    pub keys: KeySource,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub place: TokenPlace,
    pub reload: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeySource {
    Url { url: Url, ca: Option<PathBuf> },
    File(PathBuf),
    Secret(Secret),
}

impl AuthTable {
    pub(super) fn validate(&self) -> Result<AuthSettings, Invalid> {
        let method = match (&self.path, &self.jwt) {
            (Some(path), None) => AuthMethod::Origin {
                path: path.parse().ok().filter(|_| path.starts_with('/')).ok_or_else(|| {
                    Invalid::new("path", "must be a path on the origin, such as \"/auth/me\"")
                })?,
                ttl: millis(self.ttl.unwrap_or(Span::secs(10)).0),
            },
            (None, Some(jwt)) => AuthMethod::Jwt(jwt.validate().map_err(|it| it.under("jwt"))?),
            _ => return Err(Invalid::new("path", "give either `path` or `jwt`")),
        };
        Invalid::first([
            (
                self.jwt.is_some() && self.ttl.is_some(),
                "ttl",
                "has no effect with `jwt`: a token counts until its `exp`",
            ),
            (
                self.fields.len() > MAX_FIELDS,
                "fields",
                &format!("may have at most {MAX_FIELDS} names"),
            ),
        ])?;
        let field = |(name, place): (&String, &String)| {
            let is_name = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
            if !is_name || name.is_empty() || name == USER {
                return Err(Invalid::new(name, "a field's name is one word, and not \"user\""));
            }
            Ok((name.as_str().into(), self.locator(name, place)?))
        };
        let fields: Result<_, _> = self.fields.iter().map(field).collect();
        let user = self.user.as_deref().unwrap_or(if self.jwt.is_some() { "/sub" } else { "/id" });
        let locators = Locators {
            user: self.locator("user", user)?,
            fields: fields.map_err(|invalid| invalid.under("fields"))?,
        };
        Ok(AuthSettings { locators, method })
    }

    fn locator(&self, key: &str, text: &str) -> Result<Locator, Invalid> {
        match text.trim() {
            // A claim that is named by a URL needs its slashes escaped.
            pointer if pointer.starts_with('/') && !pointer.contains("://") => {
                Ok(Locator::Pointer(pointer.to_owned()))
            }
            _ if self.jwt.is_some() => Err(Invalid::new(
                key,
                "must be a JSON pointer into the claims, such as \"/sub\"; write a / within a claim's name as ~1",
            )),
            other => named_header(other).map(Locator::Header).ok_or_else(|| {
                Invalid::new(key, "must be a JSON pointer such as \"/id\", or \"header:NAME\"")
            }),
        }
    }

    /// Whether it fills `{name}` in a tag.
    pub(super) fn gives(&self, name: &str) -> bool {
        name == USER || self.fields.contains_key(name)
    }

    /// The settings, besides `user`, that decide who is accepted and as whom.
    pub(super) fn deciding(&self) -> Vec<String> {
        let jwt = self.jwt.iter().flat_map(|jwt| [&jwt.issuer, &jwt.audience, &jwt.from]);
        let fields = self.fields.iter().flat_map(|(name, place)| [name, place]);
        let jwt = jwt.map(|value| value.clone().unwrap_or_default());
        self.path.iter().chain(fields).cloned().chain(jwt).collect()
    }
}

impl JwtTable {
    /// The keys that name files.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let is_file = self.url().is_none();
        self.keys.iter_mut().filter(move |_| is_file).chain(&mut self.ca)
    }

    fn url(&self) -> Option<&str> {
        self.keys.as_ref()?.to_str().filter(|text| text.contains("://"))
    }

    fn validate(&self) -> Result<JwtSettings, Invalid> {
        let keys = match (self.url(), &self.keys, &self.secret) {
            (Some(url), _, None) => KeySource::Url { url: key_url(url)?, ca: self.ca.clone() },
            (None, Some(file), None) => KeySource::File(file.clone()),
            (None, None, Some(secret)) => KeySource::Secret(secret.clone()),
            _ => return Err(Invalid::new("keys", "give either `keys` or `secret`")),
        };
        let is_https = matches!(&keys, KeySource::Url { url, .. } if url.scheme() == "https");
        let reload = self.reload.unwrap_or(Span::secs(60)).0;
        let is_empty = |text: Option<&String>| text.is_some_and(|text| text.trim().is_empty());
        Invalid::first([
            (
                self.url().is_some() && self.issuer.is_none(),
                "issuer",
                "is required if `keys` is a URL, since one provider's keys may sign for many issuers",
            ),
            (is_empty(self.secret.as_ref().map(|it| &it.0)), "secret", "is empty"),
            (is_empty(self.issuer.as_ref()), "issuer", "is empty"),
            (is_empty(self.audience.as_ref()), "audience", "is empty"),
            (
                self.ca.is_some() && !is_https,
                "ca",
                "has no effect unless `keys` starts with https://",
            ),
            (reload < Duration::from_secs(1), "reload", "must be at least 1s"),
        ])?;
        let place = self.from.as_deref().map_or(Ok(TokenPlace::Header(AUTHORIZATION)), token_place);
        Ok(JwtSettings {
            keys,
            issuer: self.issuer.clone(),
            audience: self.audience.clone(),
            place: place.map_err(|cause| Invalid::new("from", cause))?,
            reload,
        })
    }
}

/// Fit for a log: a URL's query may hold a secret.
impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url { url, .. } => f.write_str(&url[..url::Position::AfterPath]),
            Self::File(path) => path.display().fmt(f),
            Self::Secret(_) => f.write_str("auth.jwt.secret"),
        }
    }
}

fn key_url(text: &str) -> Result<Url, Invalid> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    let url = Url::parse(text.trim()).ok().filter(is_plain);
    url.ok_or_else(|| {
        Invalid::new("keys", "must be a file, or an http or https URL without a login")
    })
}

fn token_place(text: &str) -> Result<TokenPlace, &'static str> {
    match (named_header(text.trim()), text.trim().split_once(':')) {
        (Some(name), _) if roles::role(&Route::default(), &name) == HeaderRole::Credential => {
            Ok(TokenPlace::Header(name))
        }
        (Some(_), _) => Err("the header must be named like a credential, as X-Auth-Token is"),
        (_, Some((kind, name)))
            if kind.eq_ignore_ascii_case("cookie") && !name.trim().is_empty() =>
        {
            Ok(TokenPlace::Cookie(name.trim().to_owned()))
        }
        _ => Err("must be \"header:NAME\" or \"cookie:NAME\""),
    }
}

/// Reads `header:NAME`.
pub(super) fn named_header(text: &str) -> Option<HeaderName> {
    text.to_ascii_lowercase().strip_prefix("header:")?.trim().parse().ok()
}
