//! Finds the request in a line of an access log.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::policy::key::masking;

/// Where nginx's usual formats, Caddy, Envoy, Traefik and Seawall put each part, the best first.
const METHODS: [&str; 4] = ["/request_method", "/request/method", "/method", "/RequestMethod"];
const TARGETS: [&str; 6] =
    ["/request_uri", "/request/uri", "/RequestPath", "/url", "/path", "/uri"];
const QUERIES: [&str; 3] = ["/args", "/query_string", "/query"];
const STATUSES: [&str; 3] = ["/status", "/response_code", "/DownstreamStatus"];
const HOSTS: [&str; 5] = ["/http_host", "/request/host", "/authority", "/RequestHost", "/host"];

/// The request line and status of the common and combined formats, and of Envoy's default.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""+([A-Z]+) ([^ ]+) HTTP/[0-9.]+"+(?:[ \t]+([0-9]{1,3})(?-u:\b))?"#)
        .expect("it is valid")
});

/// `name=value` or `name="value"`, as in Seawall's own text log and Heroku's.
static PAIR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:^| )([a-z_]+)=(?:"([^"]*)"|([^ ]*))"#).expect("it is valid"));

pub(super) struct Request {
    method: String,
    target: String,
    status: Option<f64>,
    host: Option<String>,
}

pub(super) fn request(line: &str) -> Option<Request> {
    // `docker compose logs` and `kubectl logs --prefix` put a name first.
    let json = line.find('{').and_then(|start| serde_json::from_str(&line[start..]).ok());
    json.and_then(|json| of_json(&json)).or_else(|| of_text(line)).or_else(|| of_pairs(line))
}

fn of_pairs(line: &str) -> Option<Request> {
    let pairs = PAIR.captures_iter(line).map(|pair| pair.extract());
    of_json(&pairs.map(|(_, [name, value])| (name, value)).collect())
}

fn of_text(line: &str) -> Option<Request> {
    let parts = QUOTED.captures(line)?;
    Some(Request {
        method: parts[1].to_owned(),
        // nginx and Apache write a byte that isn't printable ASCII as \xC3.
        target: parts[2].replace(r"\x", "%"),
        status: parts.get(3).and_then(|status| status.as_str().parse().ok()),
        host: None,
    })
}

fn of_json(json: &Value) -> Option<Request> {
    let text = |places: &[&str]| {
        let mut texts = places.iter().filter_map(|place| json.pointer(place)?.as_str());
        texts.find(|text| !matches!(*text, "" | "-"))
    };
    // Docker's own files wrap each line.
    if let Some(inner) = text(&["/log"]) {
        return request(inner.trim());
    }
    let mut words = text(&["/request"]).unwrap_or_default().split(' ');
    let (method, target) = match words.next().zip(words.next()) {
        Some((method, target)) => (method, target.to_owned()),
        None => match (text(&TARGETS)?, text(&QUERIES)) {
            (path, Some(query)) if !path.contains('?') => {
                (text(&METHODS)?, format!("{path}?{query}"))
            }
            (target, _) => (text(&METHODS)?, target.to_owned()),
        },
    };
    let status = STATUSES.iter().find_map(|place| json.pointer(place));
    let status = status.and_then(|it| it.as_f64().or_else(|| it.as_str()?.parse().ok()));
    Some(Request {
        method: method.to_owned(),
        target,
        status,
        host: text(&HOSTS).map(String::from),
    })
}

impl Request {
    /// Only a GET that succeeded is sent again. One with a credential in its query may be a link
    /// that acts, as one to unsubscribe does.
    pub(super) fn url_to_warm(self) -> Option<String> {
        let is_wanted = self.method == "GET"
            && matches!(self.status, None | Some(200.0..300.0 | 304.0))
            && !masking::masked(&self.target).contains("=***");
        is_wanted.then(|| match self.host.filter(|_| self.target.starts_with('/')) {
            Some(host) => format!("http://{host}{}", self.target),
            None => self.target,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_gives_its_successful_gets() {
        let cases = r#"
            /a?b=1 <- 10.0.0.1 - ann [10/Oct/2026:13:55:36 +0000] "GET /a?b=1 HTTP/1.0" 200 2326
            /caf%C3%A9 <- web-1 | ::1 - - [10/Oct/2026:13:55:36 +0000] "GET /caf\xC3\xA9 HTTP/2.0" 304 0 "-" "curl {x}"
            /a <- [2026-10-10T20:17:00.310Z] "GET /a HTTP/2" 200 - 154 0 226 100 "10.0.35.28"
            http://h/a?b=1 <- {"request":"GET /a?b=1 HTTP/1.1","uri":"/index.php","status":"200","http_host":"h"}
            /a?b=1 <- {"request_method":"GET","uri":"/a","args":"b=1","status":200}
            http://h:8/a <- {"request":{"method":"GET","host":"h:8","uri":"/a"},"status":200}
            http://h/a <- {"method":"GET","path":"/a","authority":"h","response_code":200}
            /a <- {"log":"::1 - - [x] \"GET /a HTTP/1.1\" 200 5\n","stream":"stdout"}
            /a?b=1 <- 2027-01-02T12:26:44Z  INFO request peer=::1 method=GET url=/a?b=1 status=200 route="/a"
            /a <- {"message":"request","method":"GET","url":"/a","status":200}
            http://h/a <- heroku[router]: at=info method=GET path="/a" host=h fwd="::1" status=200
            none <- 2027-01-02T12:26:44Z  INFO request peer=::1 method=GET url=/a status=404
            none <- [2026-10-10T20:17:00.310Z] "GET /a HTTP/2" 0 DC 0 0 226 - "10.0.35.28"
            none <- ::1 - - [x] "POST /a HTTP/1.1" 200 5
            none <- ::1 - - [x] "GET /a HTTP/1.1" 404 5
            none <- ::1 - - [x] "GET /unsubscribe?token=1 HTTP/1.1" 200 5
            none <- {"request":"GET /a HTTP/1.1","status":"500"}
            none <- {"level":"info","msg":"serving"}"#;
        for (expected, line) in cases.lines().filter_map(|case| case.trim().split_once(" <- ")) {
            let url = request(line).and_then(Request::url_to_warm);
            assert_eq!(url.as_deref().unwrap_or("none"), expected, "{line}");
        }
    }
}
