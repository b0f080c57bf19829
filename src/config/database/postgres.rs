//! A PostgreSQL URL, or libpq's `key=value` form, with libpq's meanings.
//!
//! The URL is often the application's own, so the parameters of other drivers are ignored.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::config::{Secret, redis::Address};

const SHAPE: &str = "must look like postgres://USER:PASSWORD@HOST:5432/DATABASE";
const SOCKETS: &str = if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };
const LOGIN_KEYS: [&str; 7] = ["host", "hostaddr", "port", "user", "password", "dbname", "options"];
const TLS_KEYS: [&str; 6] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "ssl", "channel_binding"];

type Parameters = HashMap<String, String>;

#[derive(Clone, PartialEq)]
pub struct Postgres {
    pub(crate) endpoint: Endpoint,
    pub(crate) user: String,
    pub(crate) password: Option<Secret>,
    pub(crate) database: String,
    /// Arguments for the server. Neon reads its endpoint from them.
    pub(crate) options: Option<String>,
    pub(crate) tls: Tls,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Endpoint {
    /// `name` is what the certificate must carry, which `hostaddr` sets apart from the address.
    Tcp {
        address: Address,
        name: String,
    },
    Socket(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tls {
    pub mode: SslMode,
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub channel_binding: ChannelBinding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub(crate) enum SslMode {
    Disable,
    /// TLS if the server offers it, with any certificate.
    #[strum(serialize = "prefer", serialize = "allow")]
    Prefer,
    /// TLS with any certificate.
    #[strum(serialize = "require", serialize = "no-verify")]
    Require,
    /// The certificate must come from the authority, under any name.
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub(crate) enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

/// Takes lower case. SQLAlchemy names its driver after a plus.
pub(super) fn is_scheme(scheme: &str) -> bool {
    matches!(scheme.split('+').next(), Some("postgres" | "postgresql" | "postgis" | "pgsql"))
}

impl Postgres {
    pub(super) fn parse(text: &str, ca: Option<&Path>) -> Result<Self, &'static str> {
        let mut given = match text.split_once("://") {
            Some((scheme, rest))
                if is_scheme(scheme.to_lowercase().trim_start_matches("jdbc:")) =>
            {
                from_url(rest)
            }
            _ => from_keywords(text).ok_or(SHAPE)?,
        };
        given.retain(|_, value| !value.is_empty());
        if given.values().any(|value| value.contains('\0')) {
            return Err(SHAPE);
        }
        // Ignoring one of these would leave the connection less safe than was meant.
        let is_misspelt = |key: &String| {
            let is_near = |known: &&str| known.len() > 6 && strsim::levenshtein(key, known) <= 2;
            !TLS_KEYS.contains(&key.as_str()) && TLS_KEYS.iter().any(is_near)
        };
        if given.keys().any(|key| key.starts_with("sslcrl")) {
            return Err("names a revocation list, which Seawall can't check");
        }
        if given.keys().any(is_misspelt) {
            return Err("has a misspelt parameter: those for TLS are sslmode, sslrootcert, \
                        sslcert, sslkey and channel_binding");
        }
        let endpoint = endpoint(&given)?;
        let user = given.remove("user").or_else(|| std::env::var("USER").ok());
        let user = user.ok_or("names no user")?;
        Ok(Self {
            endpoint,
            tls: Tls::of(&given, ca)?,
            password: given.remove("password").map(Secret),
            database: given.remove("dbname").unwrap_or_else(|| user.clone()),
            options: given.remove("options"),
            user,
        })
    }

    pub(crate) fn address(&self) -> String {
        let address = match &self.endpoint {
            Endpoint::Tcp { address, .. } => format!("{address}/{}", self.database),
            Endpoint::Socket(path) => format!("{}/{}", path.display(), self.database),
        };
        address.replace(char::is_control, " ")
    }
}

impl Tls {
    fn of(given: &Parameters, ca: Option<&Path>) -> Result<Self, &'static str> {
        let get = |key: &str| given.get(key).map(|value| value.trim());
        let trusts_system = get("sslrootcert") == Some("system");
        let mode = match (get("sslmode"), get("ssl")) {
            (Some(mode), _) => mode.parse().map_err(
                |_| "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
            )?,
            _ if ca.is_some() => SslMode::VerifyFull,
            (None, None | Some("false" | "0")) => SslMode::Prefer,
            (None, Some(_)) => SslMode::Require,
        };
        if mode == SslMode::Disable && ca.is_some() {
            return Err("has sslmode=disable, but `ca` asks for TLS");
        }
        let ca = ca.or(get("sslrootcert").filter(|_| !trusts_system).map(Path::new));
        let mode = match mode {
            SslMode::Prefer | SslMode::Require if ca.is_some() => SslMode::VerifyCa,
            SslMode::Prefer | SslMode::Require if trusts_system => SslMode::VerifyFull,
            // Anyone can have a public authority's certificate under some name.
            SslMode::VerifyCa if ca.is_none() => SslMode::VerifyFull,
            mode => mode,
        };
        let identity = match (get("sslcert"), get("sslkey")) {
            (Some(cert), Some(key)) => Some((cert.into(), key.into())),
            (None, None) => None,
            _ => return Err("needs both sslcert and sslkey, or neither"),
        };
        let channel_binding = get("channel_binding").unwrap_or("prefer").parse();
        let channel_binding =
            channel_binding.map_err(|_| "channel_binding must be disable, prefer or require")?;
        Ok(Self { mode, ca: ca.map(Path::to_owned), identity, channel_binding })
    }
}

fn endpoint(given: &Parameters) -> Result<Endpoint, &'static str> {
    let get = |key: &str| given.get(key).map(|value| value.trim());
    let host = get("hostaddr").or(get("host")).unwrap_or(SOCKETS);
    if host.contains(',') || get("port").is_some_and(|port| port.contains(',')) {
        return Err("takes one host: give an address that leads to the primary");
    }
    let port: u16 = get("port").unwrap_or("5432").parse().map_err(|_| SHAPE)?;
    if host.starts_with('/') {
        let (path, file) = (Path::new(host), format!(".s.PGSQL.{port}"));
        return Ok(Endpoint::Socket(if path.ends_with(&file) {
            path.into()
        } else {
            path.join(file)
        }));
    }
    if !host.chars().all(|c| c.is_alphanumeric() || "-._:%".contains(c)) {
        return Err(SHAPE);
    }
    let name = get("host").unwrap_or(host).to_owned();
    Ok(Endpoint::Tcp { address: Address { host: host.to_owned(), port }, name })
}

/// Takes what follows the scheme.
fn from_url(url: &str) -> Parameters {
    // The last '@' ends the login, so that a generated password needs no escaping. But the value of
    // a parameter may have one too.
    let starts_query = |at: &usize| {
        let key = url[at + 1..].split_once('=').map_or("", |(key, _)| key);
        let is_word = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_word && url[..*at].contains('/'))
            || LOGIN_KEYS.contains(&key)
            || TLS_KEYS.contains(&key)
    };
    let query = url.match_indices('?').map(|(at, _)| at).find(starts_query).unwrap_or(url.len());
    let (login, rest) =
        url[..query].rfind('@').map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (server, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) =
        server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", host.trim_matches(['[', ']'])),
        ("port", port),
        ("dbname", database.trim_end_matches('/')),
    ];
    let parameters = query.split(['&', '?']).filter_map(|pair| pair.split_once('='));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = parts.into_iter().chain(parameters);
    pairs.map(|(key, value)| (key.trim().to_lowercase(), decode(value))).collect()
}

