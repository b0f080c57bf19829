//! Judges a history by the clients' clock and the list of faults.
//!
//! A read is old if its version is below that of a write that had ended before the read began.
//! Every read is judged, and an old one fails the check unless it has an [`Excuse`].

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    ops::Range,
    time::Duration,
};

use strum::VariantArray;

use super::{
    faults::{Fault, Target},
    world::{History, Life, Operation, Served, Strike, Time},
};
use crate::support::{Outcome, Reason, millis, secs};

/// A cut-off sidecar holds its writes for a second from its last call, which may precede the cut.
const WRITES_WAIT: Duration = millis(900);
/// After a cut: time to reconnect, publish what is queued, and have it applied.
const RECONNECT: Duration = millis(750);
const AFTER_A_KILL: Duration = secs(10);
/// An open breaker finds that the origin has recovered within this time.
const BREAKER_PAUSE: Duration = secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Excuse {
    /// The answer says `unconfirmed`, and the origin was failing or slow.
    Unconfirmed,
    /// The write was queued in a sidecar that alone was cut off.
    WriterCutOff,
    /// The write's sidecar was killed before it could publish it, at most 10 s ago.
    WriterKilled,
}

#[derive(Default)]
pub struct Verdict {
    faults: BTreeMap<Fault, usize>,
    writes: usize,
    /// By outcome.
    reads: BTreeMap<&'static str, usize>,
    /// Reads that got an unconfirmed entry, old or not.
    stand_ins: usize,
    pub excused: BTreeMap<Excuse, usize>,
    sent_to_the_dead: usize,
    failed_with_the_origin: usize,
    pub old: Vec<String>,
    pub failed: Vec<String>,
}

/// A write that the origin committed.
struct Commit {
    version: u64,
    writer: Life,
    ended: Time,
    /// Why other sidecars may miss it, and until when.
    leeway: Option<(Excuse, Time)>,
}

pub fn judge(history: &History) -> Verdict {
    let mut strikes = history.strikes.clone();
    strikes.sort_by_key(|strike| strike.span.start);
    let mut verdict = Verdict::default();
    for strike in &strikes {
        *verdict.faults.entry(strike.fault).or_default() += 1;
    }
    let commits = commits_by_row(history, &strikes);

    for operation in &history.operations {
        match &operation.result {
            Err(_) if death(operation.life, &strikes) <= operation.span.end => {
                verdict.sent_to_the_dead += 1;
            }
            Err(_) if met_origin_fault(operation, &strikes, Duration::ZERO) => {
                verdict.failed_with_the_origin += 1;
            }
            Err(_) => verdict.failed.push(describe(operation, &strikes)),
            Ok(_) if operation.write => verdict.writes += 1,
            Ok(served) => {
                let commits = commits.get(&operation.row).map_or(&[][..], Vec::as_slice);
                verdict.judge_read(operation, served, commits, &strikes);
            }
        }
    }
    verdict
}

/// Each row's are sorted by version.
fn commits_by_row(history: &History, strikes: &[Strike]) -> HashMap<usize, Vec<Commit>> {
    let mut rows = HashMap::<_, Vec<_>>::new();
    for write in &history.operations {
        let Some(version) = write.committed else { continue };
        let killed = death(write.life, strikes);
        let was_killed = (Excuse::WriterKilled, killed.saturating_add(AFTER_A_KILL));
        let leeway = match (&write.result, queued_until(write, strikes)) {
            (Ok(_), None) => None,
            (Ok(_), Some(back)) if back < killed => Some((Excuse::WriterCutOff, back)),
            (Ok(_), Some(_)) => Some(was_killed),
            (Err(_), _) if write.span.contains(&killed) => Some(was_killed),
            // Its purge went to a sidecar that was dead already, so the fleet never heard of it.
            (Err(_), _) => continue,
        };
        let commit = Commit { version, writer: write.life, ended: write.span.end, leeway };
        rows.entry(write.row).or_default().push(commit);
    }
    rows.values_mut().for_each(|commits| commits.sort_by_key(|commit| commit.version));
    rows
}

/// If a write was answered over a second into a cut: when its sidecar had been back for a while.
fn queued_until(write: &Operation, strikes: &[Strike]) -> Option<Time> {
    let own = strikes.iter().filter(|it| it.victim.is_some_and(|it| it.slot == write.life.slot));
    let mut back = None;
    for strike in own {
        let (began, ended) = (strike.span.start, strike.span.end + RECONNECT);
        back = match (strike.fault, back) {
            (Fault::Cut, _) if (began + WRITES_WAIT..ended).contains(&write.span.end) => {
                Some(ended)
            }
            (Fault::Freeze | Fault::Stall | Fault::Delay | Fault::Cut, Some(back))
                if began <= back =>
            {
                Some(ended.max(back))
            }
            _ => back,
        };
    }
    back
}

fn death(life: Life, strikes: &[Strike]) -> Time {
    let fatal = |strike: &&Strike| strike.fault.is_kill() && strike.victim == Some(life);
    strikes.iter().find(fatal).map_or(Time::MAX, |strike| strike.span.start)
}

/// The strikes that overlap a span, if each is taken to last `longer`.
fn during<'s>(
    span: &Range<Time>,
    strikes: &'s [Strike],
    longer: Duration,
) -> impl Iterator<Item = &'s Strike> {
    strikes.iter().filter(move |it| it.span.start <= span.end && span.start <= it.span.end + longer)
}

/// The origin fails while its database is down.
fn met_origin_fault(operation: &Operation, strikes: &[Strike], longer: Duration) -> bool {
    during(&operation.span, strikes, longer)
        .any(|strike| matches!(strike.fault.target(), Target::Origin | Target::Database))
}

