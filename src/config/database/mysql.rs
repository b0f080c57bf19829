//! A MySQL or MariaDB URL.

use std::path::{Path, PathBuf};

use mysql_async::{Opts, OptsBuilder};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::system::tls;

/// Limit: Size of one binlog event. Every table is invalidated (`position`).
const MAX_EVENT_BYTES: usize = 64 << 20;
const SHAPE: &str = "must look like mysql://USER:PASSWORD@HOST:3306, with any of / ? # @ % in \
                     the password percent-encoded";

#[derive(Clone, PartialEq)]
pub struct Mysql {
    /// They select no database, so that the login needs no right to one.
    options: Opts,
    ca: Option<PathBuf>,
    pub(crate) database: Option<String>,
}

impl Mysql {
    pub(super) fn parse(url: &str, ca: Option<&Path>) -> Result<Self, &'static str> {
        let mut url = Url::parse(url).map_err(|_| SHAPE)?;
        if !matches!(url.scheme(), "mysql" | "mariadb")
            || url.username().is_empty()
            || url[Position::BeforePath..].contains('@')
        {
            return Err(SHAPE);
        }
        let database = percent_decode_str(url.path().trim_matches('/')).decode_utf8_lossy();
        let database = (!database.is_empty()).then(|| database.into_owned());
        url.set_scheme("mysql").map_err(|()| SHAPE)?;
        url.set_path("");
        let options = Opts::from_url(url.as_str()).map_err(|_| match url.query() {
            Some(_) => "has a parameter that is unknown or wrong; for TLS it is require_ssl=true",
            None => SHAPE,
        })?;
        let options = OptsBuilder::from_opts(options)
            .prefer_socket(false)
            .max_allowed_packet(Some(MAX_EVENT_BYTES));
        Ok(Self { options: options.into(), ca: ca.map(Path::to_owned), database })
    }

    /// Reads the authority's file anew, since it may have been rotated.
    pub(crate) fn options(&self) -> anyhow::Result<Opts> {
        let Some(ca) = &self.ca else { return Ok(self.options.clone()) };
        let roots = tls::certificates("changes.ca", ca)?;
        let trust = (self.options.ssl_opts().cloned().unwrap_or_default())
            .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
            .with_disable_built_in_roots(true);
        Ok(OptsBuilder::from_opts(self.options.clone()).ssl_opts(trust).into())
    }

    pub(super) fn address(&self) -> String {
        match self.options.socket() {
            Some(socket) => socket.to_owned(),
            None => format!("{}:{}", self.options.ip_or_hostname(), self.options.tcp_port()),
        }
    }
}
