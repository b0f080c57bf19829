//! Tries what sidecars will ask of Redis, on every primary, for `seawall check`.
//!
//! It works under `PREFIX:check:{RANDOM}:`, which an ACL for the namespace covers and no sidecar
//! reads, and deletes every key that it has named.

use std::{collections::BTreeSet, sync::Arc};

use ::redis::{Cmd, Value, cmd};
use futures_util::future::join_all;

use super::{Error, LinkKind, Redis, Script, link::Primary, memory::Memory, warnings::NO_RUN_ID};

/// Every command that Seawall needs, with arguments of the kind that it uses. `@` marks a key.
const COMMANDS: &str = "
    TIME; SET @text 1 NX GET PX 9000; GET @text; GETRANGE @text 0 1; STRLEN @text; EXISTS @text;
    EXPIRE @text 9; PEXPIRE @text 9000 NX; PTTL @text; UNLINK @text; DEL @text;
    HSET @hash a 1; HGET @hash a; HEXISTS @hash a; HMGET @hash a; HGETALL @hash; HKEYS @hash;
    HLEN @hash; HRANDFIELD @hash 4 WITHVALUES; HINCRBY @hash a 1; HDEL @hash a;
    XADD @stream MAXLEN ~ 9 1-* a 1; XREAD COUNT 1 BLOCK 1 STREAMS @stream 0-0;
    XRANGE @stream - + COUNT 1;
    ZADD @sorted GT 1 a; ZCARD @sorted; ZSCORE @sorted a; ZRANGE @sorted 0 1 BYSCORE LIMIT 0 1;
    ZREM @sorted a; ZREMRANGEBYRANK @sorted 0 1";
/// Those that only the live layers need.
const LAYER_COMMANDS: &str = "
    SADD @members a; SISMEMBER @members a; SCARD @members; SREM @members a; TYPE @members;
    SETBIT @bits 1 1; GETBIT @bits 1; BITCOUNT @bits; PERSIST @bits; RENAME @bits @renamed;
    ZREVRANK @sorted a; ZRANDMEMBER @sorted 1; ZPOPMIN @sorted 1";

/// What a configuration needs of Redis.
pub(crate) struct Needs {
    pub scripts: Vec<&'static Script>,
    pub has_layers: bool,
    /// Whether a layer has data that the origin lacks.
    pub keeps_records: bool,
}

#[derive(Default)]
pub(crate) struct Diagnosis {
    /// These keep Seawall from working, or lose data.
    pub faults: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
}

pub(crate) async fn diagnose(redis: &Redis, needs: &Needs) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    let Some(primaries) = reach_all(redis).await else {
        let causes = redis.dialer.warnings.outages.problems().into_iter();
        diagnosis.faults.extend(causes.map(|(address, cause)| format!("{address}: {cause}")));
        if diagnosis.faults.is_empty() {
            diagnosis.faults.insert(Error::Disconnected.to_string());
        }
        return diagnosis;
    };
    let trials = primaries.iter().map(|primary| Trial::new(redis, primary).run(needs));
    diagnosis.faults.extend(join_all(trials).await.into_iter().flatten());

    if primaries.iter().any(|it| it.link(LinkKind::Control).server().as_deref() == Some("")) {
        diagnosis.warnings.insert(NO_RUN_ID.into());
    }
    for memory in Memory::of_all(redis).await.into_iter().flatten() {
        let (findings, text) = match &memory.policy {
            None => (
                &mut diagnosis.warnings,
                "Redis's INFO doesn't tell the eviction policy: make sure that it is noeviction or a volatile- policy".into(),
            ),
            Some(_) if !memory.evicts_any_key() => continue,
            Some(policy) if needs.keeps_records => (
                &mut diagnosis.faults,
                format!("Redis's maxmemory-policy is {policy}, which can evict counters, sets and lists that only Redis has: use noeviction or a volatile- policy"),
            ),
            Some(policy) => (
                &mut diagnosis.warnings,
                format!("Redis's maxmemory-policy is {policy}, which can evict the invalidation log and so empty the cache: volatile-lru is better"),
            ),
        };
        findings.insert(text);
    }
    diagnosis
}

