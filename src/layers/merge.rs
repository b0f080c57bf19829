//! A page of the union of several lists.
//!
//! Every list is sorted by score and element, so the union has the same order and the same cursor.
//! A member that several lists have counts at its first position. To keep it off later pages, each
//! list also reports the members that it has up to the cursor. A list with too many of those is
//! asked about the page's members in a second call.

use std::{collections::HashSet, sync::Arc};

use super::{
    Cursor, Error, GARBLED, Layer, Name,
    cursor::member_of,
    keys::Bucket,
    load::read_or_load,
    runner::{Job, script},
};
use crate::{config::layers::MAX_ITEMS, redis::Script};

pub(crate) static MERGE: Script = script!("merge.lua", "allow-oom", ROLES.join(" "), "21 1 tie 0");
pub(crate) static PASSED: Script =
    script!("passed.lua", "allow-oom", ROLES.join(" "), "member 1 tie 0");

const ROLES: [&str; 3] = ["head", "body", "ties"];
/// Limit: Reads for one merged page. The page is short, with a cursor to go on from.
const MAX_READS: usize = 8;

/// One of the lists that another is merged with.
pub(crate) struct List {
    pub layer: Arc<Layer>,
    pub id: Name,
}

type ListRef<'l> = (&'l Arc<Layer>, &'l Name);

/// Up to `limit` items, and the cursor of the next page.
pub(super) async fn page(
    lists: Vec<ListRef<'_>>,
    limit: usize,
    mut after: Option<Cursor>,
) -> Result<(Vec<Cursor>, Option<Cursor>), Error> {
    // One more than asked for shows whether another page follows.
    let (mut items, mut wanted) = (Vec::new(), limit + 1);
    for _ in 0..MAX_READS {
        after = read_on(&lists, wanted, after.as_ref(), &mut items).await?;
        if items.len() > limit {
            items.truncate(limit);
            after = items.last().cloned();
            break;
        }
        if after.is_none() {
            break;
        }
        wanted = (MAX_ITEMS / lists.len()).min(4 * wanted).max(wanted);
    }
    Ok((items, after))
}

/// Adds up to `wanted` members that are new after the cursor to `items`. Returns the position up to
/// which the union has been read, or None at its end.
async fn read_on(
    lists: &[ListRef<'_>],
    wanted: usize,
    after: Option<&Cursor>,
    items: &mut Vec<Cursor>,
) -> Result<Option<Cursor>, Error> {
    let replies: Vec<(bool, String, Option<String>)> =
        run(&MERGE, lists, wanted.to_string(), after).await?;
    let mut seen: HashSet<_> = items.iter().map(Cursor::member).collect();
    let (mut found, mut ends, mut unreported) = (Vec::new(), Vec::new(), Vec::new());
    for (list, (has_more, text, passed)) in lists.iter().zip(&replies) {
        found.extend(Cursor::of_items(text).ok_or(GARBLED)?);
        ends.extend(found.last().filter(|_| *has_more).cloned());
        match passed {
            Some(elements) => seen.extend(elements.lines().map(member_of)),
            None => unreported.push(*list),
        }
    }

    // Beyond the last item read of an unfinished list, that list may have items which weren't read.
    let mut end = ends.into_iter().min_by(Cursor::order);
    found.retain(|item| end.as_ref().is_none_or(|end| item.order(end).is_le()));
    found.sort_by(Cursor::order);
    let mut new: Vec<_> = found.iter().filter(|item| seen.insert(item.member())).collect();
    if new.len() > wanted {
        new.truncate(wanted);
        end = new.last().copied().cloned();
    }

    if !unreported.is_empty() && !new.is_empty() {
        let members: Vec<_> = new.iter().map(|item| item.member()).collect();
        let replies: Vec<String> = run(&PASSED, &unreported, members.join("\n"), after).await?;
        let passed: HashSet<_> = replies.iter().flat_map(|members| members.lines()).collect();
        new.retain(|item| !passed.contains(item.member()));
    }
    items.extend(new.into_iter().cloned());
    Ok(end)
}

/// Both scripts take one word of their own, and then the cursor.
async fn run<T: ::redis::FromRedisValue>(
    script: &Script,
    lists: &[ListRef<'_>],
    word: String,
    after: Option<&Cursor>,
) -> Result<Vec<T>, Error> {
    let position = after.map(|cursor| (cursor.score.to_string(), cursor.element.clone()));
    let (score, element) = position.unwrap_or_default();
    let job = |(layer, id): &ListRef| Job {
        bucket: Bucket::of(id),
        keys: layer.keys.of_id(id, &ROLES),
        args: vec![layer.idle().to_string()],
    };
    let jobs: Vec<_> = lists.iter().map(job).collect();
    read_or_load(script, &[word, score, element], &jobs, lists).await
}
