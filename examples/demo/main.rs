//! A small slow API behind the real Seawall: `cargo demo`.

mod api;
mod tour;

use anyhow::Result;

use tour::Demo;

#[tokio::main]
async fn main() -> Result<()> {
    tokio::select! {
        failure = show() => failure,
        interrupt = tokio::signal::ctrl_c() => Ok(interrupt?),
    }
}

async fn show() -> Result<()> {
    let demo = Demo::start().await?;
    println!(
        "A shop API that takes {} ms an answer, behind Seawall with this configuration:\n\n{}",
        api::DELAY.as_millis(),
        tour::ROUTES
    );
    demo.tour(|scene, finding| println!("{scene:<9} {finding}")).await?;

    let (public, admin) = (demo.seawall.public_addr(), demo.seawall.admin_addr());
    println!(
        "
Both are still running. Try these, and watch the Cache-Status header:

  curl -i http://{public}/shops/42
  curl -i http://{public}/shops/42 -X PUT -d 'Corner Bakery'
  curl -i http://{public}/shops/123456
  curl -i http://{public}/shops/abc
  curl -s http://{admin}/metrics | grep seawall_requests_total

Ctrl-C ends the demo."
    );
    std::future::pending().await
}
