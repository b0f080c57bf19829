//! Which commits a reader of the database can see.
//!
//! A commit is streamed once it is on disk, and becomes visible only afterwards: much later, if it
//! waits for a synchronous standby. A fetch between a purge and that moment would keep the old row.

use std::str::FromStr;

use super::error::Error;

pub(super) const QUERY: &str = "SELECT pg_current_snapshot()::text";

/// It keeps the low 32 bits of each transaction's id, which is all that the stream has.
pub(super) struct Snapshot {
    /// Neither this transaction nor any later one had ended.
    next: u32,
    running: Vec<u32>,
}

impl Snapshot {
    /// Ids wrap around, and the server keeps those in use within half their range of each other.
    pub(super) fn shows(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.next).cast_signed() < 0 && !self.running.contains(&xid)
    }
}

impl FromStr for Snapshot {
    type Err = Error;

    /// Reads `OLDEST:NEXT:RUNNING,RUNNING`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let ids = text.split([':', ',']).skip(1).filter(|id| !id.is_empty());
        let mut ids = ids.map(|id| id.parse::<u64>().map(|id| id as u32).map_err(Error::new));
        let next = ids.next().ok_or_else(|| Error::new("a snapshot is malformed"))??;
        Ok(Self { next, running: ids.collect::<Result<_, _>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_visible_once_it_has_ended_also_where_ids_wrap_around() {
        let wrap = 1_u64 << 32;
        let snapshot: Snapshot =
            format!("{0}:{1}:{0},{2}", wrap - 2, wrap + 6, wrap + 4).parse().unwrap();
        let ids = [u32::MAX - 2, u32::MAX - 1, u32::MAX, 3, 4, 5, 6, 7];
        let shown: Vec<_> = ids.into_iter().filter(|xid| snapshot.shows(*xid)).collect();
        assert_eq!(shown, [u32::MAX - 2, u32::MAX, 3, 5]);
        assert!("7:7:".parse::<Snapshot>().unwrap().shows(6));
    }
}
