//! `explain` and `top` put what was learned into words.

use super::blog::Blog;
use crate::support::{database::Kind, *};

#[tokio::test(flavor = "multi_thread")]
async fn explain_and_top_name_tables_conditions_and_refusals_and_no_value() {
    let blog = Blog::start(Kind::Postgres).await;
    blog.application.serve("GET /lucky", "SELECT random() FROM posts");
    blog.learn(&["/likes/a", "/count"]).await;
    let explain = async |sidecar: usize, url| blog.fleet[sidecar].cli(&["explain", url]).await;
    for sidecar in [0, 1] {
        let ran = explain(sidecar, "/likes/a").await;
        ran.says("public.likes where post = …: post").says("public.posts where slug = …: id, slug");
    }

    blog.change("INSERT INTO likes VALUES (2, 1)").await;
    for sidecar in [0, 1] {
        explain(sidecar, "/likes/a")
            .await
            .says("purged by a change to public.likes where post = …, ");
    }
    let sidecar = &blog.fleet[0];
    sidecar.get("/likes/a").await.cause(Cause::Purged);
    assert_eq!(sidecar.metric(r#"seawall_purged_misses_total{by="public.likes"}"#).await, 1.0);

    sidecar.get("/lucky").await.reason(Reason::Statement);
    explain(0, "/lucky").await.says("wasn't stored (statement): a statement may call random");
    explain(0, "/posts/b").await.never_says("random");
    let top = sidecar.cli(&["top"]).await;
    top.says("a change to public.likes, most often where post = …");
    top.says("/lucky: a statement may call random").says("public.posts: No `=` or `IN`");
}
