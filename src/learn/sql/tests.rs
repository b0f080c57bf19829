use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::{
    config::TableName,
    feed::{
        catalog::{
            Column, Definitions,
            Dialect::{self, MySql, Postgres},
            Function, Index, Kind, Relation, Unfollowed,
        },
        key_type::{Folded, KeyType},
        lookup::Dependency,
    },
};

const BOTH: &[Dialect] = &[Postgres, MySql];
const UUID: &str = "6f9619ff-8b86-d011-b42d-00c04fc964ff";
/// What each look-up finds.
const FOUND: &str = "41";

/// A column is `name:type`, then `!` if it has a unique index, or `+` for another index.
fn relation(dialect: Dialect, name: &str, columns: &str) -> Relation {
    let (schema, table) = name.split_once('.').unwrap_or(("app", name));
    let mut relation =
        Relation::new(TableName { database: schema.into(), table: table.into() }, Kind::Table);
    for (position, column) in columns.split(' ').enumerate() {
        let (name, kind) =
            column.trim_end_matches(['!', '+']).split_once(':').unwrap_or((column, ""));
        let (key, comparison) = match (kind, dialect) {
            ("int", _) | ("bool", MySql) => (Some(KeyType::Integer), "int8"),
            ("bool", Postgres) => (Some(KeyType::Boolean), "bool"),
            ("uuid", _) => (Some(KeyType::Uuid), "uuid"),
            ("text", Postgres) => (Some(KeyType::Exact), "text"),
            ("text", MySql) => (Some(KeyType::Caseless), "utf8mb4_general_ci"),
            ("citext", _) => (Some(KeyType::Caseless), "citext"),
            ("enum", Postgres) => (Some(KeyType::Exact), "mood"),
            ("enum", MySql) => (Some(KeyType::Label), "utf8mb4_general_ci"),
            _ => (None, ""),
        };
        let (name, comparison) = (name.into(), ("app".into(), comparison.into()));
        let (is_generated, is_invisible) = (kind == "generated", kind == "invisible");
        relation.columns.push(Column { name, key, comparison, is_generated, is_invisible });
        if column.ends_with(['!', '+']) {
            relation
                .indexes
                .push(Index { columns: vec![position], is_unique: column.ends_with('!') });
        }
    }
    relation
}

fn analyzer_with(dialect: Dialect, change: impl Fn(&mut Definitions)) -> Analyzer {
    let table = |name, columns| relation(dialect, name, columns);
    let view = |name, columns, query: &str| Relation {
        kind: Kind::View(query.into()),
        ..table(name, columns)
    };
    let name = |table: &str| TableName { database: "app".into(), table: table.into() };
    let relations = vec![
        table("users", "id:int! name:text! active:bool token:uuid email:citext mood:enum score"),
        table("posts", "id:int! slug:text! author:int+ state:text title words:generated"),
        table("likes", "id:int! post:int+ who:int+"),
        table("tags", "id:int! label:text! hidden:invisible"),
        table("links", "post:int+ live:bool+"),
        table("post_tags", "post:int+ tag:int+"),
        Relation { unfollowed: Some(Unfollowed::Unpublished), ..table("secrets", "id:int") },
        table("events", "id:int! day:int"),
        Relation { kind: Kind::Partition(name("events")), ..table("events_1", "day:int id:int") },
        Relation { children: vec![name("cats")], ..table("pets", "id:int! owner:int") },
        table("cats", "lives owner:int id:int"),
        table("one.orders", "id:int! buyer:int"),
        table("two.orders", "id:int! buyer:int"),
        table("one.notes", "id:int text"),
        table("two.notes", "text id:text"),
        view("drafts", "number by", "SELECT p.id, p.author FROM app.posts p WHERE p.state = 'a';"),
        view("newest", "id", "SELECT id FROM posts ORDER BY id LIMIT 3"),
        view("leak", "id", "SELECT id FROM secrets"),
        view("spiral", "id", "SELECT id FROM spiral"),
    ];
    let functions = [
        ("rank_of", Function::Opaque),
        ("initcap", Function::Opaque),
        ("similarity", Function::Scalar),
    ];
    let functions = functions.map(|(name, function)| (name.into(), function)).into();
    let mut definitions =
        Definitions { database: "app".into(), functions, ..Definitions::default() };
    change(&mut definitions);
    Analyzer::new(Catalog::new(dialect, relations, definitions).into())
}

fn analyzer(dialect: Dialect) -> Analyzer {
    analyzer_with(dialect, |_| {})
}

/// Parameters follow the statement as ` <- [JSON]`.
fn bind(analyzer: &Analyzer, case: &str) -> Result<Reads, Refusal> {
    let (sql, params) = case.split_once(" <- ").unwrap_or((case, "[]"));
    analyzer.bind(sql, &serde_json::from_str::<Vec<Value>>(params).unwrap())
}

