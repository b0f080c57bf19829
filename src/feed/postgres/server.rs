//! What the server says of itself, and whether it can be followed.

use super::{
    connection::Connection,
    error::{Error, in_time},
};
use crate::feed::SetupIssue;

/// The first release whose `pgoutput` sends logical messages.
const OLDEST_VERSION: i32 = 140_000;

/// A slot doesn't outlive its server process, so the process's start tells servers apart. That
/// includes a restored copy, which has the original's system identifier and may have its timeline.
/// A timeline changes only with a restart or a promotion.
pub(super) const IDENTITY: &str = "concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), \
                                   pg_is_in_recovery(), current_database())";

pub(super) struct Server {
    pub identity: String,
    pub version: i32,
    is_standby: bool,
    wal_level: String,
    synchronous_standbys: String,
}

impl Server {
    pub(super) async fn read(connection: &Connection) -> Result<Self, Error> {
        let query = format!(
            "SELECT {IDENTITY}, current_setting('server_version_num')::int, pg_is_in_recovery(), \
             current_setting('wal_level'), current_setting('synchronous_standby_names')"
        );
        in_time(async {
            let row = connection.query_typed_one(&query, &[]).await?;
            Ok::<_, Error>(Self {
                identity: row.try_get(0)?,
                version: row.try_get(1)?,
                is_standby: row.try_get(2)?,
                wal_level: row.try_get(3)?,
                synchronous_standbys: row.try_get(4)?,
            })
        })
        .await
    }

    pub(super) fn is_too_old(&self) -> bool {
        self.version < OLDEST_VERSION
    }

    /// Each of these keeps the feed from starting.
    pub(super) fn obstacles(&self) -> Vec<SetupIssue> {
        let mut issues = Vec::new();
        if self.is_too_old() {
            let problem = format!("PostgreSQL {} is too old: it takes 14", self.version / 10_000);
            issues.push(SetupIssue::new(problem, None));
        }
        if self.is_standby {
            issues.push(SetupIssue::new(
                "the server is a standby, and the feed needs the primary",
                None,
            ));
        }
        if self.wal_level != "logical" {
            let problem = format!(
                "wal_level is {}, so changes are logged without their rows",
                self.wal_level
            );
            let fix = "ALTER SYSTEM SET wal_level = logical; -- and restart. On RDS, set \
                       rds.logical_replication; on Cloud SQL, cloudsql.logical_decoding";
            issues.push(SetupIssue::new(problem, fix.to_owned()));
        }
        issues.extend(synchronous_standbys(&self.synchronous_standbys));
        issues
    }
}

/// The server treats any reader of its WAL whose name matches as a standby. Commits would wait for
/// Seawall, and count as replicated once it had read them.
pub(super) fn synchronous_standbys(setting: &str) -> Option<SetupIssue> {
    let mut names = setting.split([',', '(', ')']).map(|name| name.trim().trim_matches('"'));
    names.any(|name| name == "*" || name.eq_ignore_ascii_case("seawall")).then(|| {
        let problem = format!(
            "synchronous_standby_names is '{setting}', so Seawall would count as a synchronous standby"
        );
        SetupIssue::new(problem, "list the real standbys there by name".to_owned())
    })
}
