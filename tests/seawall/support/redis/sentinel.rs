//! A primary and its replica, watched by a Sentinel.

use std::collections::HashMap;

use super::{HARNESS, RedisServer, Setup, hosts};
use crate::support::eventually;

const NAME: &str = "main";

pub struct Sentinels {
    pub sentinel: RedisServer,
    pub nodes: [RedisServer; 2],
}

impl Sentinels {
    /// `settings` are lines for the Sentinel alone.
    pub async fn start(setup: &Setup, settings: &str) -> Self {
        let nodes: [_; 2] = tokio::join!(setup.start(), setup.start()).into();
        nodes[1].replicate(&nodes[0]).await;
        // The nodes' users have rights to commands that a Sentinel lacks.
        let shared = setup.settings.lines().filter(|line| !line.starts_with("user "));
        let shared = shared.map(|line| format!("{line}\n")).collect();
        let watching = Setup { sentinel: true, settings: shared, ..setup.clone() }.with(format!(
            "{HARNESS}
             sentinel monitor {NAME} 127.0.0.1 {} 1
             sentinel auth-user {NAME} harness
             sentinel auth-pass {NAME} any
             sentinel failover-timeout {NAME} 1000
             {settings}",
            nodes[0].addr().port()
        ));
        Self { sentinel: watching.start().await, nodes }
    }

    pub fn url(&self) -> String {
        let scheme = self.sentinel.setup.scheme();
        format!("{scheme}+sentinel://{}/{NAME}", hosts(std::slice::from_ref(&self.sentinel)))
    }

    /// The place in `nodes` of the one that the Sentinel names.
    pub async fn primary(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinel.query(&["SENTINEL", "get-master-addr-by-name", NAME]).await;
        self.nodes.iter().position(|node| node.addr().port() == port).unwrap()
    }

    /// Has the Sentinel promote the replica. The old primary may be running or dead.
    pub async fn fail_over(&self) {
        let old = self.primary().await;
        eventually("the Sentinel starts a failover", async || {
            self.sentinel.attempt::<()>(&["SENTINEL", "failover", NAME]).await.is_ok()
        })
        .await;
        eventually("the Sentinel names a new primary", async || self.primary().await != old).await;
    }

    /// Waits until a failover could go ahead with the primary dead.
    pub async fn knows_the_replica(&self) {
        eventually("the Sentinel knows the replica", async || {
            let replicas: Vec<HashMap<String, String>> =
                self.sentinel.query(&["SENTINEL", "replicas", NAME]).await;
            replicas.iter().any(|replica| replica["master-link-status"] == "ok")
        })
        .await;
    }
}