/// Reads `host=db password='it\'s'`.
fn from_keywords(mut text: &str) -> Option<Parameters> {
    static PAIR: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(\S*))\s*").ok());
    let mut given = Parameters::new();
    while !text.is_empty() {
        let pair = PAIR.as_ref()?.captures(text)?;
        let mut escaped = pair.get(2).or(pair.get(3))?.as_str().chars();
        let next = || escaped.next().and_then(|c| if c == '\\' { escaped.next() } else { Some(c) });
        given.insert(pair[1].to_lowercase(), std::iter::from_fn(next).collect());
        text = &text[pair[0].len()..];
    }
    LOGIN_KEYS.iter().any(|key| given.contains_key(*key)).then_some(given)
}

#[cfg(test)]
mod tests {
    use super::{SslMode::*, *};
    use crate::config::Database;

    fn parse(url: &str, ca: Option<&str>) -> Result<Postgres, &'static str> {
        Database::postgres(url, ca.map(Path::new)).map(|database| match database {
            Database::Postgres(server) => *server,
            _ => panic!("{url} is taken for another kind"),
        })
    }

    #[test]
    fn urls_are_read_as_providers_print_them_and_people_type_them() {
        for (url, address, user, password) in [
            ("postgres://app:pw@db/shop", "db:5432/shop", "app", "pw"),
            (" \"PostgreSQL://app:p%40w@db:6543/shop/\"\r\n", "db:6543/shop", "app", "p@w"),
            ("postgresql+psycopg://app:a/b?c#d@e%@[::1]", "[::1]:5432/app", "app", "a/b?c#d@e%"),
            ("postgres://app:pw@[::1]:5/s?schema=public&pgbouncer=true", "[::1]:5/s", "app", "pw"),
            (
                "psql 'postgresql://o:pw@ep-1.neon.tech/n?sslmode=require&channel_binding=require'",
                "ep-1.neon.tech:5432/n",
                "o",
                "pw",
            ),
            (
                "jdbc:postgresql://db/shop?user=a@b.iam&password=p+w",
                "db:5432/shop",
                "a@b.iam",
                "p+w",
            ),
            (
                "postgres://app:pw@/shop?host=/cloudsql/p:r:i",
                "/cloudsql/p:r:i/.s.PGSQL.5432/shop",
                "app",
                "pw",
            ),
            (
                "jdbc:postgresql://db/shop?other=x&user=app&password=p@w",
                "db:5432/shop",
                "app",
                "p@w",
            ),
            ("postgres://app:pw@db/shop?application_name=web@a", "db:5432/shop", "app", "pw"),
            ("postgres://app:pw@%2Ftmp:5433/shop", "/tmp/.s.PGSQL.5433/shop", "app", "pw"),
            (
                r"hostaddr=10.0.0.1 port = 5 user=app dbname=shop password='it\'s a://b'",
                "10.0.0.1:5/shop",
                "app",
                "it's a://b",
            ),
        ] {
            let server = parse(url, None).unwrap();
            assert_eq!((&*server.address(), &*server.user), (address, user), "{url}");
            assert_eq!(server.password.unwrap().0, password, "{url}");
        }
    }

    #[test]
    fn an_authority_is_always_checked() {
        for (query, ca, mode) in [
            ("", None, Prefer),
            ("sslmode=disable", None, Disable),
            ("sslmode=require", None, Require),
            ("ssl=true", None, Require),
            ("sslmode=require&sslrootcert=ca.pem", None, VerifyCa),
            ("sslmode=require", Some("ca.pem"), VerifyCa),
            ("", Some("ca.pem"), VerifyFull),
            ("sslrootcert=system", None, VerifyFull),
            ("sslmode=verify-ca", None, VerifyFull),
            ("sslMode=VERIFY-FULL", None, VerifyFull),
        ] {
            let server = parse(&format!("postgres://app@db/shop?{query}"), ca).unwrap();
            assert_eq!(server.tls.mode, mode, "{query}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_with_its_fault() {
        for (url, cause) in [
            ("", "must look like"),
            ("app:hunter2@db/shop", "must look like"),
            ("postgres://app:hunter2", "must look like"),
            ("postgres://app:a%00b@db", "must look like"),
            ("postgres://app@d b/shop", "must look like"),
            ("mysql://app@db", "name the key `mysql`"),
            ("postgres://app@a:1,b:2/shop", "one host"),
            ("postgres://app@db?sslmode=verify", "sslmode must be"),
            ("postgres://app@db?ssl-mode=require", "misspelt"),
            ("postgres://app@db?sslcrl=a.crl", "revocation"),
            ("postgres://app@db?sslcert=a.pem", "sslkey"),
            ("postgres://app@db?channel_binding=yes", "channel_binding must be"),
        ] {
            assert!(parse(url, None).err().is_some_and(|it| it.contains(cause)), "{url}");
        }
        assert!(parse("postgres://app@db?sslmode=disable", Some("ca.pem")).is_err());
    }
}
