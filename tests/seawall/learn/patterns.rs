//! An entry relies on a pattern only while the follower purges by it.

use super::blog::{Blog, TITLE};
use crate::{
    feed::sync::up_to_date,
    support::{
        application::{report, reported},
        database::Kind,
        *,
    },
};

const POSTS: [&str; 2] = ["/posts/a", "/posts/b"];
const FOLLOWING: &str = r#"seawall_changes_state{state="following"}"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_from_before_a_pattern_was_adopted_does_not_rely_on_it() {
    let blog = Blog::start(Kind::Mysql).await;
    blog.learn(&["/count"]).await;
    let gate = blog.fleet.origin.hold("/posts/a");
    let slow = blog.fleet[0].spawn_get("/posts/a");
    let seen = gate.reached().await;

    blog.change("UPDATE posts SET title = 'new' WHERE id = 1").await;
    blog.fleet[0].get("/posts/b").await.body("second");
    blog.change("UPDATE marks SET n = n + 1").await;

    gate.reply(reported(&seen, Reply::ok("first"), &report(&[&TITLE.replace("{}", "a")])));
    slow.await;
    blog.fleet[0].get("/posts/a").await.body("new");
}

#[tokio::test(flavor = "multi_thread")]
async fn patterns_outlive_their_follower_and_are_asked_for_again_when_redis_loses_them() {
    let mut blog = Blog::with(Kind::Mysql, "", Plan::processes).await;
    blog.learn(&POSTS).await;
    let rename = |title| format!("UPDATE posts SET title = '{title}' WHERE id = 1");

    for key in blog.fleet.redis().keys("*changes*").await {
        blog.fleet.redis().run(&["DEL", &key]).await;
    }
    blog.change(&rename("two")).await;
    blog.fleet[1].get("/posts/a").await.body("two");
    // This entry was stored while the new follower had no patterns.
    blog.change(&rename("three")).await;
    blog.fleet[1].get("/posts/a").await.body("three");
    blog.learn(&POSTS).await;
    assert_eq!(blog.purged(&POSTS, blog.change(&rename("four"))).await, ["/posts/a"]);

    // Last, since some seconds after a kill the fleet makes every entry unconfirmed.
    let before = blog.serials(&POSTS).await;
    for _ in 0..2 {
        let is_first = blog.fleet[0].metric(FOLLOWING).await == 1.0;
        blog.fleet.restart(usize::from(!is_first)).await;
        up_to_date(&blog.fleet).await;
    }
    assert_eq!(blog.serials(&POSTS).await, before);
    assert_eq!(blog.purged(&POSTS, blog.change(&rename("one"))).await, ["/posts/a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_with_too_many_patterns_or_rows_still_purges() {
    let blog = Blog::start(Kind::Postgres).await;
    let columns: Vec<_> = (0..7).map(|n| format!("c{n}")).collect();
    let definitions = String::from_iter(columns.iter().map(|it| format!(", {it} INT DEFAULT 0")));
    blog.change(&format!(
        "CREATE TABLE wide (id INT PRIMARY KEY {definitions}); ALTER TABLE wide REPLICA IDENTITY FULL;
        ALTER PUBLICATION seawall ADD TABLE wide; GRANT SELECT ON wide TO seawall;
        INSERT INTO wide SELECT generate_series(1, 20000)"
    ))
    .await;
    // Each page reads `c0` and its own choice of the other columns.
    let pages: Vec<_> =
        (0..64).flat_map(|n| [format!("/by-id/{n}"), format!("/all/{n}")]).collect();
    for n in 0..64 {
        let read = (0..7).filter(|bit| (2 * n + 1) >> bit & 1 == 1).map(|bit| &*columns[bit]);
        let sum = Vec::from_iter(read).join(" + ");
        let by_id = format!("SELECT {sum} FROM wide WHERE id = 20000");
        blog.application.serve(&format!("/by-id/{n}"), &by_id);
        blog.application.serve(&format!("/all/{n}"), &format!("SELECT max({sum}) FROM wide"));
    }
    let pages: Vec<_> = pages.iter().map(String::as_str).collect();
    blog.learn(&pages).await;
    for update in ["UPDATE wide SET c0 = 1 WHERE id = 20000", "UPDATE wide SET c0 = 2"] {
        assert_eq!(blog.purged(&pages, blog.change(update)).await, pages, "{update}");
    }
}
