//! A Lua script, and the two commands that run it.

use std::sync::OnceLock;

use ::redis::{Cmd, ToRedisArgs, cmd};

use super::Error;

/// Defines a script from a file beside the caller's. `seawall check` runs it with the sample keys
/// and arguments: the keys are names between spaces, and calls that use a name share that key.
macro_rules! script {
    ($file:expr, $keys:expr, $args:expr) => {
        $crate::redis::script!(include_str!($file), $file, $keys, $args)
    };
    ($source:expr, $file:expr, $keys:expr, $args:expr) => {
        $crate::redis::Script::new($source, || {
            let file = std::path::Path::new(file!()).with_file_name($file);
            (file, $keys.to_string(), ::redis::ToRedisArgs::to_redis_args(&$args))
        })
    };
}
pub(crate) use script;

/// The script's file, and the keys and arguments of a sample call.
type Sample = fn() -> (std::path::PathBuf, String, Vec<Vec<u8>>);

pub struct Script {
    source: &'static str,
    hash: OnceLock<String>,
    pub(super) sample: Sample,
}

impl Script {
    pub const fn new(source: &'static str, sample: Sample) -> Self {
        Self { source, hash: OnceLock::new(), sample }
    }

    pub(super) fn by_hash(&self, keys: &[&str], args: impl ToRedisArgs) -> Cmd {
        let hash = self.hash.get_or_init(|| ::redis::Script::new(self.source).get_hash().into());
        let mut call = Cmd::with_capacity(16, 512);
        call.arg(("EVALSHA", hash, keys.len(), keys, args));
        call
    }

    /// For a server that doesn't know the script yet.
    pub(super) fn in_full(&self, keys: &[&str], args: impl ToRedisArgs) -> Cmd {
        cmd("EVAL").arg((self.source, keys.len(), keys, args)).take()
    }

    /// When an ACL refuses a script's command, Redis may give only the line. This adds the command.
    pub(super) fn name_the_call(&self, error: Error) -> Error {
        let Error::Refused(text) = &error else { return error };
        let commands = || {
            let (_, number) = text.rsplit_once("@user_script:")?;
            let number: usize = number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
            let calls = self.source.lines().nth(number.checked_sub(1)?)?.split("call('").skip(1);
            let names: Vec<_> = calls.filter_map(|call| call.split('\'').next()).collect();
            (!names.is_empty()).then(|| names.join(" and "))
        };
        match commands() {
            Some(commands) => Error::Refused(format!("{text} That line calls {commands}.")),
            None => error,
        }
    }
}
