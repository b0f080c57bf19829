use tokio::process::Command;

use crate::support::*;

/// The tour checks each answer that it shows.
#[tokio::test]
async fn the_blog_example_runs_with_one_command() {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/blog/run"));
    command.env("SEAWALL_BIN", binary().as_std().get_program());
    run(&mut command).await.succeeds().says(r#"[{"views": 101, "likes": 2}]"#);
}
