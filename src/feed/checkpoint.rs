//! Who follows the feed, and what the next follower needs in order to go on.

use std::{collections::HashMap, sync::Arc};

use ::redis::Cmd;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::source::Position;
use crate::{
    policy::invalidation::{
        row_pattern::{RowPattern, TableId},
        signal::{Era, FeedKey},
    },
    redis::{Error, Lease, Redis, Script, script},
};

pub(crate) static SAVE: Script =
    script!("save.lua", "checkpoint", ("token", "reset", 3, "position", "{}"));

const KEPT_SECONDS: u64 = 7 * 24 * 3600;

/// The fields of one hash, so that Redis loses all of them or none.
#[derive(Default)]
pub(super) struct Saved {
    /// The purges of everything before it are in the log, with their repeats.
    pub position: Option<Position>,
    pub era: Option<Era>,
    /// Saving these adds to the ones that are there.
    pub patterns: Vec<RowPattern>,
    /// It keeps changing while a follower that has given up its lease waits for the next.
    pub farewell: Option<u64>,
}

type Fields = HashMap<String, String>;

impl Saved {
    fn from_fields(fields: &Fields) -> Self {
        fn parse<T: DeserializeOwned>(text: Option<&String>) -> Option<T> {
            serde_json::from_str(text?).ok()
        }
        let patterns = fields.keys().filter_map(|field| parse(Some(field)));
        Self {
            position: parse(fields.get("position")),
            era: parse(fields.get("era")).map(|(number, catalog)| Era { number, catalog }),
            patterns: patterns
                .map(|(table, keys, reads)| RowPattern { table: TableId(table), keys, reads })
                .collect(),
            farewell: parse(fields.get("farewell")),
        }
    }

    fn fields(&self) -> Vec<(String, String)> {
        let named = [
            ("position", self.position.as_ref().map(|position| json!(position))),
            ("era", self.era.map(|era| json!([era.number, era.catalog]))),
            ("farewell", Some(json!(self.farewell))),
        ];
        let named = named.into_iter().filter_map(|(name, it)| Some((name.into(), it?.to_string())));
        let pattern = |it: &RowPattern| json!([it.table.0, it.keys, it.reads]).to_string();
        named.chain(self.patterns.iter().map(|it| (pattern(it), String::new()))).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Mode {
    /// From now on, the saves of earlier followers are refused.
    Claim,
    /// As `Claim`, and all that was saved is dropped.
    Reset,
    Save,
}

/// One sidecar's time as the follower.
pub(super) struct Turn {
    token: String,
    lease: Mutex<Option<Lease>>,
}

impl Turn {
    pub(super) fn is_over(&self) -> bool {
        self.lease.lock().as_ref().is_some_and(|lease| !lease.is_held())
    }

    /// Lets another sidecar begin its turn. This one goes on until that one claims the checkpoint.
    pub(super) fn release_lease(&self) {
        self.lease.lock().take();
    }
}

pub(super) enum Checkpoint {
    Shared { redis: Arc<Redis>, lease_key: String, key: String },
    Own(Mutex<Fields>),
}

impl Checkpoint {
    pub(super) fn new(redis: Option<Arc<Redis>>, feed: FeedKey) -> Self {
        let Some(redis) = redis else { return Self::Own(Mutex::default()) };
        let key = redis.control_key(&format!("v2:changes:{:016x}", feed.0));
        Self::Shared { lease_key: format!("{key}:lease"), key, redis }
    }

    /// None while another sidecar follows.
    pub(super) async fn take_turn(&self) -> Result<Option<Turn>, Error> {
        let turn = |lease| Turn { token: Lease::new_token(), lease: Mutex::new(lease) };
        match self {
            Self::Own(_) => Ok(Some(turn(None))),
            Self::Shared { redis, lease_key, .. } => {
                Ok(Lease::try_take(redis, lease_key.clone()).await?.map(Some).map(turn))
            }
        }
    }

    pub(super) async fn read(&self) -> Result<Saved, Error> {
        Ok(match self {
            Self::Own(fields) => Saved::from_fields(&fields.lock()),
            Self::Shared { redis, key, .. } => {
                Saved::from_fields(&redis.query("changes", &Cmd::hgetall(key)).await?)
            }
        })
    }

    /// False if the checkpoint is no longer this turn's.
    pub(super) async fn write(
        &self,
        turn: &Turn,
        mode: Mode,
        saved: &Saved,
    ) -> Result<bool, Error> {
        match self {
            Self::Own(fields) => {
                let mut fields = fields.lock();
                if mode == Mode::Reset {
                    fields.clear();
                }
                fields.extend(saved.fields());
                Ok(true)
            }
            Self::Shared { redis, key, .. } => {
                let args = (&turn.token, <&str>::from(mode), KEPT_SECONDS, saved.fields());
                redis.run("changes", &SAVE, &[key], args).await
            }
        }
    }
}
