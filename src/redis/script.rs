//! A Lua script, and the two commands that run it.

use ::redis::{Arg, Cmd, ToRedisArgs, cmd};

pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), hash: ::redis::Script::new(source).get_hash().to_owned() }
    }

    pub(super) fn by_hash(&self, keys: &[&str], args: impl ToRedisArgs) -> Cmd {
        let mut call = cmd("EVALSHA");
        call.arg(&self.hash).arg(keys.len()).arg(keys).arg(args);
        call
    }

    /// The same call, for a server that doesn't know the script yet.
    pub(super) fn in_full(&self, by_hash: &Cmd) -> Cmd {
        let mut call = cmd("EVAL");
        call.arg(&self.source);
        for arg in by_hash.args_iter().skip(2) {
            if let Arg::Simple(bytes) = arg {
                call.arg(bytes);
            }
        }
        call
    }
}
