//! A change purges the answers that it can have changed, by keys, columns and joins, and no others.

use super::blog::{Blog, PAGES};
use crate::support::{database::Kind, *};

async fn a_change_purges_what_depends_on_it(kind: Kind) {
    let blog = Blog::start(kind).await;
    blog.learn(&PAGES).await;
    for (sql, expected) in [
        ("UPDATE posts SET title = 'new' WHERE id = 2", &["/posts/b"][..]),
        ("UPDATE posts SET title = 'new' WHERE id = 1", &["/front", "/posts/a"]),
        ("UPDATE posts SET views = views + 1", &[]),
        ("INSERT INTO likes VALUES (2, 2)", &["/likes/b"]),
        ("UPDATE likes SET post = 1 WHERE id = 2", &["/likes/a", "/likes/b"]),
        // `/posts/c` was empty.
        ("INSERT INTO posts VALUES (3, 'c', 'third', 0)", &["/count", "/posts/c"]),
        // The look-up for `b` now leads to another id.
        ("UPDATE posts SET id = 9 WHERE id = 2", &["/likes/b"]),
        ("INSERT INTO likes VALUES (3, 2)", &[]),
        ("INSERT INTO likes VALUES (4, 9)", &["/likes/b"]),
    ] {
        assert_eq!(blog.purged(&PAGES, blog.change(sql)).await, expected, "{sql}");
    }
    blog.fleet[1].get("/likes/b").await.body("1");

    // No row changes, and the view means something else.
    let view = "CREATE OR REPLACE VIEW front AS SELECT title FROM posts WHERE id = 3";
    blog.application.sql(view).await;
    blog.sync().await;
    blog.fleet[1].get("/front").await.body("third");
    blog.learn(&PAGES).await;
    let update = blog.change("UPDATE posts SET title = 'last' WHERE id = 3");
    assert_eq!(blog.purged(&PAGES, update).await, ["/front", "/posts/c"]);

    blog.change("TRUNCATE likes").await;
    blog.fleet[1].get("/likes/a").await.body("0");
}

#[tokio::test(flavor = "multi_thread")]
async fn on_mysql_a_change_purges_what_depends_on_it() {
    a_change_purges_what_depends_on_it(Kind::Mysql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres_a_change_purges_what_depends_on_it() {
    a_change_purges_what_depends_on_it(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_that_only_moves_a_row_purges_readers_of_whole_rows() {
    let blog = Blog::start(Kind::Postgres).await;
    blog.application.sql("INSERT INTO likes VALUES (2, 1)").await;
    blog.application.serve("/first", "SELECT * FROM likes WHERE post = 1 LIMIT 1");
    let pages = ["/first", "/likes/a"];
    blog.learn(&pages).await;
    let update = blog.change("UPDATE likes SET post = post WHERE id = 1");
    assert_eq!(blog.purged(&pages, update).await, ["/first"]);
    blog.fleet[1].get("/first").await.body("2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_to_a_type_purges_the_tables_that_hold_it() {
    let blog = Blog::start(Kind::Postgres).await;
    blog.change(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE note AS (moods mood[]);
        ALTER TABLE posts ADD note note DEFAULT ROW('{sad}')",
    )
    .await;
    blog.application.serve("/note", "SELECT note::text FROM posts WHERE id = 1");
    for (change, expected) in [
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'", "({glad})"),
        ("ALTER TYPE note ADD ATTRIBUTE more text", "({glad},)"),
    ] {
        eventually("it is cached", async || blog.fleet[1].get("/note").await.served() == L1Hit)
            .await;
        blog.change(change).await;
        blog.fleet[1].get("/note").await.body(expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_mysql_a_view_that_changes_after_its_statement_was_streamed_is_noticed() {
    let blog = Blog::with(Kind::Mysql, "", Plan::processes).await;
    let front = async || blog.fleet[1].get("/front").await;
    eventually("it is cached", async || front().await.served() == L1Hit).await;
    // Its first hits are verified, which would find the change too.
    for _ in 0..4 {
        tokio::time::sleep(millis(100)).await;
        front().await.body("first");
    }
    blog.database.hold_next_commit().await;
    blog.application.sql("ALTER VIEW front AS SELECT title FROM posts WHERE id = 2").await;
    eventually("the view is read again", async || front().await.text() == "second").await;

    eventually("it is cached again", async || front().await.served() == L1Hit).await;
    blog.change("UPDATE posts SET title = 'new' WHERE id = 2").await;
    front().await.body("new");
}