/// As `posts(author=1|2, state=a)`, with the values that the tests use in place of their hashes.
fn keys_of(dependency: &Dependency, table: &Relation) -> String {
    let numbers = (-1..50).map(|number| number.to_string());
    let words = ["null", "a", "b", "it's", UUID].map(String::from);
    let spellings: Vec<_> = numbers.chain(words).collect();
    let keys = dependency.pattern.key_columns().enumerate().map(|(at, column)| {
        let Column { name, key, .. } = &table.columns[column];
        let mut values = dependency
            .keys
            .iter()
            .map(|keys| {
                let is_it = |it: &&String| key.unwrap().of_cell(it) == Folded::Value(keys[at]);
                spellings.iter().find(is_it).map_or("?", String::as_str)
            })
            .collect::<Vec<_>>();
        values.sort_unstable();
        values.dedup();
        format!("{name}={}", values.join("|"))
    });
    format!("{}({})", table.name.table, Vec::from_iter(keys).join(", ")).replace("()", "")
}

fn columns_of(dependency: &Dependency, table: &Relation) -> String {
    let read = table.columns.iter().enumerate().filter(|(at, _)| dependency.pattern.reads(*at));
    let names: Vec<_> = read.map(|(_, column)| column.name.as_str()).collect();
    let names = if names.len() == table.columns.len() { "*".into() } else { names.join(" ") };
    format!("{}({names})", table.name.table)
}

