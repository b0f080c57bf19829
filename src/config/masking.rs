//! Hides secrets in a line of the file that an error shows. The line may not be valid TOML.

/// The value of a key that ends in one of these words, however misspelt, is never shown.
const SECRET_KEYS: [&str; 6] = ["token", "password", "secret", "reportkey", "mysql", "postgres"];

/// The line without control characters, and cut where a secret may begin.
pub(crate) fn shown_line(line: &str) -> String {
    let values = line.match_indices(['=', ':']).map(|(at, _)| line.split_at(at));
    let mut secrets =
        values.filter(|(key, value)| ends_in_secret_key(key) && !is_a_variable(&value[1..]));
    let secret = secrets.next().map(|(key, _)| key.len() + 1);
    let login = line.find("://").map(|at| at + 3).filter(|at| line[*at..].contains('@'));
    let line = match secret.into_iter().chain(login).min() {
        Some(at) => format!("{}{}***", &line[..at], if secret == Some(at) { " " } else { "" }),
        None => line.to_owned(),
    };
    line.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Whether the first value in `text` is `"${NAME}"` and no more.
fn is_a_variable(text: &str) -> bool {
    let quotes = ['"', '\''];
    let inside = text.trim_start().strip_prefix(quotes).and_then(|text| text.strip_prefix("${"));
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let after = inside.and_then(|text| text.trim_start_matches(is_name).strip_prefix('}'));
    after.is_some_and(|text| text.starts_with(quotes))
}

fn ends_in_secret_key(text: &str) -> bool {
    let text = text.trim_end().trim_end_matches(['"', '\'']).to_lowercase();
    let mut words = text.rsplit(|c: char| !c.is_alphanumeric());
    let [last, before] = [words.next(), words.next()].map(Option::unwrap_or_default);
    let is_near = |word: &str, key: &str| strsim::damerau_levenshtein(word, key) <= 2;
    last == "pass"
        || SECRET_KEYS.iter().any(|key| is_near(last, key))
        || is_near(&format!("{before}{last}"), "reportkey")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_line_has_no_secret() {
        for (line, shown) in [
            ("tokne = 'hunter2'", "tokne = ***"),
            ("report-key = 'hunter2'", "report-key = ***"),
            ("reportKey = 'hunter2", "reportKey = ***"),
            ("report_kye = 'hunter2'", "report_kye = ***"),
            ("\"report_key\" = 'hunter2'", "\"report_key\" = ***"),
            ("token = '${TOKEN}'", "token = '${TOKEN}'"),
            ("token = '${A}hunter2'", "token = ***"),
            ("a = { token = 'hunter2', listen = '${ADDR}' }", "a = { token = ***"),
            (
                "a = { token = '${A}', password = 'hunter2' }",
                "a = { token = '${A}', password = ***",
            ),
            ("url = 'redis://app:hunter@2@localhost'", "url = 'redis://***"),
            (
                "a = { url = 'redis://:hunter2@localhost', password = 'b' }",
                "a = { url = 'redis://***",
            ),
            ("changes.report_key = 'hunter2", "changes.report_key = ***"),
            ("key = 'key.pem'", "key = 'key.pem'"),
            ("url = 'redis://localhost'", "url = 'redis://localhost'"),
        ] {
            assert_eq!(shown_line(line), shown);
        }
    }
}
