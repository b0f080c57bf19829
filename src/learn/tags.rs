//! The tags of an answer, or of a look-up, from what its statements depend on.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use http::StatusCode;

use crate::{
    feed::{Subscription, lookup::Dependency},
    policy::{
        Tag,
        invalidation::row_pattern::{self, RowPattern},
    },
};

/// Each hit after a write looks all of an entry's tags up. Past this many for values, the patterns
/// with the most values lose their keys.
///
/// Limit: Tags for key values on one entry. The patterns with the most values depend on every row.
const MAX_VALUE_TAGS: usize = 512;

/// The tags for values, by pattern.
#[derive(Default)]
pub(super) struct Tags(BTreeMap<RowPattern, BTreeSet<Tag>>);

impl Tags {
    pub(super) fn add(&mut self, Dependency { pattern, keys }: &Dependency) {
        let tags = keys.iter().map(|values| pattern.tag_for(values.iter().map(|value| value.0)));
        self.0.entry(*pattern).or_default().extend(tags.filter(|_| pattern.keys != 0));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Names this set of patterns on a route, whatever the values. An error page that has the
    /// time in it mustn't discredit the pages that the same statements find.
    pub(super) fn set(&self, route: &str, status: StatusCode) -> Tag {
        row_pattern::set_tag(&format!("{status} {route}"), self.0.keys().copied())
    }

    /// For something that was read after `sent`. A pattern that the follower hadn't announced by
    /// then is asked for, and replaced by its whole table, which the follower always purges.
    pub(super) fn finish(self, feed: &Subscription, sent: Instant) -> Vec<Tag> {
        let mut patterns = Vec::from_iter(self.0);
        patterns.sort_by_key(|(_, values)| values.len());
        let (mut tags, mut wanted, mut room) = (vec![Tag::LEARNED], Vec::new(), MAX_VALUE_TAGS);
        let announced = feed.announced();
        for (mut pattern, mut values) in patterns {
            if values.len() > room {
                (pattern.keys, values) = (0, BTreeSet::new());
            }
            let whole = RowPattern::whole(pattern.table);
            if pattern != whole && !announced.covers(&pattern, sent) {
                wanted.push(pattern);
                (pattern, values) = (whole, BTreeSet::new());
            }
            room -= values.len();
            tags.extend(values.into_iter().chain([pattern.tag(), pattern.table.tag()]));
        }
        drop(announced);
        feed.want(wanted);
        tags.sort_unstable();
        tags.dedup();
        tags
    }
}
