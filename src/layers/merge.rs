//! A page of the union of several lists.
//!
//! Every list is sorted by score and element, so the union has the same order and the same cursor.
//! A member that several lists have counts at its first position. To keep it off later pages, each
//! list also reports the members that it has up to the cursor. A list with too many of those is
//! asked about the page's members in a second call.
//!
//! A member that is pushed to a second list with the same score must not move ahead of the cursor.
//! Among lists with `load` it has the same element in all. Among those without, it gets a later
//! one. The two kinds' elements have no such order, so the cursor has a position for each kind.

use std::{collections::HashSet, sync::Arc};

use super::{
    Cursor, Error, GARBLED, Layer, Name,
    cursor::member_of,
    keys::Bucket,
    load::read_or_load,
    runner::{Job, script},
};
use crate::{config::layers::MAX_ITEMS, redis::Script};

pub(crate) static MERGE: Script =
    script!("merge.lua", "allow-oom", ROLES.join(" "), "21 100 1 0 tie");
pub(crate) static PASSED: Script =
    script!("passed.lua", "allow-oom", ROLES.join(" "), "member 1 0 tie");

const ROLES: [&str; 3] = ["head", "body", "ties"];
/// Limit: Reads for one merged page. The page is short, with a cursor to go on from.
const MAX_READS: usize = 8;

/// One of the lists that another is merged with.
pub(crate) struct List {
    pub layer: Arc<Layer>,
    pub id: Name,
}

type ListRef<'l> = (&'l Arc<Layer>, &'l Name);

/// An item, and the cursor that follows it.
type Given = (Cursor, Cursor);

pub(super) struct Merge<'l> {
    /// The first is the one in the path.
    pub lists: Vec<ListRef<'l>>,
    /// How many members up to the cursor each list may still report, on average.
    pub allowance: usize,
}

impl Merge<'_> {
    /// Up to `limit` items, and the cursor of the next page.
    pub(super) async fn page(
        mut self,
        limit: usize,
        mut after: Option<Cursor>,
    ) -> Result<(Vec<Cursor>, Option<Cursor>), Error> {
        // One more than asked for shows whether another page follows.
        let (mut items, mut wanted) = (Vec::new(), limit + 1);
        for _ in 0..MAX_READS {
            after = self.read_on(wanted, after.as_ref(), &mut items).await?;
            if items.len() > limit {
                items.truncate(limit);
                after = items.last().map(|(_, next)| next.clone());
                break;
            }
            if after.is_none() {
                break;
            }
            wanted = (MAX_ITEMS / self.lists.len()).min(4 * wanted).max(wanted);
        }
        Ok((items.into_iter().map(|(item, _)| item).collect(), after))
    }

    /// Adds up to `wanted` members that are new after the cursor to `items`. Returns the position up
    /// to which the union has been read, or None at its end.
    async fn read_on(
        &mut self,
        wanted: usize,
        after: Option<&Cursor>,
        items: &mut Vec<Given>,
    ) -> Result<Option<Cursor>, Error> {
        let words = vec![wanted.to_string(), self.allowance.to_string()];
        let replies: Vec<(bool, String, Option<String>)> =
            self.run(&MERGE, &self.lists, words, after).await?;
        let mut seen: HashSet<_> = items.iter().map(|(item, _)| item.member()).collect();
        let (mut found, mut ends, mut unreported) = (Vec::new(), Vec::new(), Vec::new());
        for (list, (has_more, text, passed)) in self.lists.iter().zip(&replies) {
            let of_list = Cursor::of_items(text).ok_or(GARBLED)?;
            ends.extend(of_list.last().filter(|_| *has_more).cloned());
            found.extend(of_list.into_iter().map(|item| (item, self.is_other(list))));
            match passed {
                Some(elements) => seen.extend(elements.lines().map(member_of)),
                None => unreported.push(*list),
            }
        }

        let reported = replies.iter().map(|(.., passed)| match passed {
            Some(elements) => elements.lines().count(),
            None => self.allowance,
        });
        let spent = reported.sum::<usize>().div_ceil(self.lists.len());
        self.allowance = self.allowance.saturating_sub(spent);

        // Beyond the last item read of an unfinished list, that list may have items which weren't read.
        let end = ends.into_iter().min_by(Cursor::order);
        found.retain(|(item, _)| end.as_ref().is_none_or(|end| item.order(end).is_le()));
        found.sort_by(|(one, _), (other, _)| one.order(other));
        let has_others = self.lists.iter().any(|list| self.is_other(list));
        let (mut new, mut position, mut has_more) = (Vec::new(), after.cloned(), end.is_some());
        for (item, is_other) in &found {
            let is_new = seen.insert(item.member());
            if is_new && new.len() == wanted {
                has_more = true;
                break;
            }
            let next = match has_others {
                true => Cursor::past(position.as_ref(), item, *is_other),
                false => item.clone(),
            };
            new.extend(is_new.then(|| (item.clone(), next.clone())));
            position = Some(next);
        }

        if !unreported.is_empty() && !new.is_empty() {
            let members: Vec<_> = new.iter().map(|(item, _)| item.member()).collect();
            let replies: Vec<String> =
                self.run(&PASSED, &unreported, vec![members.join("\n")], after).await?;
            let passed: HashSet<_> = replies.iter().flat_map(|members| members.lines()).collect();
            new.retain(|(item, _)| !passed.contains(item.member()));
        }
        items.extend(new);
        Ok(position.filter(|_| has_more))
    }

    /// Whether a list has `load` and the first hasn't, or the reverse.
    fn is_other(&self, (layer, _): &ListRef) -> bool {
        let first = self.lists.first();
        first.is_some_and(|(first, _)| first.spec.load.is_some() != layer.spec.load.is_some())
    }

    /// Both scripts take `words` of their own, and then the cursor.
    async fn run<T: ::redis::FromRedisValue>(
        &self,
        script: &Script,
        lists: &[ListRef<'_>],
        mut words: Vec<String>,
        after: Option<&Cursor>,
    ) -> Result<Vec<T>, Error> {
        words.push(after.map(|cursor| cursor.score.to_string()).unwrap_or_default());
        let job = |list @ (layer, id): &ListRef| {
            let element = after.map_or("", |cursor| cursor.element_for(self.is_other(list)));
            Job {
                bucket: Bucket::of(id),
                keys: layer.keys.of_id(id, &ROLES),
                args: vec![layer.idle().to_string(), element.to_owned()],
            }
        };
        let jobs: Vec<_> = lists.iter().map(job).collect();
        read_or_load(script, &words, &jobs, lists).await
    }
}