fn describe(operation: &Operation, strikes: &[Strike]) -> String {
    let near: Vec<_> = during(&operation.span, strikes, secs(3)).collect();
    format!("{operation:?}, near {near:?}")
}

impl Verdict {
    fn judge_read(&mut self, read: &Operation, got: &Served, row: &[Commit], strikes: &[Strike]) {
        let is_stand_in = got.outcome == Outcome::Stale && got.reason == Some(Reason::Unconfirmed);
        *self.reads.entry(got.outcome.name()).or_default() += 1;
        self.stand_ins += usize::from(is_stand_in);

        let newer = &row[row.partition_point(|commit| commit.version <= got.version)..];
        let mut excuse = None;
        for missed in newer.iter().filter(|commit| commit.ended < read.span.start) {
            excuse = match missed.leeway {
                _ if is_stand_in && met_origin_fault(read, strikes, BREAKER_PAUSE) => {
                    Some(Excuse::Unconfirmed)
                }
                Some((excuse, until)) if read.span.start < until && read.life != missed.writer => {
                    Some(excuse)
                }
                _ => {
                    let Commit { version, writer, ended, .. } = missed;
                    let read = describe(read, strikes);
                    return self
                        .old
                        .push(format!("{writer:?} wrote {version} by {ended:?}: {read}"));
                }
            };
        }
        if let Some(excuse) = excuse {
            *self.excused.entry(excuse).or_default() += 1;
        }
    }

    fn count(&self, outcome: Outcome) -> usize {
        self.reads.get(outcome.name()).copied().unwrap_or(0)
    }

    /// The share of all reads that `count` is.
    fn share(&self, count: usize) -> f64 {
        count as f64 / self.reads.values().sum::<usize>() as f64
    }

    pub fn hit_share(&self) -> f64 {
        self.share(self.count(Outcome::L1Hit) + self.count(Outcome::L2Hit))
    }

    pub fn excused_share(&self) -> f64 {
        self.share(self.excused.values().sum())
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        for (what, found) in [("old reads", &self.old), ("failed requests", &self.failed)] {
            assert!(found.is_empty(), "{what}:\n{}", found[..found.len().min(8)].join("\n"));
        }
        // A fleet that cached nothing would pass the rest.
        assert!(self.hit_share() >= 0.1 && self.count(Outcome::L2Hit) > 0, "too few hits");
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { faults, writes, reads, stand_ins, sent_to_the_dead, .. } = self;
        writeln!(f, "faults: {faults:?}")?;
        writeln!(f, "answered: {writes} writes, {} reads", reads.values().sum::<usize>())?;
        writeln!(f, "reads: {reads:?}, {:.1}% hits", self.hit_share() * 100.0)?;
        writeln!(f, "unconfirmed entries that stood in: {stand_ins}")?;
        writeln!(f, "requests to killed sidecars: {sent_to_the_dead}")?;
        writeln!(f, "requests that failed with the origin: {}", self.failed_with_the_origin)?;
        writeln!(f, "other failed requests: {}", self.failed.len())?;
        for excuse in Excuse::VARIANTS {
            let count = self.excused.get(excuse).unwrap_or(&0);
            writeln!(f, "old reads excused as {excuse:?}: {count}")?;
        }
        writeln!(f, "excused in all: {:.4}% of reads", self.excused_share() * 100.0)?;
        write!(f, "old reads without an excuse: {}", self.old.len())
    }
}

#[test]
fn only_the_three_excuses_count() {
    use {Excuse::*, Fault::*};
    let [writer, reader] = [0, 1].map(|slot| Life { slot, number: 0 });
    let (hit, stand_in) = ((Outcome::L1Hit, None), (Outcome::Stale, Some(Reason::Unconfirmed)));
    // Each fault lasts from 1 s to 3 s. A write takes 100 ms, and a read then misses it.
    for (fault, written, read_at, through, (outcome, reason), expected) in [
        (Cut, 2000, 2500, reader, hit, Some(WriterCutOff)),
        (Cut, 1200, 2500, reader, hit, None),
        (Cut, 2000, 2500, writer, hit, None),
        (Cut, 2000, 4000, reader, hit, None),
        (Stall, 2000, 2500, reader, hit, None),
        (Restart, 2000, 2500, reader, hit, None),
        (Restart, 2000, 2500, reader, stand_in, None),
        (OriginDown, 0, 2500, reader, stand_in, Some(Unconfirmed)),
        (OriginDown, 0, 2500, reader, (Outcome::Stale, Some(Reason::StaleIfError)), None),
        (OriginDown, 0, 5000, reader, stand_in, None),
        (Kill, 950, 10_900, reader, hit, Some(WriterKilled)),
        (Kill, 950, 11_100, reader, hit, None),
        (Kill, 0, 2500, reader, hit, None),
    ] {
        let operation = |life, at, committed: Option<u64>, result| {
            let span = millis(at)..millis(at + 100);
            Operation { life, row: 0, write: committed.is_some(), span, committed, result }
        };
        let served = |version| Ok(Served { version, outcome, reason });
        let answer = if written == 950 { Err("killed".into()) } else { served(1) };
        let victim = matches!(fault, Cut | Stall | Kill).then_some(writer);
        let verdict = judge(&History {
            operations: vec![
                operation(writer, written, Some(1), answer),
                operation(through, read_at, None, served(0)),
            ],
            strikes: vec![Strike { fault, victim, span: secs(1)..secs(3) }],
            ..History::default()
        });
        let found = (verdict.excused.into_keys().next(), verdict.old.len());
        assert_eq!(found, (expected, expected.is_none().into()), "{fault:?} {written} {read_at}");
    }
}
