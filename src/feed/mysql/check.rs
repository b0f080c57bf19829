//! What keeps the feed from working, and the statements that put it right.

use futures_util::StreamExt;
use mysql_async::Error;

use super::{
    schema::Schema,
    server::{Head, Session, in_time, is_denied},
};
use crate::{
    config::changes::{Feed, Table},
    feed::{setup_issue::SetupIssue, source::Position},
};

/// Tries all that the feed does, and changes nothing.
pub(crate) async fn diagnose(feed: &Feed) -> Vec<SetupIssue> {
    in_time(examine(feed)).await.unwrap_or_else(|failure| {
        let problem = format!("can't use the database at {:?}: {failure}", feed.server);
        vec![SetupIssue::new(problem, None)]
    })
}

async fn examine(feed: &Feed) -> Result<Vec<SetupIssue>, Error> {
    let mut session = Session::open(&feed.server).await?;
    let mut issues = settings(&session);
    issues.extend(Schema::read(&mut session, &feed.tables).await?.issues);

    let [no_client, no_slave] = ["REPLICATION CLIENT", "REPLICATION SLAVE"].map(|privilege| {
        let problem = format!("{} lacks the privilege {privilege}", session.account);
        SetupIssue::new(problem, session.grant(privilege, "*.*"))
    });
    let head = match session.head().await {
        Err(error) if is_denied(&error) => {
            issues.push(no_client);
            None
        }
        head => head?,
    };
    issues.extend(head.iter().flat_map(|head| left_out(head, &feed.tables)));

    // If the binlog's end is unknown this request will fail, but may show a missing privilege.
    let has_head = head.is_some();
    let oldest = Position { offset: 4, ..Position::default() };
    let position = head.map_or(oldest, |head| head.position);
    match async { session.stream(&position).await?.next().await.transpose() }.await {
        Err(error) if is_denied(&error) => issues.push(no_slave),
        Err(error) if has_head => return Err(error),
        _ => {}
    }
    Ok(issues)
}

pub(crate) fn settings(session: &Session) -> Vec<SetupIssue> {
    let mut issues = Vec::new();
    let restart = |line: &str| format!("put `{line}` under [mysqld] in my.cnf, and restart");
    if session.variable("log_bin") != "ON" {
        issues.push(SetupIssue::new("log_bin is OFF, so there is no binlog", restart("log_bin")));
    }
    for (name, wanted, harm) in [
        ("binlog_format", "ROW", "changes are logged without their rows"),
        ("binlog_row_image", "FULL", "rows are logged without some columns"),
        ("log_bin_compress", "OFF", "larger changes can't be read"),
    ] {
        let value = session.variable(name);
        if !value.is_empty() && !value.starts_with(wanted) {
            let fix = match session.is_mariadb() {
                true => format!("SET GLOBAL {name} = '{wanted}'; -- and the same in my.cnf"),
                false => format!("SET PERSIST {name} = '{wanted}';"),
            };
            issues.push(SetupIssue::new(format!("{name} is {value}, so {harm}"), fix));
        }
    }
    let relays = ["log_replica_updates", "log_slave_updates"];
    if let Some(name) = relays.iter().find(|name| session.variable(name) == "OFF")
        && session.variable("read_only") != "OFF"
    {
        let problem = format!("{name} is OFF, so a replica doesn't log its primary's changes");
        issues.push(SetupIssue::new(problem, restart(name)));
    }
    issues
}

pub(crate) fn left_out(head: &Head, tables: &[Table]) -> Vec<SetupIssue> {
    tables
        .iter()
        .map(|table| &table.name)
        .filter(|name| !head.has(&name.database))
        .map(|name| {
            let fix = "change binlog_do_db or binlog_ignore_db in my.cnf, and restart";
            SetupIssue::new(format!("the binlog leaves out the database of {name}"), fix.to_owned())
        })
        .collect()
}
