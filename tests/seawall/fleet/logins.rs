//! A wrong address, password, certificate or ACL is logged once, with its cause, and traffic goes on.

use super::*;
use crate::support::{
    Certificates,
    redis::{Cluster, Setup},
};

const SECRET: &str = "hunter2";

async fn complains_once(url: String, settings: &str, cause: &str) -> Fleet {
    let url = url.replace("://", &format!("://app:{SECRET}@"));
    let toml = format!("{settings}\n{SHOPS}limit = {{ rate = '99/s', by = 'route' }}");
    let fleet = Fleet::plan(&toml).redis_url(url).processes().unconnected().start(1).await;
    fleet[0].process().logged(cause).await;
    fleet[0].get("/shops/1").await.status(200).version(0);
    fleet.origin.set("/shops/1", "");
    fleet[0].get("/shops/1").await.status(200).version(1);
    fleet[0].admin.get("/readyz").await.status(200);
    // Time for more attempts, on every lane.
    tokio::time::sleep(millis(450)).await;

    let logs = fleet[0].process().logs();
    assert_eq!(logs.lines().filter(|line| line.contains("WARN")).count(), 1, "{logs}");
    assert!(!logs.contains(SECRET) && !fleet[0].metrics().await.0.contains(SECRET), "{logs}");
    fleet
}

fn user(rights: &str) -> Setup {
    Setup::redis().with(format!("user app on >{SECRET} {rights}"))
}

#[tokio::test]
async fn a_wrong_password_is_logged_once_and_works_when_redis_accepts_it() {
    let redis = Setup::redis().with("user app on >another ~* +@all").start().await;
    let fleet = complains_once(redis.url(), "", "password was not accepted").await;
    redis.run(&["ACL", "SETUSER", "app", &format!(">{SECRET}")]).await;
    fleet[0].connected().await;
    fleet[0].process().logged("Redis is back").await;
}

#[tokio::test]
async fn a_refused_command_is_logged_once_by_its_name() {
    let story = async |setup: Setup, cause| {
        let redis = setup.start().await;
        complains_once(redis.url(), "", cause).await;
    };
    let valkey = Setup::valkey().with(format!("user app on >{SECRET} ~* +@all -xadd"));
    tokio::join!(
        story(user("~elsewhere:* +@all"), "no permissions to access"),
        story(user("~* +@all -evalsha"), "'evalsha'"),
        story(user("~* +@all -xadd"), "XADD"),
        story(valkey, "'xadd'"),
        story(user("~* +@all").with("rename-command EVAL \"\""), "'EVAL'"),
        story(user("~* +@all").with("rename-command TIME \"\""), "TIME"),
    );
}

#[tokio::test]
async fn a_wrong_address_is_logged_once() {
    let (nobody, web_server) = (Port::reserve(), Origin::start().await);
    let primary = RedisServer::start().await;
    let replica = user("~* +@all -info").start().await;
    replica.replicate(&primary).await;
    tokio::join!(
        complains_once(format!("redis://{}", nobody.addr()), "", "Connection refused"),
        complains_once(format!("redis://{}", web_server.addr()), "", "is no Redis"),
        complains_once(replica.url(), "", "it is a replica"),
    );
}

#[tokio::test]
async fn a_cluster_with_layers_logs_a_wrong_password_once_too() {
    let cluster = Cluster::start(&Setup::redis()).await;
    let layers = "counters.views = { load = '/in/{id}', flush = '/in', flush_every = '50ms' }";
    complains_once(cluster.url(), layers, "password was not accepted").await;
}

#[tokio::test]
async fn an_untrusted_certificate_is_logged_once() {
    let (theirs, ours) = (Certificates::issue(), Certificates::issue());
    let redis = user("~* +@all").tls(&theirs).start().await;
    complains_once(redis.url(), &ours.toml(), "invalid peer certificate").await;
}

#[tokio::test]
async fn certificates_that_are_renewed_in_place_need_no_restart() {
    let (theirs, ours) = (Certificates::issue(), Certificates::issue());
    // Only the client's certificate is bad, and with no login Redis says so at the first call.
    std::fs::copy(theirs.path("ca"), ours.path("ca")).unwrap();
    let redis = Setup::redis().tls(&theirs).start().await;
    let plan = Fleet::plan(&format!("{}{SHOPS}", ours.toml())).redis_url(redis.url());
    let fleet = plan.processes().unconnected().start(1).await;
    fleet[0].process().logged("WARN").await;
    ours.replace_with(&theirs);
    fleet[0].connected().await;
}

#[tokio::test]
async fn a_missing_client_certificate_is_logged_once() {
    let certificates = Certificates::issue();
    let redis = user("~* +@all").tls(&certificates).start().await;
    let ca_only = format!("redis.ca = {:?}", certificates.path("ca"));
    complains_once(redis.url(), &ca_only, "redis.cert").await;
}

#[tokio::test]
async fn a_cluster_node_behind_a_plain_url_is_named_as_the_cause() {
    let story = async |rights| {
        let bus = Port::reserve();
        let settings = format!("cluster-enabled yes\ncluster-port {}", bus.addr().port());
        let redis = user(rights).with(settings).start().await;
        complains_once(redis.url(), "", "redis+cluster://").await;
    };
    tokio::join!(story("~* +@all"), story("~* +@all -info"));
}
