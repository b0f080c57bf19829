//! Over random requests and origin headers, every answer is one that the origin could have given
//! to that caller, and at least a quarter are hits. `explain` foretells each outcome.

mod users;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::support::peers::{decoded, encode};
use crate::support::*;

const SEEDS: std::ops::Range<u64> = 0..6;
const ROUNDS: usize = 120;

const ROUTES: &str = r#"
    auth = { path = "/auth", user = "/id" }
    routes = [
        { path = "/bypass/{id}", ttl = "60s" },
        { path = "/strip/{id}", ttl = "60s", credentials = "strip" },
        { path = "/per-user/{id}", ttl = "60s", credentials = "per-user" },
        { path = "/authenticated/{id}", ttl = "60s", credentials = "authenticated" },
        { path = "/headers/{id}" },
    ]
"#;
const FOLDERS: [&str; 5] = ["bypass", "strip", "per-user", "authenticated", "headers"];

/// Each header's values. The first is the usual one, and "" leaves the header out.
const HEADERS: [(&str, &[&str]); 10] = [
    ("host", &["a.test", "b.test"]),
    ("authorization", &["", "ann", "bob", "junk"]),
    ("cookie", &["", "session=ann", "session=bob", "_ga=1"]),
    ("x-tenant", &["", "acme"]),
    ("x-user-id", &["", "ann", "bob"]),
    ("user-agent", &["curl", "phone"]),
    ("accept-encoding", &["", "gzip", "br, zstd", "gzip;q=0"]),
    ("range", &["", "bytes=0-79"]),
    ("cache-control", &["", "no-cache"]),
    ("if-none-match", &["", "\"other\""]),
];

