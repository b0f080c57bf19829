//! `seawall check` on good and bad files.

use crate::support::*;

const ORIGIN: &str = "[origin]\nurl = \"http://127.0.0.1:3000\"\n";
const ROUTE: &str = "[[routes]]\npath = \"/shops/{id}\"\n";

async fn check(toml: impl AsRef<[u8]>) -> Ran {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, toml).unwrap();
    let mut command = binary();
    command.env("EMPTY", "").env("HOST", "\u{feff}127.0.0.1\r\n").env("PASSWORD", "hunter2\"\n#");
    run(command.args(["check", "--offline", "--config"]).arg(file.path())).await
}

/// The mistake is on the last line of `toml`, which follows a good `[origin]`.
async fn rejects(toml: &str, cause: &str) {
    let toml = format!("{ORIGIN}{toml}");
    let (number, line) = (toml.lines().count(), toml.lines().last().unwrap());
    check(&toml).await.fails().says(&format!("line {number}")).says(line).says(cause);
}

#[tokio::test]
async fn only_the_origin_is_required() {
    check(ORIGIN).await.succeeds();
    check("").await.fails().says("origin");
    check("[origin]").await.fails().says("url");
}

#[tokio::test]
async fn an_unknown_key_gets_its_line_and_the_nearest_known_one() {
    rejects("max_concurent = 3", "max_concurrent").await;
    rejects("[reddis]", "`redis`").await;
    rejects("[l1]\nmax-entry = \"1MiB\"", "max_entry").await;
    rejects("[defaults]\nstale_if_err = \"1m\"", "stale_if_error").await;
    rejects(&format!("{ROUTE}tll = \"30s\""), "ttl").await;
    rejects(&format!("{ROUTE}TTL = \"30s\""), "ttl").await;
    rejects(&format!("{ROUTE}params.id = {{ typ = \"integer\" }}"), "`type`").await;
}

#[tokio::test]
async fn a_bad_value_gets_its_line_and_the_cause() {
    let mistakes = [
        ("ttl = 30", "30s"),
        ("ttl = \"soon\"", "30s"),
        ("ttl = \"-5s\"", "30s"),
        ("ttl = \"99999999999999999999y\"", "30s"),
        ("ttl = \"30s", "string"),
        ("jitter = \"150%\"", "100%"),
        ("credentials = \"share\"", "per-user"),
        ("credentials = \"authenticated\"", "[auth]"),
        ("params.id = { pattern = \"(\" }", "unclosed"),
        ("params.id = { type = \"integer\", min = 5, max = 1 }", "above max"),
        ("exists = { filter = \"shops\", id = \"{id}\" }", "[filters.shops]"),
        ("creates = \"shops\"", "[filters.shops]"),
        ("tags = [\"shop:{slug}\"]", "slug"),
        ("limit = { rate = \"5/m\", by = \"ip\" }", "trusted_proxies"),
    ];
    for (line, cause) in mistakes {
        rejects(&format!("{ROUTE}{line}"), cause).await;
    }
    rejects("[l1]\nsize = \"big\"", "GiB").await;
    rejects("[server]\nlisten = \"9900\"", "address").await;
    rejects("[server]\ntrusted_proxies = [\"10.0.0.0/33\"]", "10.0.0.0/33").await;
    rejects("[filters.shops]\nsource = \"/ids\"\nerror_rate = 0.0", "error_rate").await;
}

#[tokio::test]
async fn a_bad_route_path_gets_its_line() {
    rejects("[[routes]]\npath = \"shops\"", "start with").await;
    rejects("[[routes]]\npath = \"/shops/{id\"", "{").await;
    rejects("[[routes]]\npath = \"/shops/:id\"", "{id}").await;
    rejects("[[routes]]\npath = \"/shops/*\"", "{*").await;
    rejects("[[routes]]\npath = \"/shops?page={page}\"", "query").await;
    rejects(&format!("{ROUTE}[[routes]]\npath = \"/shops/{{name}}/\""), "/shops/{id}").await;
}

#[tokio::test]
async fn redis_needs_a_namespace() {
    let toml = format!("{ORIGIN}[redis]\nurl = \"redis://127.0.0.1\"");
    check(toml).await.fails().says("namespace").says("line 3");
}

#[tokio::test]
async fn a_string_reads_the_environment() {
    check("origin.url = \"http://${HOST}:3000\"").await.succeeds();
    rejects("version = \"${SEAWALL_UNSET}\"", "SEAWALL_UNSET").await;
    rejects("version = \"${EMPTY}\"", "empty").await;
}

