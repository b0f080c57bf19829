//! Fuzzes the parsers that Seawall wrote itself. FUZZ_TARGET picks one; `fuzz/run` takes them in turn.
#![no_main]

mod bodies;
mod heads;
mod message;
mod paths;
mod reader;
mod sql;
mod stored;

use std::sync::LazyLock;

/// None for input that hyper would never have let through.
type Target = fn(&[u8]) -> Option<()>;

static TARGET: LazyLock<Target> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("cache_control") => heads::cache_control,
    Ok("conditions") => heads::conditions,
    Ok("keys") => heads::keys,
    Ok("reader") => reader::reader,
    Ok("paths") => paths::paths,
    Ok("templates") => paths::templates,
    Ok("id_list") => bodies::id_list,
    Ok("difference") => bodies::difference,
    Ok("report") => bodies::report,
    Ok("entry") => stored::entry,
    Ok("event") => stored::event,
    Ok("cursor") => stored::cursor,
    Ok("statement") => sql::statement,
    other => panic!("FUZZ_TARGET names no target: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