/// None unless every primary can be used.
async fn reach_all(redis: &Redis) -> Option<Vec<Arc<Primary>>> {
    redis.directory.refresh().await;
    let primaries = redis.directory.primaries();
    let links =
        primaries.iter().flat_map(|it| [LinkKind::Control, LinkKind::Data].map(|on| it.link(on)));
    let reached = join_all(links.map(|link| link.reach())).await;
    (!reached.is_empty() && reached.iter().all(Result::is_ok)).then_some(primaries)
}

/// The calls to one primary.
struct Trial<'r> {
    redis: &'r Redis,
    /// Its hash tag belongs to the primary.
    prefix: String,
    used: BTreeSet<String>,
    faults: Vec<String>,
}

impl<'r> Trial<'r> {
    fn new(redis: &'r Redis, primary: &Primary) -> Self {
        let random = || redis.key(format_args!("check:{{{:016x}}}:", fastrand::u64(..)));
        let is_there = |prefix: &String| {
            let owner = redis.directory.primary_of(prefix.as_bytes());
            owner.is_some_and(|owner| owner.address == primary.address)
        };
        // So many tries find even a primary with one slot. If it has lost its last, any will do.
        let prefix = std::iter::repeat_with(random).take(1 << 18).find(is_there);
        let prefix = prefix.unwrap_or_else(random);
        Self { redis, prefix, used: BTreeSet::new(), faults: Vec::new() }
    }

    async fn run(mut self, needs: &Needs) -> Vec<String> {
        // DEL comes first, so that a user who may not delete leaves no keys behind.
        if self.command("DEL @text").await.is_err() || !self.faults.is_empty() {
            return self.faults;
        }
        let _ = self.try_all(needs).await;
        let mut delete = cmd("DEL");
        delete.arg(Vec::from_iter(&self.used));
        if let Err(error) = self.redis.query_on::<Value>(LinkKind::Control, "check", &delete).await
        {
            self.faults.push(format!("the keys {}* could not be deleted: {error}", self.prefix));
        }
        self.faults
    }

    async fn try_all(&mut self, needs: &Needs) -> Result<(), Error> {
        let for_layers = LAYER_COMMANDS.split(';').filter(|_| needs.has_layers);
        for line in COMMANDS.split(';').chain(for_layers) {
            self.command(line).await?;
        }
        // With a command missing, scripts would only fail for the same cause.
        for script in &needs.scripts {
            if !self.faults.is_empty() {
                break;
            }
            let (file, keys, args) = (script.sample)();
            let keys: Vec<_> = keys.split(' ').map(|name| self.key(name)).collect();
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            let reply = self.redis.run_on(LinkKind::Control, "check", script, &keys, args).await;
            self.note(&format!("the script {}", file.display()), reply)?;
        }
        Ok(())
    }

    async fn command(&mut self, line: &str) -> Result<(), Error> {
        let (mut call, name) = (Cmd::new(), line.split_whitespace().next().unwrap_or_default());
        for word in line.split_whitespace() {
            call.arg(word.strip_prefix('@').map_or_else(|| word.to_owned(), |name| self.key(name)));
        }
        let reply = self.redis.query_on(LinkKind::Control, "check", &call).await;
        self.note(name, reply)
    }

    /// Records a failure. Returns Err if later calls would fail too, as with a lost connection.
    fn note(&mut self, what: &str, reply: Result<Value, Error>) -> Result<(), Error> {
        let Err(error) = reply else { return Ok(()) };
        self.faults.push(format!("{what}: {error}"));
        if error.is_forbidden() { Ok(()) } else { Err(error) }
    }

    fn key(&mut self, name: &str) -> String {
        let key = format!("{}{name}", self.prefix);
        self.used.insert(key.clone());
        key
    }
}