/// Each line is `statement => outcome`. The outcome is a refusal's label, or the dependencies and
/// then the look-ups.
fn check_with(dialects: &[Dialect], describe: fn(&Dependency, &Relation) -> String, cases: &str) {
    let mut faults = Vec::new();
    for analyzer in dialects.iter().copied().map(analyzer) {
        for line in cases.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (case, expected) = line.rsplit_once(" =>").unwrap();
            let outcome = bind(&analyzer, case).map_or_else(
                |refusal| format!("!{}", refusal.label()),
                |mut reads| {
                    let mut lookups = Vec::new();
                    while let Some(lookup) = reads.next_lookup() {
                        lookups.push(format!("[{lookup:?}]").replace("app.", ""));
                        reads.resolve(Some(&[FOUND.into()]));
                    }
                    let table =
                        |it: &Dependency| analyzer.catalog.relation(it.pattern.table).unwrap();
                    let mut parts: Vec<_> =
                        reads.finish().list.iter().map(|it| describe(it, table(it))).collect();
                    parts.sort();
                    [parts, lookups].concat().join(" ")
                },
            );
            if outcome != expected.trim() {
                faults
                    .push(format!("{:?}: {line}\n    but got {outcome}", analyzer.catalog.dialect));
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn check(dialects: &[Dialect], cases: &str) {
    check_with(dialects, keys_of, cases);
}

#[test]
fn only_equalities_in_the_top_level_and_are_keys() {
    check(BOTH, "
        select * from posts => posts
        select * from posts where id = 7 => posts(id=7)
        select * from posts where (7 = id) and ((state in ('a', 'b')) and title = 'x') => posts(id=7, state=a|b)
        select * from posts where id=-1 order by 2 limit 3 offset 4 => posts(id=-1)
        select * from posts where id in (1, 2) and id = 2 => posts(id=2)
        select * from posts where id = 7 or id = 8 => posts
        select * from posts where state = 'a' and id = 7 or author = 1 => posts
        select * from posts where state = 'a' and (id = 7 or author = 1) => posts(state=a)
        select * from posts where not id = 7 and id not in (8) and id <> 9 and id > 1 => posts
        select * from posts where id = 7 is false => posts
        select * from posts where id = 7 + 1 and author in (1, id) => posts
        select * from posts where id between 1 and 2 and author = 3 => posts(author=3)
        select * from posts where words = 7 => posts
        select * from posts where id = null => posts(id=null)
        select author from posts group by author having author = 7 => posts
        select 1 from posts where id = 1 union select 1 from posts where id = 2 order by 1 => posts(id=1) posts(id=2)
        select 1 from users where mood = 'b' and email = 'a' and token = null and name = 'a' and id = 1 => users(id=1, name=a, token=null, email=a)
        select 1 from posts where id = 1; select 1 from likes where id = ? <- [2] => likes(id=2) posts(id=1)
    ");
}

#[test]
fn a_boolean_column_alone_is_a_key_where_it_has_only_two_values() {
    check(&[Postgres], "
        select 1 from users where active and id = 1 => users(id=1, active=1)
        select 1 from users u where not u.active => users(active=0)
        select 1 from users where not (not active) => users(active=1)
        select 1 from users where active is true => users(active=1)
        select 1 from users where (not active) is false => users(active=1)
        select 1 from users where active is not true and not active is true and not (active is false) => users
        select 1 from users where active is null and not active = true and (active or id = 1) => users
        select 1 from users where id between 1 and 2 and not (active and id = 1) => users
        select 1 from users u left join links l on u.active and l.live => links(live=1) users
        select 1 from (select active from users limit 1) d where active => users
    ");
    check(&[MySql], "select 1 from users where active and not id and id is true => users");
}

#[test]
fn a_value_narrows_only_if_it_is_compared_as_it_is_folded() {
    check(
        BOTH,
        &format!(
            r#"
        select 1 from users where id in ('007', 1.0, $1, $2, $3) <- [2, "3", 4.0] => users(id=1|2|3|4|7)
        select 1 from users where id = ? and name = ? <- [7, "it's"] => users(id=7, name=it's)
        select 1 from users where name = 'it''s' => users(name=it's)
        select 1 from users where id in (1, '7abc') => users
        select 1 from users where id = 1.5 and id = 1e1 and id = 0x07 and id = ' 7' => users
        select 1 from users where id = $1 and name = $2 and mood = $3 <- [{{}}, [1]] => users
        select 1 from users where name = 7 and name = x'61' and name = 'a\b' => users
        select 1 from users where name = 'a' collate other and lower(name) = 'a' => users
        select 1 from users where token = '{}' => users(token={UUID})
        select 1 from users where email = 'Á ' => users(email=a)
        select 1 from users where email = 'Ⅷ' => users
        select 1 from users where id in $1 <- [[1, 2]] => users(id=1|2)
        select 1 from users where id = ? and name = ? <- [7] => !unparsable
    "#,
            UUID.replace('-', "").to_uppercase()
        ),
    );
    check(
        &[Postgres],
        r#"
        select 1 from users where id = any($1) and active = $2 <- [[1, "2"], true] => users(id=1|2, active=1)
        select 1 from users where id = any($1::int[]) <- [[]] => users(id=null)
        select 1 from users where id = any(array[1, 2]) and active = 'f' => users(id=1|2, active=0)
        select 1 from users where id = any('{1,2}') and id = all($1) <- [[1]] => users
        select 1 from users where name in ($1) <- [["a"]] => users
        select 1 from users where id in ($1::INTEGER, $2::INTEGER) and name = $3::VARCHAR <- [1, 2, "a"] => users(id=1|2, name=a)
        select 1 from users where (name)::text = any ((array['a'::character varying])::text[]) => users(name=a)
        select 1 from users where mood = $1::mood and name = $2 <- ["a", 7] => users(name=7, mood=a)
        select 1 from users where name = 'ab'::varchar(1) and name = 'ab'::char and id = 7::float8 => users
        select 1 from users where name::citext = 'a' and id::text = '7' => users
        select 1 from users where name = $q$a$q$ and mood = E'b' => users(name=a, mood=b)
    "#,
    );
    check(
        &[MySql],
        r#"
        select 1 from users where active = true and mood = 'A' => users(active=1, mood=a)
        select 1 from users where id in (?) <- [[1, 2]] => users(id=1|2)
        select 1 from users where name = ? and name = ? and name = ? <- [0, true, "9007199254740993"] => users
        select 1 from users where mood = 1 and mood = '1' => users
        select 1 from users where name = 'a' 'b' and name = _latin1 'a' and name = cast('a' as char) => users
        select 1 from users where name = binary 'a' and name = "a" => users
        select 1 from users where id = ? => users
    "#,
    );
}

#[test]
fn the_text_is_read_as_the_server_reads_it() {
    check(
        &[Postgres],
        r#"
        select 1 from posts where id = 1 /* /* */ or true */ -- or true => posts(id=1)
        select 1 from posts where title = '\' and id = 1 => posts(id=1)
        select 1 from posts where title = E'\' and id = 1 --' => posts
        select 1 from posts where title ? 'a' and id = $1 <- [1] => posts(id=1)
        select 1 from posts where id = 1 and title is distinct from 'a' or true => posts
        SELECT "posts"."id" FROM POSTS WHERE ID = 1 => posts(id=1)
        select 1 from "Posts" => !unknown_table
        select 'a => !unparsable
    "#,
    );
    check(
        &[MySql],
        r#"
        select 1 from posts where id = 1 # or true => posts(id=1)
        select 1 from posts where id = 1 --1 or true => posts
        select 1 from posts where id = 1 /* /* */ or true => posts
        select 1 from posts where id = 1 and author = 2 || true => posts
        select 1 from posts where id = 1 and author = 2 xor true => posts
        select 1 from posts where id = 1 && author = 2 => posts(id=1, author=2)
        select 1 from posts where id = 1 and binary title = 'a' or true => posts
        select 1 from posts where title like binary 'a' and !author and author mod 2 and id = 1 => posts(id=1)
        select "title" "a" from posts => !unparsable
        select 1 from posts where id = 1 and author div 2 or true => posts
        select 1 from posts where title = 'it\'s' and id = 1 => posts(id=1)
        select 1 from posts where id = 1 and title = '\' or true or title = \'' => !unparsable
        select 1 from posts where id = 1 /*!50000 or true */ => !unparsable
        select /*+ SET_VAR(sql_mode = 'ANSI') */ 1 from posts => !unparsable
        select `POSTS`.ID as 'a b' from app.`POSTS` where Id = 1 order by `a b` => posts(id=1)
        select 1 from posts p where exists (select 1 from likes P where p.id = 1) => !unparsable
        select 1 from posts where match (title) against ('a') and id = 1 => posts
    "#,
    );
}

#[test]
fn constants_cross_joins_toward_the_side_that_may_lose_rows() {
    check(BOTH, "
        select 1 from posts p join likes l on l.post = p.id where p.id = 7 => likes(post=7) posts(id=7)
        select 1 from posts p, likes l, post_tags t where l.post = p.id and t.post = l.post and t.post = 7 => likes(post=7) post_tags(post=7) posts(id=7)
        select 1 from posts p left join likes l on l.post = p.id where p.id = 7 => likes(post=7) posts(id=7)
        select 1 from posts p left join likes l on l.post = p.id and l.post = 7 and p.state = 'a' => likes(post=7) posts
        select 1 from likes l right join posts p on l.post = p.id and l.post = 7 and p.state = 'a' => likes(post=7) posts
        select 1 from posts p full join likes l on l.post = 7 and p.id = 7 => likes posts
        select 1 from posts p left join likes l on l.post = p.id where l.post = 7 => likes(post=7) posts
        select 1 from users u left join (posts p join likes l on l.post = p.id and u.id = 1) on p.id = 7 => likes(post=7) posts(id=7) users
        select 1 from likes join post_tags using (post) where post = 7 => likes(post=7) post_tags(post=7)
        select 1 from likes natural right join post_tags where post = 7 => likes(post=7) post_tags(post=7)
        select 1 from likes full join post_tags using (post) where post = 7 => likes post_tags
        select 1 from likes natural right join (select tag + 1, post from post_tags) d where who = 7 => likes post_tags
        select 1 from users u join posts p on p.slug = u.email where u.email = 'a' => posts users(email=a)
        select 1 from users u join posts p on p.slug = u.id where u.id = 1 => posts users(id=1)
    ");
}

#[test]
fn looked_up_values_flow_one_way() {
    check(BOTH, "
        select 1 from posts p join likes l on l.post = p.id where p.slug = 'a' => likes(post=41) posts(slug=a) [posts.id by slug]
        select 1 from posts p join likes l on l.post = p.id where p.slug = 'a' and l.who = 1 => likes(who=1) posts(slug=a)
        select 1 from posts p join likes l on l.post = p.id where p.state = 'a' => likes posts(state=a)
        select 1 from posts p left join likes l on l.post = p.id and l.who = 1 => likes(who=1) posts
        select 1 from tags t join post_tags pt on (t.id = pt.tag) where pt.post = 7 => post_tags(post=7) tags(id=41) [post_tags.tag by post]
        select 1 from posts p join post_tags pt on p.id = pt.post join tags t on pt.tag = t.id where t.label = 'a' => post_tags(tag=41) posts(id=41) tags(label=a) [tags.id by label] [post_tags.post by tag]
        select 1 from posts p join likes l on l.post = p.id join post_tags t on t.post = l.post where slug = 'a' => likes(post=41) post_tags(post=41) posts(slug=a) [posts.id by slug]
        select 1 from posts p join likes l on l.post = p.id where p.author = null => likes posts(author=null)
        select 1 from posts p join likes l on l.post = p.id where p.author in $1 <- [[]] => likes(post=null) posts(author=null)
    ");
    check(&[MySql], "
        select 1 from posts p join likes l on l.post = p.id where author = '9007199254740993' => likes posts(author=?)
    ");
}

#[test]
fn a_look_up_adds_to_broad_keys_unless_they_have_been_its_source() {
    check(BOTH, "
        select 1 from posts p join likes l on l.post = p.id where l.who = 1 and p.state = 'a' => likes(who=1) posts(id=41, state=a) [likes.post by who]
        select 1 from users u join posts p on p.author = u.id join likes l on l.post = p.id where l.who in (1, 2) and p.author in (3, 4) => likes(who=1|2) posts(id=41, author=3|4) users(id=3|4) [likes.post by who]
        select 1 from tags t join posts p on p.slug = t.label join likes l on l.post = p.id where l.who in (1, 2) and p.author = 3 => likes(who=1|2) posts(id=41, author=3) tags(label=41) [likes.post by who] [posts.slug by id, author]
        select 1 from posts p join likes l on l.id = p.id where p.author = 1 and l.who = 2 => likes(id=41, who=2) posts(author=1) [posts.id by author]
        select 1 from posts p join tags t on t.label = p.state where t.id = 1 and p.state = 'a' => posts(state=a) tags(id=1, label=a)
        select 1 from likes l left join posts p on l.post = p.id and p.state = 'a' where l.who = 1 => likes(who=1) posts(id=41, state=a) [likes.post by who]
        select 1 from posts p left join likes l on l.post = p.id and l.who = 1 where p.state = 'a' => likes(who=1) posts(state=a)
    ");
    check(&[Postgres], "
        select 1 from links k join likes l on l.post = k.post where k.live and l.who in (1, 2) => likes(who=1|2) links(post=41, live=1) [likes.post by who]
        select 1 from links k join posts p on p.id = k.post where k.live => links(live=1) posts(id=41) [links.post by live]
        select 1 from links k join posts p on p.id = k.post where k.live and p.author = 1 => links(post=41, live=1) posts(author=1) [posts.id by author]
        select 1 from links a join links b using (post) where a.live and not b.live => links(live=1) links(post=41, live=0) [links.post by live]
    ");
}

#[test]
fn a_failed_look_up_leaves_the_rest_wide_and_says_why() {
    let analyzer = analyzer(Postgres);
    let causes = |case: &str| {
        let mut reads = bind(&analyzer, case).unwrap();
        while reads.next_lookup().is_some() {
            reads.resolve(None);
        }
        Vec::from_iter(reads.finish().wide.into_iter().map(|(_, cause)| cause))
    };
    let join = "select 1 from posts p join likes l on l.post = p.id where";
    assert_eq!(causes(&format!("{join} slug = 'a'")), [Wide::LookUp]);
    assert_eq!(causes(&format!("{join} state = 'a'")), [Wide::NoIndex]);
    assert_eq!(causes(&format!("{join} title = 'a'")), [Wide::Type, Wide::NoCondition]);
    assert_eq!(causes("select 1 from posts where id = 'a'"), [Wide::Value]);
    let many =
        format!("select 1 from posts where id = any($1) <- [{}]", json!(Vec::from_iter(0..257)));
    assert_eq!(causes(&many), [Wide::TooManyValues]);
    assert_eq!(causes("select 1 from notes"), [Wide::Ambiguous; 2]);
}

#[test]
fn no_condition_moves_through_a_limit_a_window_or_an_aggregate() {
    check(BOTH, "
        select 1 from (select id as n from posts where state = 'a') d where n = 7 => posts(id=7, state=a)
        select 1 from (select distinct * from likes) d where d.post = 7 => likes(post=7)
        select 1 from (select post, who from likes) d (who, post) where post = 7 => likes(who=7)
        select 1 from (select id from posts where state = 'a' limit 3) d where id = 7 => posts(state=a)
        select 1 from ((select id from posts) order by title limit 3) d where id = 7 => posts
        select 1 from (select id, row_number() over (order by title) n from posts) d where id = 7 => posts
        select 1 from (select author, count(*) n from posts group by author) d where author = 7 => posts
        select 1 from (select id, (select max(p.author)) n from posts p) d where id = 7 => posts
        select 1 from (select id from posts union select id from likes) d where id = 7 => likes posts
        select 1 from (select id from posts where id = 7 limit 1) d join likes on post = d.id => likes(post=7) posts(id=7)
        select * from drafts where number = 7 => posts(id=7, state=a)
        select * from newest where id = 7 => posts
        with mine as (select * from likes) select 1 from mine a, mine b where a.who = 1 and b.who = 2 => likes(who=1) likes(who=2)
        with posts as (select id from posts limit 1) select 1 from posts where id = 7 => posts
        with posts as (select id from likes) select 1 from posts, app.posts p where posts.id = 7 => likes(id=7) posts
        with recursive up (id) as (select id from posts where id = 7 union select author from posts p join up on p.id = up.id) select 1 from up where id = 1 => posts posts(id=7)
    ");
    check(
        &[Postgres],
        "select 1 from (select distinct on (author) id from posts) d where id = 7 => posts",
    );
}

#[test]
fn subqueries_narrow_as_joins_where_that_is_sound() {
    check(BOTH, "
        select (select count(*) from likes where post = p.id) from posts p where id = 7 => likes(post=7) posts(id=7)
        select (select 1 from likes where p.id = 7 and who = 1) from posts p => likes(who=1) posts
        select 1 from posts where id in (select post from likes where who = 1) => likes(who=1) posts(id=41) [likes.post by who]
        select 1 from posts where id = (select post from likes where id = 1) => likes(id=1) posts(id=41) [likes.post by id]
        select 1 from posts where id = 7 and id in (select post from likes) => likes(post=7) posts(id=7)
        select 1 from posts where id = 7 and id in (select post from likes limit 1) => likes posts(id=7)
        select 1 from posts where id = 7 and id not in (select post from likes) => likes posts(id=7)
        select 1 from posts p where exists (select 1 from likes where post = p.id and post = 7 limit 1) => likes(post=7) posts(id=7)
        select 1 from posts p where not exists (select 1 from likes where post = p.id and post = 7) => likes(post=7) posts
        select 1 from posts p where exists (select count(*) from likes where post = p.id and post = 7) => likes(post=7) posts
        select 1 from posts p left join users u on exists (select 1 from likes where p.id = 7) => likes posts users
        select 1 from posts p left join lateral (select p.id as n from likes where post = p.id and p.id = 7) d on d.n = 7 => likes posts
        select 1 from posts p, lateral (select 1 from likes where post = p.id limit 1) d where p.id = 7 => likes(post=7) posts(id=7)
    ");
}

#[test]
fn a_name_means_the_innermost_column_and_narrows_nothing_when_in_doubt() {
    check(BOTH, "
        select 1 from posts where id = 7 and exists (select 1 from likes where post = id) => likes posts(id=7)
        select 1 from posts t where t.id = 7 and exists (select 1 from likes t where post = t.id) => likes posts(id=7)
        select 1 from posts where author = 7 and exists (select 1 from likes where post = author) => likes(post=7) posts(author=7)
        select 1 from posts where author = 7 and exists (select 1 from likes, (select 1 + 1) d where post = author) => likes posts(author=7)
        select 1 as author, (select 1 from likes where post = author) from posts where author = 7 => likes posts(author=7)
        select 1 from posts where exists (select 1 from (select * from tags) d where hidden = 1) => !unknown_column
        select 1 from likes join users join post_tags using (post) => !unknown_column
        select xmin from posts => !unknown_column
    ");
    check(&[Postgres], "
        select 1 from events_1 where id = 7 => events(id=7)
        select 1 from pets where owner = 7 => cats(owner=7) pets(owner=7)
        select 1 from pets join users u on u.id = owner where pets.id = 7 => cats(id=7) pets(id=7) users
        select 1 from orders o join users u on u.id = buyer where o.id = 7 => orders(id=7) orders(id=7) users
        select 1 from one.orders join users u on u.id = buyer where one.orders.id = 7 => orders(id=7) users(id=41) [one.orders.buyer by id]
        select 1 from notes where id = 7 => notes notes
    ");
}

#[test]
fn every_mention_of_a_column_counts() {
    check_with(BOTH, columns_of, "
        select count(*) from posts => posts()
        select id from posts where state = 'a' order by title => posts(id state title)
        select id as title from posts order by title => posts(id title)
        select max(id) from posts group by author having min(slug) > 'a' => posts(id slug author)
        select sum(id) over w from posts window w as (partition by state order by slug) => posts(id slug state)
        select case when id in (author) then substring(slug from 1) end from posts limit 1 => posts(id slug author)
        select l.* from likes l join posts p on p.author > 1 => likes(*) posts(author)
        select 1 from likes natural join post_tags => likes(post) post_tags(post)
        select 1 from likes natural join (select 1 + 1) d => likes(*)
        select 1 from (likes join post_tags using (post)) j (a, b, c) where b = 1 => likes(*) post_tags(*)
        select words from posts => posts(*)
        select 1 from drafts => posts(id author state)
        (select id from posts) order by title => posts(id title)
        select (select 1 from likes where who > p.author order by p.title) from posts p => likes(who) posts(author title)
    ");
    check_with(&[Postgres], columns_of, "
        select l from likes l => likes(*)
        select row_to_json(l.*), count(*) from likes l, posts => likes(*) posts()
        select json_agg(l) from likes l, unnest(array[1]) => likes(*)
        select p.title[author], slug[1:id] from posts p => posts(id slug author title)
        select array_agg(id order by slug) filter (where state > 'a') from posts => posts(id slug state)
        select distinct on (state) make_interval(days => author) from posts => posts(author state)
        select e.value from posts, jsonb_array_elements(title) e => posts(title)
        select day from events_1 => events(day)
        select owner from pets => cats(owner) pets(owner)
    ");
    check_with(
        &[MySql],
        columns_of,
        r#"
        select text 'a' from one.notes => notes(text)
        select "title", "no column" from posts => posts(title)
        select timestampdiff(day, title, now()), group_concat(id order by slug separator ',') from posts => posts(id slug title)
        select sql_calc_found_rows id from posts force index (a) limit 0, 10 => posts(id)
    "#,
    );
}

#[test]
fn what_may_read_or_do_anything_else_is_refused() {
    check(
        BOTH,
        "
        update posts set title = 'a' => !writes
        select 1; delete from posts => !writes
        select * into copy from posts => !writes
        select * from posts for update => !locks
        select 1 from (select * from posts for share) d => !locks
        select * from secrets => !unfollowed
        select 1 from posts where id in (select id from leak) => !unfollowed
        select * from nowhere => !unknown_table
        select * from information_schema.tables => !unknown_table
        select * from spiral => !too_large
        select rank_of(id) from posts => !function
        select 1 from posts order by random(), rand() => !function
        select app.lower(slug) from posts => !function
        select * from rank_of(1) => !function
        select * from posts tablesample system (1) => !unparsable
        explain analyze select 1 => !unparsable
        set role admin => !session
        set transaction isolation level read uncommitted => !session
        set names latin1 => !session
    ",
    );
    check(
        &[Postgres],
        "
        with gone as (delete from posts returning id) select 1 => !writes
        select nextval('a') => !function
        select current_setting('app.tenant') => !function
        select set_config('search_path', 'a', false) => !function
        select table_to_xml('secrets', true, true, '') => !function
        select initcap(slug) from posts => !function
        select pg_catalog.initcap(slug), similarity(slug, 'a') from posts => posts
        select p.rank_of from posts p => !unknown_column
        select (p).rank_of from posts p => !function
        select d.rank_of from (select 1 + 1) d => !function
        select 'posts'::regclass => !function
        select * from pg_stat_activity => !unknown_table
        set search_path to one => !session
        set local app.tenant = 'a' => !session
        set standard_conforming_strings = off => !session
        set transaction snapshot '1' => !session
        show app.tenant => !session
        commit prepared 'a' => !session
    ",
    );
    check(
        &[MySql],
        "
        select @rank := 1 => !session
        select @@identity => !session
        select last_insert_id() => !function
        select * from posts lock in share mode => !unparsable
        select * from posts partition (p0) => !unparsable
        select * from other.posts => !unknown_table
        set sql_mode = 'ANSI_QUOTES' => !session
        set autocommit = 1, sql_mode = concat(@@sql_mode, ',NO_BACKSLASH_ESCAPES') => !session
        set time_zone = (select title from posts) => !session
        set global max_connections = 1 => !session
        show table status => !unparsable
        use other => !unparsable
    ",
    );
}

#[test]
fn a_users_operators_and_casts_refuse_the_statements_that_may_reach_them() {
    let is_refused = |change: fn(&mut Definitions), sql| {
        matches!(bind(&analyzer_with(Postgres, change), sql), Err(Refusal::Function(_)))
    };
    let arrow = |it: &mut Definitions| it.operators = ["<->".into()].into();
    assert!(is_refused(arrow, "select id <-> 1 from posts"));
    assert!(!is_refused(arrow, "select '<->' from posts"));
    assert!(is_refused(|it| it.operators = ["=".into()].into(), "select id in (1) from posts"));
    assert!(is_refused(|it| it.cast = Some("to_text".into()), "select id from posts"));
    assert!(is_refused(
        |it| it.opaque_types = ["Money".into()].into(),
        r#"select 1::app."Money"[]"#
    ));
}

#[test]
fn what_drivers_send_on_connecting_is_harmless() {
    check(
        BOTH,
        "
        BEGIN =>
        start transaction isolation level repeatable read, read only; commit; =>
        SAVEPOINT s1; RELEASE SAVEPOINT s1; ROLLBACK TO SAVEPOINT s1; ROLLBACK =>
        SELECT 1+1 AS result, now(), current_timestamp, version() =>
        /* ping */ =>
    ",
    );
    check(
        &[Postgres],
        r#"
        SELECT set_config('TimeZone', $1, false) <- ["UTC"] =>
        SET client_min_messages TO warning;SET TIME ZONE INTERVAL '+00:00' HOUR TO MINUTE; =>
        SET standard_conforming_strings=on; SET client_encoding TO 'UTF8'; SET CONSTRAINTS ALL IMMEDIATE =>
        SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED =>
        select pg_catalog.version(), current_schema() =>
        show transaction isolation level; show standard_conforming_strings; SHOW SERVER_VERSION =>
        SELECT t.oid, typarray FROM pg_type t JOIN pg_namespace ns ON typnamespace = ns.oid WHERE typname = 'hstore' =>
        SELECT typname AS name, oid, typarray AS array_oid, oid::regtype::text AS regtype, typdelim AS delimiter FROM pg_type t WHERE t.oid = to_regtype($1) ORDER BY t.oid <- ["hstore"] =>
    "#,
    );
    check(&[MySql], "
        SET NAMES 'utf8mb4' COLLATE 'utf8mb4_unicode_520_ci' =>
        SET SESSION sql_mode='NO_ZERO_IN_DATE,NO_ENGINE_SUBSTITUTION' =>
        SET @@SESSION.sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), @@SESSION.wait_timeout = 2147483 =>
        SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET SQL_AUTO_IS_NULL = 0; SET time_zone = '+00:00' =>
        SELECT VERSION(), @@SESSION.sql_mode, @@default_storage_engine, @@lower_case_table_names, CONVERT_TZ('2001-01-01 01:00:00', 'UTC', 'UTC') IS NOT NULL =>
        SELECT DATABASE(), @@transaction_isolation, CAST('test' AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin AS anon_1 FROM DUAL =>
        SHOW VARIABLES LIKE 'sql_mode'; SHOW FULL COLUMNS FROM `posts`; DO 1; USE `app` =>
        SELECT FOUND_ROWS() =>
    ");
}

#[test]
fn a_refusal_names_the_table_and_never_a_value() {
    let message = |sql| bind(&analyzer(MySql), sql).unwrap_err().to_string();
    assert!(message("select * from secrets").starts_with("app.secrets isn't in the publication"));
    for sql in [
        "select 'hunter2' from",
        "set 'hunter2'",
        "set password = 'hunter2'",
        "select 1 from 'hunter2'",
    ] {
        assert!(!message(sql).contains("hunter2"), "{sql}");
    }
}

#[test]
fn statements_that_differ_only_in_their_values_share_a_plan() {
    let analyzer = analyzer(MySql);
    for values in ["1", "2, 3, '4'", "?"] {
        let sql = format!(
            "select 1 from posts /* {values} */ where id in ({values}) and slug = '{}'",
            values.len()
        );
        bind(&analyzer, &sql).unwrap();
    }
    analyzer.plans.run_pending_tasks();
    assert_eq!(analyzer.plans.entry_count(), 1);
}

#[test]
fn too_many_combinations_cost_the_shorter_list() {
    let sql = "select 1 from posts where id = any($1) and author in (1, 2, 3) and state = 'a'";
    let reads = analyzer(Postgres).bind(sql, &[json!(Vec::from_iter(0..100))]).unwrap();
    let [dependency] = &reads.finish().list[..] else { panic!() };
    assert_eq!(Vec::from_iter(dependency.pattern.key_columns()), [0, 3]);
    assert_eq!(dependency.keys.len(), 100);
}

/// Tests run on a stack of 2 MiB, as the runtime's threads do.
#[test]
fn huge_statements_end_quickly_and_overflow_no_stack() {
    let nested = |open: &str, inner: &str, close: &str, depth| {
        format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
    };
    let doubling = (1..30).map(|n| format!(", t{n} as (select a.id from t{0} a, t{0} b)", n - 1));
    let doubling =
        format!("with t0 as (select 1 as id){} select 1 from t29", String::from_iter(doubling));
    let cases = [
        (format!("select 1{}", "+1".repeat(9_900)), true),
        (format!("select 1{}", "+1".repeat(100_000)), false),
        (format!("select 1 from posts where id = 1{}", " or id = 1".repeat(4_900)), true),
        (format!("select 1 from posts where id = 1{}", " and id = author".repeat(4_900)), true),
        (format!("select 1{}", " union select 1".repeat(6_000)), true),
        (format!("select 1 from posts where id in (1{})", ",1".repeat(100_000)), true),
        (format!("select 1 from posts{}", " cross join posts".repeat(300)), false),
        (format!("select 1 from posts{}", " join posts".repeat(5_000)), false),
        (format!("select {}1", "not ".repeat(9_000)), false),
        (format!("select {}", nested("(", "1", ")", 9_000)), false),
        (format!("select {}", nested("case when ", "1", " then 1 end", 1_000)), false),
        (format!("select {}", nested("cast(", "1 1", " as int)", 60)), false),
        (format!("select 1 from {}", nested("(", "posts +", ")", 60)), false),
        (format!("select 1 from {}", nested("(", "posts", " cross join tags)", 40)), true),
        (nested("select (", "select 1", ")", 40), false),
        (doubling, false),
    ];
    for analyzer in BOTH.iter().copied().map(analyzer) {
        for (sql, is_understood) in &cases {
            let (began, start) = (Instant::now(), &sql[..60]);
            assert_eq!(analyzer.bind(sql, &[]).is_ok(), *is_understood, "{start}");
            assert!(began.elapsed() < Duration::from_secs(5), "{start}");
        }
    }
}
