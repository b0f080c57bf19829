//! A layer's unflushed rows in Redis: those that wait for a flush, and those that were set aside.

use std::{sync::Arc, time::Duration};

use serde::Serialize;

use super::{
    Error, GARBLED, Layer,
    keys::Bucket,
    runner::{Job, script},
};
use crate::redis::Script;

pub(crate) static SURVEY: Script = script!("survey.lua", "allow-oom", "since refused birth", "0");
pub(crate) static TAKE: Script = script!("take.lua", "allow-oom", ROLES.join(" "), "waiting 2");
pub(crate) static CLEAR: Script =
    script!("clear.lua", "allow-oom", "n none load changes since refused refusals", "0 id 1 1 s");
pub(crate) static SET_ASIDE: Script =
    script!("set_aside.lua", "allow-oom", ROLES.join(" "), "id 1 3000 cause");
pub(crate) static RETRY: Script = script!("retry.lua", "allow-oom", "refused", "");

const ROLES: [&str; 4] = ["changes", "since", "refused", "refusals"];
/// Limit: Refused rows in one listing. `count` has the total.
const MAX_LISTED: usize = 1000;

pub struct Backlog<'l>(pub &'l Layer);

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Which {
    Waiting,
    Refused,
    /// Refused, and due for a retry. A survey counts only a page of them in each bucket.
    Due,
}

pub struct Survey {
    /// For each bucket, its rows by `Which`.
    counts: Vec<(Bucket, [usize; 3])>,
    /// Of the row that has waited longest.
    pub age: Duration,
}

/// One unflushed counter or member. Its JSON is what the origin's `flush` path gets.
#[derive(Clone, Serialize)]
pub struct Row {
    id: String,
    #[serde(flatten)]
    value: Value,
    pub version: u64,
    /// Why the origin last refused it. Only for `Which::Refused`.
    #[serde(skip_serializing_if = "String::is_empty")]
    cause: String,
    /// Redis's time when the row was read.
    #[serde(skip)]
    taken: u64,
    /// The `master_replid` under which it was read.
    #[serde(skip)]
    server: Arc<str>,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Value {
    Counter { value: i64 },
    Member { member: String, present: bool },
}

/// What the admin API says of the rows that were set aside.
#[derive(Serialize)]
pub struct Refused {
    count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<Vec<Row>>,
}

impl Survey {
    pub fn count(&self, which: Which) -> usize {
        self.counts.iter().map(|(_, counts)| counts[which as usize]).sum()
    }
}

impl Backlog<'_> {
    pub async fn survey(&self) -> Result<Survey, Error> {
        let Layer { keys, runner, flush_state, .. } = self.0;
        let job = |bucket| Job {
            bucket,
            keys: keys.of_bucket(bucket, &["since", "refused", "birth"]),
            args: vec![flush_state.birth(bucket).to_string()],
        };
        let jobs: Vec<_> = Bucket::all().map(job).collect();
        let replies: Vec<(usize, u64, usize, usize, u64)> =
            runner.run_each("layer_flush", &SURVEY, &[], &jobs).await?;
        let (mut counts, mut oldest) = (Vec::new(), 0);
        for (bucket, (waiting, age, refused, due, born)) in Bucket::all().zip(replies) {
            flush_state.saw_birth(bucket, born);
            counts.push((bucket, [waiting, refused, due]));
            oldest = oldest.max(age);
        }
        Ok(Survey { counts, age: Duration::from_micros(oldest) })
    }

    /// Reads up to `room` rows, from buckets picked at random.
    pub async fn take(
        &self,
        survey: &Survey,
        which: Which,
        mut room: usize,
    ) -> Result<Vec<Row>, Error> {
        let (mut counts, mut jobs) = (survey.counts.clone(), Vec::new());
        fastrand::shuffle(&mut counts);
        for (bucket, counts) in counts {
            let share = counts[which as usize].min(room);
            if share > 0 {
                let keys = self.0.keys.of_bucket(bucket, &ROLES);
                jobs.push(Job { bucket, keys, args: vec![share.to_string()] });
                room -= share;
            }
        }
        let which = [<&str>::from(which).to_owned()];
        let replies: Vec<(u64, String, Vec<String>, Vec<String>)> =
            self.0.runner.run_each("layer_flush", &TAKE, &which, &jobs).await?;
        let mut rows = Vec::new();
        for (taken, server, lines, causes) in replies {
            let server = Arc::<str>::from(server);
            for (line, cause) in lines.iter().zip(causes) {
                rows.push(Row::parse(line, cause, taken, server.clone()).ok_or(GARBLED)?);
            }
        }
        Ok(rows)
    }

    /// The origin has confirmed these rows.
    pub async fn clear(&self, rows: &[Row]) -> Result<(), Error> {
        let Layer { keys, runner, .. } = self.0;
        let job = |row: &Row| {
            let Row { id, version, taken, server, .. } = row;
            let keys = keys.of_id_and_bucket(id, &["head", "body", "load"], &ROLES);
            let args = vec![row.mark(), version.to_string(), taken.to_string(), server.to_string()];
            Job { bucket: Bucket::of(id), keys, args }
        };
        let jobs: Vec<_> = rows.iter().map(job).collect();
        let idle = [self.0.idle().to_string()];
        runner.run_each::<()>("layer_flush", &CLEAR, &idle, &jobs).await.map(drop)
    }

    /// The row is retried after `pause`, or later if it has been refused for longer than that.
    pub async fn set_aside(&self, row: &Row, pause: Duration, cause: &str) -> Result<(), Error> {
        let keys = self.0.keys.of_bucket(Bucket::of(&row.id), &ROLES);
        let args = (row.mark(), row.version, pause.as_millis() as u64, cause);
        self.0.runner.run("layer_flush", &SET_ASIDE, &keys, args).await
    }

    pub async fn list_refused(&self) -> Result<Refused, Error> {
        let survey = self.survey().await?;
        let mut rows = self.take(&survey, Which::Refused, MAX_LISTED).await?;
        rows.sort_by_key(|row| row.version);
        Ok(Refused { count: survey.count(Which::Refused), rows: Some(rows) })
    }

    /// Makes every refused row due, and wakes the flusher.
    pub async fn retry_refused(&self) -> Result<Refused, Error> {
        let Layer { keys, runner, flush_state, .. } = self.0;
        let count = self.survey().await?.count(Which::Refused);
        let job = |bucket| Job { bucket, keys: keys.of_bucket(bucket, &["refused"]), args: vec![] };
        let jobs: Vec<_> = Bucket::all().map(job).collect();
        while runner.run_each("layer_flush", &RETRY, &[], &jobs).await?.contains(&true) {}
        flush_state.due.notify_one();
        Ok(Refused { count, rows: None })
    }
}

impl Row {
    fn parse(line: &str, cause: String, taken: u64, server: Arc<str>) -> Option<Self> {
        let (version, rest) = line.split_once(' ')?;
        let (value, mark) = rest.split_once(' ')?;
        let (id, value) = match mark.split_once('\n') {
            Some((id, member)) => {
                (id, Value::Member { member: member.into(), present: value == "1" })
            }
            None => (mark, Value::Counter { value: value.parse().ok()? }),
        };
        Some(Self { id: id.into(), value, version: version.parse().ok()?, cause, taken, server })
    }

    /// The row's name in Redis: the id and, for a set, a line break and the member.
    fn mark(&self) -> String {
        match &self.value {
            Value::Counter { .. } => self.id.clone(),
            Value::Member { member, .. } => format!("{}\n{member}", self.id),
        }
    }
}
