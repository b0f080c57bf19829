//! Every configuration that the repository shows is one that Seawall accepts.

use regex::Regex;

use crate::support::*;

/// Runs `seawall check`, with a stand-in for each variable and PEM file that `toml` names.
async fn accepts(source: &str, toml: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (file, pem) = (folder.path().join("seawall.toml"), folder.path().join("both.pem"));
    let made = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap();
    std::fs::write(pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let pem_path = Regex::new(r#""[^"\n]+\.(pem|crt|key)""#).unwrap();
    std::fs::write(&file, &*pem_path.replace_all(toml, "'both.pem'")).unwrap();

    let mut command = binary();
    for variable in Regex::new(r"\$\{(\w+)\}").unwrap().captures_iter(toml) {
        let value = match &variable[1] {
            "REDIS_URL" => "redis://127.0.0.1:6379",
            "DATABASE_URL" => "postgres://seawall@127.0.0.1:5432/shop",
            "MYSQL_URL" => "mysql://seawall@127.0.0.1:3306",
            "ORIGIN_URL" => "http://127.0.0.1:3000",
            _ => "a-value-from-the-environment",
        };
        command.env(&variable[1], value);
    }
    let ran = run(command.args(["check", "--offline", "--config"]).arg(file)).await;
    assert_eq!(ran.code, Some(0), "{source}:\n{toml}\n{}", ran.stderr);
}

#[tokio::test]
async fn every_file_in_config_and_deploy_is_accepted() {
    let files = [files("config", ".toml"), files("deploy", ".toml")].concat();
    assert!(files.len() >= 2);
    for file in files {
        accepts(&file, &read(&file)).await;
    }
}

/// An example's optional keys start with "#" and no space.
async fn accepts_with_optional_keys(file: &str) {
    let optional = Regex::new(r"(?m)^#(\S)").unwrap();
    let example = read(file);
    assert!(optional.is_match(&example));
    accepts(file, &optional.replace_all(&example, "$1")).await;
}

/// An excerpt may leave out the origin, and the URL and namespace of a `[redis]` that it needs.
async fn accepts_excerpt(source: &str, toml: &str) {
    let table: toml::Table = toml.parse().unwrap_or_else(|e| panic!("{source}: {e}"));
    let mut base = String::from("origin.url = 'http://127.0.0.1:3000'\n");
    if ["redis", "counters", "sets", "lists", "sequences"]
        .iter()
        .any(|key| table.contains_key(*key))
    {
        base += "redis = { url = 'redis://127.0.0.1', namespace = 'shop' }";
    }
    accepts(source, &merge(&[&base, toml])).await;
}

#[tokio::test]
async fn the_full_example_is_accepted_with_its_optional_keys_switched_on() {
    accepts_with_optional_keys("config/seawall.toml").await;
}

#[tokio::test]
async fn every_toml_block_in_the_manual_is_accepted() {
    let block = Regex::new(r"(?ms)^ *```toml\n(.*?)^ *```").unwrap();
    let mut blocks = 0;
    for page in files(".", ".md") {
        for block in block.captures_iter(&read(&page)) {
            accepts_excerpt(&page, &block[1]).await;
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

/// The folder has each TOML block of 0.1's manual and each of its example files, unchanged.
#[tokio::test]
async fn every_configuration_of_version_0_1_is_still_accepted() {
    const FOLDER: &str = "tests/seawall/examples/version-0.1";
    let files = files(FOLDER, ".toml");
    assert!(!files.is_empty());
    for file in files {
        accepts_excerpt(&file, &read(&file)).await;
    }
    accepts_with_optional_keys(&format!("{FOLDER}/full-example.toml")).await;
}
