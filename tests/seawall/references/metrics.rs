use regex::Regex;
use seawall::{App, Clock, Config};
use strum::{EnumMessage, IntoEnumIterator};

use super::{page_ends_with, table};
use crate::support::*;

/// Each alert's name, its summary, and the comment above it.
fn alerts() -> Vec<[String; 3]> {
    let rules = read("deploy/prometheus/rules.yml");
    let alert = Regex::new(r#"# Look at: (.*)\n *- alert: (\w+)(?s:.*?)summary: "(.*)""#).unwrap();
    let label = Regex::new(r"\{\{ \$labels\.(\w+) \}\}").unwrap();
    let row = |(_, [look_at, name, summary]): (_, [&str; 3])| {
        [format!("`{name}`"), label.replace_all(summary, "*$1*").into(), look_at.into()]
    };
    let rows: Vec<_> = alert.captures_iter(&rules).map(|it| row(it.extract())).collect();
    assert_eq!(rows.len(), rules.matches("- alert:").count(), "an alert lacks its comment");
    rows
}

#[tokio::test]
async fn the_page_lists_every_metric_outcome_reason_and_alert() {
    let toml = format!(
        "server.listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\norigin.url = '{}'",
        Origin::start().await.url()
    );
    let app = App::start(Config::from_toml(&toml).unwrap(), Clock::default()).await.unwrap();
    let mut definitions = app.state().catalogue.definitions();
    definitions.sort_by_key(|metric| metric.name);

    let code = |name: &str| format!("`{name}`");
    let metrics = definitions.iter().map(|metric| {
        [code(metric.name), metric.kind.into(), metric.labels.join(", "), metric.help.into()]
    });
    let outcomes = Outcome::iter()
        .map(|outcome| [code(outcome.name()), outcome.get_documentation().unwrap().into()]);
    let reasons = Reason::iter().map(|reason| [code(reason.name()), reason.advice().into()]);
    let causes = Cause::iter().map(|cause| [code(cause.name()), cause.advice().into()]);
    let generated = format!(
        "\n## Outcomes\n{}\n## Causes\n{}\n## Reasons\n{}\n## Series\n{}\n## Alerts\n{}",
        table(["Outcome", "Meaning"], outcomes),
        table(["Cause", "Meaning"], causes),
        table(["Reason", "Meaning"], reasons),
        table(["Name", "Type", "Labels", "Meaning"], metrics),
        table(["Alert", "Meaning", "Look at"], alerts()),
    );
    page_ends_with("docs/metrics.md", &generated);
}
