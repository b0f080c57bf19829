//! The database that `[changes]` follows, from its URL.
//!
//! Errors are fixed text, because any part of a malformed URL may be the password.

#[cfg(feature = "mysql")]
mod mysql;
pub(crate) mod postgres;

use std::{fmt, path::Path};

pub(crate) use self::{mysql::Mysql, postgres::Postgres};
use crate::system::text;

/// Shows only its address, so that the password can't reach a log.
#[derive(Clone, PartialEq)]
pub enum Database {
    Mysql(Mysql),
    Postgres(Box<Postgres>),
}

impl Database {
    /// The key of `[changes]` that takes this URL.
    pub(crate) fn key_for(url: &str) -> Option<&'static str> {
        let url = bare(url).to_ascii_lowercase();
        match url.trim_start_matches("jdbc:").split_once("://")?.0 {
            "mysql" | "mariadb" => Some("mysql"),
            scheme => postgres::is_scheme(scheme).then_some("postgres"),
        }
    }

    pub fn mysql(url: &str, ca: Option<&Path>) -> Result<Self, &'static str> {
        match Self::key_for(url) {
            Some("postgres") => Err("is a PostgreSQL URL: name the key `postgres`"),
            _ => Mysql::parse(bare(url), ca).map(Self::Mysql),
        }
    }

    pub fn postgres(url: &str, ca: Option<&Path>) -> Result<Self, &'static str> {
        match Self::key_for(url) {
            Some("mysql") => Err("is a MySQL URL: name the key `mysql`"),
            _ if !cfg!(feature = "postgres") => {
                Err("needs a build with the Cargo feature `postgres`")
            }
            _ => Postgres::parse(bare(url), ca).map(|server| Self::Postgres(server.into())),
        }
    }

    /// Without the login. On PostgreSQL it ends in the database, since each has its own feed.
    pub fn address(&self) -> String {
        match self {
            Self::Mysql(server) => server.address(),
            Self::Postgres(server) => server.address(),
        }
    }

    /// The database that the URL names. A MySQL URL may name none.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Mysql(server) => server.database.as_deref(),
            Self::Postgres(server) => Some(&server.database),
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address())
    }
}

/// Without the spaces and quotes that a .env file or a provider's console leaves around a URL.
fn bare(url: &str) -> &str {
    let url = text::trimmed(url);
    let url = url.strip_prefix("psql ").map_or(url, str::trim_start);
    let unquoted = |quote| url.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('"').or_else(|| unquoted('\'')).map_or(url, str::trim)
}

/// Only MySQL's own crate can read its URLs.
#[cfg(not(feature = "mysql"))]
mod mysql {
    #[derive(Clone, PartialEq)]
    pub struct Mysql {
        pub(crate) database: Option<String>,
    }

    impl Mysql {
        pub(super) fn parse(_: &str, _: Option<&super::Path>) -> Result<Self, &'static str> {
            Err("needs a build with the Cargo feature `mysql`")
        }

        pub(super) fn address(&self) -> String {
            String::new()
        }
    }
}
