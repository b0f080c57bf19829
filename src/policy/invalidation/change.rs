//! What a write or purge tells the fleet.

use super::{
    scope::{FleetShapes, Paths},
    signal::{FeedKey, Signal},
    tag::Lineage,
};
use crate::policy::{
    FilterKey, Id, Purger, Tag, TagName,
    route::{CREDENTIALS_SHAPE, LEARNED_SHAPE},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// Entries are never served again.
    Hard,
    /// Entries count as logically expired.
    Soft,
    /// A write failed and may have changed something: entries of `ttl` routes are unconfirmed.
    Suspect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// An event's steps are sorted, so a signal is heard before the purges that come with it apply.
    Signal(FeedKey, Signal),
    Purge(Strength, Tag, Purger),
    /// Names a scope of a purged tag: each entry with the first tag has one of that tag's scopes.
    /// Forgetting the purge then costs only entries in its scopes.
    Within(Tag, Tag),
    /// Entries with this tag may have missed a purge.
    Unconfirm(Tag),
    Learn(FilterKey, Id),
    /// An id was created, and nobody knows which.
    Doubt(FilterKey),
    /// Changes were dropped, so neither entries nor filters can be trusted.
    Lost,
}

impl Step {
    /// `Change::by` names its purger.
    pub fn purge(strength: Strength, tag: Tag) -> Self {
        Self::Purge(strength, tag, Purger::default())
    }

    /// Whether the two have the same effect, whoever made them.
    pub fn repeats(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Purge(a, a_tag, _), Self::Purge(b, b_tag, _)) => (a, a_tag) == (b, b_tag),
            _ => self == other,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub steps: Vec<Step>,
    /// The purges by path. Their scopes depend on the fleet's routes, so `into_steps` adds them.
    /// Each has a strength if it reaches learned entries.
    paths: Vec<(Paths, Option<Strength>, Purger)>,
}

impl Change {
    /// Each tag becomes a scope with its own floor, so numerous tags need `purge_within`.
    pub fn purge(mut self, strength: Strength, tags: impl IntoIterator<Item = Tag>) -> Self {
        self.steps.extend(tags.into_iter().map(|tag| Step::purge(strength, tag)));
        self
    }

    /// Every entry that has `tag` must have `scope` too.
    pub fn purge_within(mut self, strength: Strength, tag: Tag, scope: Tag) -> Self {
        self.steps.extend([Step::purge(strength, tag), Step::Within(tag, scope)]);
        self
    }

    pub fn purge_name(mut self, strength: Strength, name: &TagName) -> Self {
        self.steps.extend(name.scope().map(|(tag, scope)| Step::Within(tag, scope)));
        self.purge(strength, name.purged())
    }

    /// Per-user entries and verdicts, by the tags of their credentials or their user.
    pub fn purge_credentials(self, strength: Strength, tags: &[Tag]) -> Self {
        let scope = Tag::shape(CREDENTIALS_SHAPE);
        tags.iter().fold(self, |change, tag| change.purge_within(strength, *tag, scope))
    }

    /// Paths that a write is guessed to have changed. Learned entries are spared.
    pub fn purge_paths(mut self, strength: Strength, all: impl IntoIterator<Item = Paths>) -> Self {
        for paths in all {
            self.steps.push(Step::purge(strength, paths.tag()));
            self.paths.push((paths, None, Purger::default()));
        }
        self
    }

    /// Every host, query and variant of a path.
    pub fn purge_path(self, strength: Strength, path: &str) -> Self {
        self.purge_named(strength, Paths::At(Lineage::of(without_query(path))))
    }

    /// A path and everything below it.
    pub fn purge_prefix(self, strength: Strength, path: &str) -> Self {
        let lineage = Lineage::of(without_query(path));
        self.purge_named(strength, Paths::At(lineage.clone()))
            .purge_named(strength, Paths::Below(lineage))
    }

    /// As `purge_paths`, but it reaches learned entries too.
    pub(super) fn purge_named(mut self, strength: Strength, paths: Paths) -> Self {
        self.steps.push(Step::purge(strength, paths.tag()));
        self.paths.push((paths, Some(strength), Purger::default()));
        self
    }

    /// Teaches a filter an id, and ends the not-found entries for it.
    pub fn learn(mut self, filter: FilterKey, id: Id) -> Self {
        self.steps.push(Step::Learn(filter, id));
        let [tag, scope] = [Some(id), None].map(|id| Tag::missing(filter, id));
        self.purge_within(Strength::Hard, tag, scope)
    }

    /// Opens a filter until it has reloaded, and ends all not-found entries of its routes.
    pub fn doubt(mut self, filter: FilterKey) -> Self {
        self.steps.push(Step::Doubt(filter));
        self.purge(Strength::Hard, [Tag::missing(filter, None)])
    }

    pub fn signal(mut self, feed: FeedKey, signal: Signal) -> Self {
        self.steps.push(Step::Signal(feed, signal));
        self
    }

    /// Makes its `Suspect` purges reach routes without a `ttl` too.
    pub fn suspect_on_all_routes(mut self) -> Self {
        for step in &mut self.steps {
            if let Step::Purge(Strength::Suspect, tag, _) = *step {
                *step = Step::Unconfirm(tag);
            }
        }
        self
    }

    /// Names who made its purges so far.
    pub fn by(mut self, purger: impl Into<Purger>) -> Self {
        let purger = purger.into();
        for step in &mut self.steps {
            if let Step::Purge(.., by) = step {
                *by = purger;
            }
        }
        self.paths.iter_mut().for_each(|(.., by)| *by = purger);
        self
    }

    pub(crate) fn purges(&self, tag: Tag) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Purge(_, purged, _) if *purged == tag))
    }

    /// Its purges by path, each with whether it reaches learned entries.
    pub(crate) fn paths(&self) -> impl Iterator<Item = (&Paths, bool)> {
        self.paths.iter().map(|(paths, strength, _)| (paths, strength.is_some()))
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn into_steps(mut self, fleet: FleetShapes) -> Vec<Step> {
        let learns = fleet.may_have(|shapes| shapes.contains(LEARNED_SHAPE));
        self.steps.reserve(2 * self.paths.len());
        for (paths, strength, purger) in &self.paths {
            let scopes = paths.scopes(fleet);
            self.steps.extend(scopes.iter().map(|scope| Step::Within(paths.tag(), *scope)));
            if let Some(strength) = strength.filter(|_| learns) {
                let tag = paths.tag().when_learned();
                // Without all of the fleet's shapes, the scopes are tags of paths too.
                let scopes = if fleet.is_complete { scopes } else { vec![Tag::LEARNED] };
                self.steps.push(Step::Purge(strength, tag, *purger));
                self.steps.extend(scopes.into_iter().map(|scope| Step::Within(tag, scope)));
            }
        }
        self.steps
    }
}

impl From<Vec<Step>> for Change {
    fn from(steps: Vec<Step>) -> Self {
        Self { steps, paths: Vec::new() }
    }
}

impl FromIterator<Self> for Change {
    fn from_iter<I: IntoIterator<Item = Self>>(changes: I) -> Self {
        changes.into_iter().fold(Self::default(), |mut sum, change| {
            sum.steps.extend(change.steps);
            sum.paths.extend(change.paths);
            sum
        })
    }
}

pub(crate) fn without_query(target: &str) -> &str {
    target.split(['?', '#']).next().unwrap_or_default()
}