#[tokio::test]
async fn a_variable_is_never_read_as_toml_and_a_comment_reads_none() {
    let toml = format!("# ${{SEAWALL_UNSET}}\n{ORIGIN}version = \"${{PASSWORD}}\"");
    check(toml).await.succeeds();
}

#[tokio::test]
async fn no_message_shows_a_secret() {
    let redis = |url| format!("{ORIGIN}[redis]\nnamespace = \"shop\"\nurl = \"{url}\"\n");
    check(redis("redis://ann:hunter2@127.0.0.1")).await.succeeds().never_says("hunter2");
    check(redis("htp://ann:hunter2@127.0.0.1")).await.fails().never_says("hunter2");
    check(redis("htp://ann:${PASSWORD}@127.0.0.1")).await.fails().never_says("hunter2");
    check(format!("{ORIGIN}[admin]\ntokn = \"hunter2\"")).await.fails().never_says("hunter2");
}

#[tokio::test]
async fn a_value_of_the_wrong_type_is_not_repeated() {
    let ran = check(format!("redis = 'redis://:${{PASSWORD}}@localhost'\n{ORIGIN}")).await;
    ran.fails().says("invalid type: string, expected a table").never_says("hunter2");
    rejects("max_concurrent = true", "invalid type: boolean, expected an integer").await;
}

#[tokio::test]
async fn a_file_as_windows_saves_it_is_read_or_its_encoding_is_named() {
    let toml = format!("\u{feff}{ORIGIN}\n{ROUTE}ttl = \"30s\"  \n").replace('\n', "\r\n");
    check(&toml).await.succeeds().says("/shops/{id}");

    let utf16: Vec<u8> = toml.encode_utf16().flat_map(u16::to_le_bytes).collect();
    check(utf16).await.fails().says("UTF-8");
}

#[tokio::test]
async fn check_reads_the_certificates_for_redis_as_windows_saves_them() {
    let certificates = Certificates::issue();
    certificates.save_as_windows_does();
    let toml = |files| {
        format!("redis.url = 'rediss://127.0.0.1:1'\nredis.namespace = 'a'\n{files}\n{ORIGIN}")
    };
    check(toml(certificates.toml())).await.succeeds();
    let wrong = format!("redis.ca = {:?}", certificates.path("key"));
    check(toml(wrong)).await.fails().says("redis.ca").says("no PEM certificate");
}

#[tokio::test]
async fn a_fallback_may_be_any_number_that_json_has() {
    let page =
        "[[routes]]\npath = '/page'\ncompose.a = { get = '/a', fallback = 18446744073709551615 }";
    check(format!("{ORIGIN}\n{page}")).await.succeeds();
}

#[tokio::test]
async fn it_prints_sharing_and_tags_and_warns_of_a_tag_that_nothing_carries() {
    let ran = check(format!(
        r#"{ORIGIN}[auth]
        path = "/me"
        fields.role = "/role"
        {ROUTE}ttl = "1m"
        credentials = "authenticated"
        share_by = ["role"]
        tags = ["shop:{{id}}"]
        [[routes]]
        path = "/likes/{{id}}"
        invalidates = ["shop:{{id}}", "shop:7", "ranking", "/a"]"#
    ))
    .await;
    ran.succeeds().says("with the same role").says("on_write ancestors; tags shop:{id}");
    ran.says(r#"/likes/{id} purges the tag "ranking", which no cached route carries"#);
    ran.says(r#""/a", which no cached route carries; a tag is no path"#).never_says(r#"tag "shop"#);
}

#[tokio::test]
async fn it_says_that_a_route_is_only_in_shadow_mode() {
    let toml = "origin.url = 'http://127.0.0.1:3000'\nroutes = [{ path = '/a', ttl = '1m', shadow = true }]";
    check(toml).await.succeeds().says("shadow; ttl 1m");
}

#[tokio::test]
async fn an_id_file_is_read_as_run_reads_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let toml = format!("{ORIGIN}[filters.shops]\nfile = {:?}", file.path());
    check(&toml).await.fails().says("filters.shops.file: it is empty");
    std::fs::write(&file, "1\nid,name\n").unwrap();
    check(&toml).await.fails().says("filters.shops.file: it is no list of ids: line 2");
    std::fs::write(&file, "1\n2\n").unwrap();
    check(&toml).await.succeeds().never_says("Warning");
    drop(file);
    check(&toml).await.succeeds().says("Warning: filters.shops.file: it can't be reached");
}
