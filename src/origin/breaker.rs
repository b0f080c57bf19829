//! Decides whether the origin counts as failing on one route. It refuses nothing by itself.

use std::time::{Duration, Instant};

/// Limit: Failed fetches in a row on a route, where a time-out counts as all of them. The breaker
/// opens.
const FAILURES_TO_OPEN: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// An older verdict says nothing about the origin, and would serve old data for no reason.
const LAPSE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) enum Breaker {
    Closed { failures: u32 },
    Open { last_failure: Instant, next_trial: Instant, pause: Duration },
}

impl Default for Breaker {
    fn default() -> Self {
        Self::Closed { failures: 0 }
    }
}

impl Breaker {
    pub(crate) fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    pub(crate) fn succeed(&mut self) {
        *self = Self::default();
    }

    /// One time-out is enough, because each further one would cost a user the whole wait.
    pub(crate) fn fail(&mut self, timed_out: bool, now: Instant) {
        match self {
            Self::Open { last_failure, .. } => *last_failure = now.max(*last_failure),
            Self::Closed { failures } if !timed_out && *failures + 1 < FAILURES_TO_OPEN => {
                *failures += 1;
            }
            Self::Closed { .. } => {
                *self = Self::Open { last_failure: now, next_trial: now, pause: FIRST_PAUSE };
            }
        }
    }

    /// The origin has asked, by Retry-After, to be left alone until then.
    pub(crate) fn wait_until(&mut self, until: Instant) {
        if let Self::Open { last_failure, next_trial, .. } = self {
            *next_trial = until.max(*next_trial);
            *last_failure = until.max(*last_failure);
        }
    }

    pub(crate) fn take_trial(&mut self, now: Instant) -> bool {
        let Self::Open { next_trial, pause, .. } = self else { return true };
        let is_due = now >= *next_trial;
        if is_due {
            *next_trial = now + *pause;
            *pause = LONGEST_PAUSE.min(*pause * 2);
        }
        is_due
    }

    /// To be called while no request is pending.
    pub(crate) fn lapse(&mut self, now: Instant) {
        if matches!(*self, Self::Open { last_failure, .. } if now >= last_failure + LAPSE) {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_in_a_row_open_it() {
        let (mut breaker, now) = (Breaker::default(), Instant::now());
        (0..4).for_each(|_| breaker.fail(false, now));
        breaker.succeed();
        (0..4).for_each(|_| breaker.fail(false, now));
        assert!(!breaker.is_open());
        breaker.fail(false, now);
        assert!(breaker.is_open());
    }

    #[test]
    fn trials_back_off_to_one_a_second() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        breaker.fail(true, start);
        let trials: Vec<_> =
            (0..4000).filter(|&ms| breaker.take_trial(start + Duration::from_millis(ms))).collect();
        assert_eq!(trials, [0, 100, 300, 700, 1500, 2500, 3500]);
    }

    #[test]
    fn no_trial_is_made_before_retry_after() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        breaker.fail(true, start);
        breaker.wait_until(start + LAPSE * 2);
        breaker.lapse(start + LAPSE);
        assert!(!breaker.take_trial(start + LAPSE) && breaker.take_trial(start + LAPSE * 2));
    }

    #[test]
    fn the_verdict_lapses_after_the_last_failure() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        breaker.fail(true, start);
        breaker.fail(false, start + LAPSE / 2);
        breaker.lapse(start + LAPSE);
        assert!(breaker.is_open());
        breaker.lapse(start + LAPSE * 2);
        assert!(!breaker.is_open());
    }
}
