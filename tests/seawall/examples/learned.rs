use tokio::process::Command;

use crate::support::*;

/// The script checks each page that it shows.
#[tokio::test]
async fn the_example_of_learning_runs_with_one_command() {
    let mut command = Command::new(repository("examples/learned/run"));
    command.env("SEAWALL_BIN", binary().as_std().get_program());
    run(&mut command).await.succeeds().says("Polder & Co");
}
