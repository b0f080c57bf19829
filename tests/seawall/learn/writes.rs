//! What writes and purges by hand do to learned entries.

use super::blog::{Blog, TITLE};
use crate::support::{database::Kind, *};

const PAGES: [&str; 4] = ["/blog", "/blog/posts/a", "/blog/posts/a/b", "/posts/b"];

#[tokio::test(flavor = "multi_thread")]
async fn a_write_purges_its_own_path_and_user_and_a_purge_by_hand_all_that_it_names() {
    let blog = Blog::start(Kind::Mysql).await;
    let (origin, sidecar) = (&blog.fleet.origin, &blog.fleet[0]);
    blog.application.serve("GET /blog", TITLE);
    blog.application.serve("GET /blog/*", TITLE);
    origin.reply("PUT *", Reply::ok(""));
    origin.reply("POST /new", Reply::status(201).header("location", "/posts/b"));
    blog.learn(&PAGES).await;

    let purged = async |call: Call| blog.purged(&PAGES, call.into_future()).await;
    assert_eq!(purged(sidecar.put("/blog/posts/a", "")).await, ["/blog/posts/a"]);
    assert_eq!(purged(sidecar.post("/new", "")).await, ["/posts/b"]);
    let by_hand = async |what| blog.purged(&PAGES, sidecar.purge(what)).await;
    assert_eq!(by_hand(json!({ "paths": ["/blog"] })).await, ["/blog"]);
    assert_eq!(by_hand(json!({ "prefixes": ["/blog/posts"] })).await, PAGES[1..3]);
    assert_eq!(by_hand(json!({ "all": true })).await, PAGES);

    let [ann, bob] = ["ann", "bob"].map(|name| sidecar.with("authorization", name));
    all([ann.get("/posts/b"), bob.get("/posts/b")]).await;
    ann.put("/session", "").await.status(200);
    ann.get("/posts/b").await.outcome(Miss);
    bob.get("/posts/b").await.outcome(L1Hit);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_and_a_get_that_writes_are_read_on_another_sidecar() {
    let blog = Blog::start(Kind::Postgres).await;
    let update = "UPDATE posts SET title = '{}' WHERE id = 1";
    blog.application.serve("/rename/*", update);
    blog.learn(&["/posts/a"]).await;
    for round in 0..200 {
        let method = ["POST", "GET"][round % 2];
        blog.fleet[round / 2 % 2].request(method, &format!("/rename/{round}")).await.status(200);
        for answer in all(blog.fleet.sidecars.iter().map(|it| it.get("/posts/a"))).await {
            answer.body(round.to_string());
        }
    }
}