#[derive(Clone, Debug)]
struct Caller(HashMap<&'static str, String>);

/// How the origin treats one path. It keeps the contract of promise 3, and no more than that.
#[derive(Clone, Debug)]
struct Resource {
    path: String,
    version: u32,
    status: u16,
    cache_control: &'static str,
    is_personal: bool,
    is_per_device: bool,
    sets_cookie: bool,
    has_etag: bool,
    compresses: bool,
}

impl Caller {
    fn random(rng: &mut Rng) -> Self {
        let mut pick = |values: &[&str]| match rng.u8(..5) {
            0 => values[rng.usize(1..values.len())].to_owned(),
            _ => values[0].to_owned(),
        };
        Self(HEADERS.iter().map(|(name, values)| (*name, pick(values))).collect())
    }

    fn seen(request: &Seen) -> Self {
        let value = |name| request.header(name).unwrap_or_default().to_owned();
        Self(HEADERS.iter().map(|(name, _)| (*name, value(name))).collect())
    }

    fn login(&self) -> String {
        self.0["authorization"].clone() + self.0["cookie"].trim_start_matches("_ga=1")
    }

    fn is_member(&self) -> bool {
        ["ann", "bob"].iter().any(|member| self.login().contains(member))
    }

    fn call(&self, client: &Client, method: &str, path: &str) -> Call {
        let headers = self.0.iter().filter(|(_, value)| !value.is_empty());
        headers.fold(client.request(method, path), |call, (name, value)| call.header(name, value))
    }

    /// Asks `explain`, sends the request, and checks that the two agree.
    async fn foretold(&self, sidecar: &Sidecar, method: &str, path: &str) -> Answer {
        let headers = self.0.iter().filter(|(_, value)| !value.is_empty());
        let lines: Vec<_> = headers.map(|(name, value)| format!("{name}: {value}")).collect();
        let asked = json!({ "method": method, "url": path, "headers": lines });
        let told = sidecar.admin.request("POST", "/v1/explain").json(asked).await.json();
        let answer = self.call(sidecar, method, path).await;

        let outcome: Outcome = told["outcome"].as_str().unwrap().parse().unwrap();
        let reason: Option<Reason> = told["reason"].as_str().map(|name| name.parse().unwrap());
        let needs_member = told["notes"].to_string().contains("[auth]");
        let agrees = match (outcome, answer.served()) {
            _ if needs_member && !self.is_member() => true,
            (Bypass, Bypass) => reason == answer.why(),
            // Only the origin knows whether its answer will be a 304, or public.
            (Miss, Revalidated) => true,
            (Miss, Bypass) => answer.why() == Some(Reason::Credentials),
            (Bypass, Miss) => reason == Some(Reason::Credentials),
            // A refresh from an earlier request may end between the two calls.
            (Stale, L1Hit | Miss) => true,
            (told, served) => told == served,
        };
        assert!(agrees, "{self:?}: {told}, but {answer:?}");
        answer
    }
}

impl Resource {
    fn random(path: String, rng: &mut Rng) -> Self {
        let marks = [
            "",
            "max-age=60",
            "max-age=60, stale-while-revalidate=60",
            "public, max-age=60",
            "s-maxage=60",
            "no-cache",
            "Private, max-age=60",
            "no-store",
        ];
        let cache_control = marks[rng.usize(..marks.len())];
        let is_for_all = cache_control.contains("public") || cache_control.contains("s-maxage");
        Self {
            path,
            version: 0,
            status: [200, 200, 200, 200, 301, 404][rng.usize(..6)],
            cache_control,
            is_personal: !is_for_all && rng.bool(),
            is_per_device: rng.u8(..4) == 0,
            sets_cookie: rng.u8(..12) == 0,
            has_etag: rng.bool(),
            compresses: rng.bool(),
        }
    }

    /// Everything that the answer depends on.
    fn view(&self, caller: &Caller) -> String {
        let is_private =
            self.cache_control.starts_with("Private") || self.cache_control == "no-store";
        let user = match self.path.split('/').nth(1) {
            _ if !self.is_personal => String::new(),
            Some("strip") => String::new(),
            Some("authenticated") if caller.is_member() && !is_private => "a member".into(),
            _ => caller.login(),
        };
        let device = if self.is_per_device { &caller.0["user-agent"] } else { "" };
        let (host, tenant) = (&caller.0["host"], &caller.0["x-tenant"]);
        // A gateway's word for who is asking, which no Vary names.
        let named = if self.is_personal { &caller.0["x-user-id"] } else { "" };
        format!("{}|v{}|{host}|{tenant}|{user}|{named}|{device}|", self.path, self.version)
    }

    fn body(&self, caller: &Caller) -> String {
        self.view(caller).repeat(50)
    }

    fn answer(&self, request: &Seen) -> Reply {
        let caller = Caller::seen(request);
        let etag = format!("\"{}\"", self.view(&caller).replace(' ', "-"));
        let mut reply = Reply::status(self.status).header("content-type", "text/plain");
        if self.has_etag && self.status == 200 && caller.0["if-none-match"].contains(&etag) {
            reply = Reply::status(304);
        } else if self.compresses && caller.0["accept-encoding"].split(", ").any(|it| it == "gzip")
        {
            let body = encode("gzip", self.body(&caller).as_bytes());
            reply = reply.header("content-encoding", "gzip").body(body);
        } else {
            reply = reply.body(self.body(&caller));
        }
        let headers = [
            (!self.cache_control.is_empty(), "cache-control", self.cache_control),
            (self.has_etag, "etag", &etag),
            (self.sets_cookie, "set-cookie", &format!("visit={}", request.serial)),
            (self.compresses, "vary", "Accept-Encoding"),
            (self.is_per_device, "vary", "User-Agent"),
            (self.path.starts_with("/headers"), "vary", "X-Tenant"),
        ];
        let sent = headers.iter().filter(|(is_sent, ..)| *is_sent);
        sent.fold(reply, |reply, (_, name, value)| reply.header(name, value))
    }

    fn check(&self, caller: &Caller, method: &str, answer: &Answer, story: &str) {
        let story = format!("{story}: {self:?}, {caller:?}, {answer:?}");
        let coding = answer.value("content-encoding");
        let accepted = caller.0["accept-encoding"].split(", ").collect::<Vec<_>>();
        assert!(coding.as_deref().is_none_or(|coding| accepted.contains(&coding)), "{story}");
        // A cookie for a stripped request would replace its client's session.
        let is_stripped = self.path.starts_with("/strip") && !caller.login().is_empty();
        let gets_cookie = self.sets_cookie && !is_stripped;
        assert_eq!(answer.value("set-cookie").is_some(), gets_cookie, "{story}");

        let is_part = answer.code == 206 && self.status == 200 && !caller.0["range"].is_empty();
        assert!(is_part || answer.code == self.status, "{story}");
        match (method, is_part) {
            ("HEAD", _) => assert!(answer.bytes.is_empty(), "{story}"),
            // A part of a compressed body can't be decoded by itself.
            (_, true) if coding.is_some() => assert!(answer.bytes.len() <= 80, "{story}"),
            (_, true) => assert_eq!(answer.text(), self.body(caller)[..80], "{story}"),
            (_, false) => assert!(decoded(answer) == self.body(caller), "{story}"),
        }
    }
}

/// Plays one seed in rounds of concurrent reads, with writes and time between them.
/// `explains` sends the reads one at a time, to one sidecar, and asks `explain` about each first.
async fn play(seed: u64, explains: bool) -> Vec<Answer> {
    let mut rng = Rng::with_seed(seed);
    let fleet = match seed.is_multiple_of(3) && !explains {
        true => Fleet::start(2, ROUTES).await,
        false => Fleet::without_redis(ROUTES).await,
    };
    fleet.origin.on("/auth", |seen| json!({ "id": Caller::seen(seen).is_member().then_some(1) }));
    let paths = FOLDERS.iter().flat_map(|folder| [1, 2].map(|id| format!("/{folder}/{id}")));
    let resources: Vec<_> =
        paths.map(|path| Arc::new(Mutex::new(Resource::random(path, &mut rng)))).collect();
    for resource in &resources {
        let (path, resource) = (resource.lock().path.clone(), resource.clone());
        fleet.origin.on(&path, move |seen| resource.lock().answer(seen));
        fleet.origin.reply(&format!("PUT {path}"), 204);
    }

    let mut answers = Vec::new();
    for round in 0..ROUNDS {
        let resource = &resources[rng.usize(..resources.len())];
        let path = resource.lock().path.clone();
        match rng.u8(..40) {
            0 => fleet.clock.advance(secs(45)),
            1 | 2 => {
                resource.lock().version += 1;
                fleet[0].put(&path, "").await.status(204);
            }
            _ => {}
        }
        let reads: Vec<_> = (0..8)
            .map(|_| {
                let method = if rng.u8(..10) == 0 { "HEAD" } else { "GET" };
                (Caller::random(&mut rng), method, &fleet[rng.usize(..fleet.sidecars.len())])
            })
            .collect();
        let mut got = Vec::new();
        if explains {
            for (caller, method, to) in &reads {
                got.push(caller.foretold(to, method, &path).await);
            }
        } else {
            got =
                all(reads.iter().map(|(caller, method, to)| caller.call(to, method, &path))).await;
        }
        for ((caller, method, _), answer) in reads.iter().zip(&got) {
            resource.lock().check(caller, method, answer, &format!("seed {seed}, round {round}"));
        }
        answers.extend(got);
    }
    let cookies: Vec<_> = answers.iter().filter_map(|answer| answer.value("set-cookie")).collect();
    let distinct: HashSet<_> = cookies.iter().collect();
    assert_eq!(distinct.len(), cookies.len(), "seed {seed}: two callers got the same cookie");
    answers
}

#[tokio::test]
async fn every_answer_is_one_that_the_origin_could_have_given_to_that_caller() {
    let mut answers = Vec::new();
    for seed in SEEDS {
        answers.extend(play(seed, false).await);
    }
    assert_many_hits(&answers);
}

#[tokio::test]
async fn explain_foretells_every_outcome() {
    let mut answers = Vec::new();
    for seed in SEEDS {
        answers.extend(play(seed, true).await);
    }
    for outcome in [L1Hit, Stale, Miss, Revalidated, Bypass] {
        assert!(count(&answers, outcome) > 10, "too few of {outcome}");
    }
}
