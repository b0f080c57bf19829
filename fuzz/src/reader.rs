//! The head reader, against hyper alone.

#[path = "../../tests/seawall/server/twins.rs"]
mod twins;

use twins::Twins;

thread_local! {
    static TWINS: Twins = Twins::start();
}

/// A connection's bytes, which arrive in pieces that `|` separates. `!` stands for a whole read, and
/// `^` for its first two lines, so that the fuzzer gets to hits at once.
pub fn reader(input: &[u8]) -> Option<()> {
    const START: &[u8] = b"GET /items/1 HTTP/1.1\r\nhost: a\r\n";
    let expand = |byte: &u8| match byte {
        b'!' => [START, b"\r\n"].concat(),
        b'^' => START.to_vec(),
        other => vec![*other],
    };
    let bytes: Vec<u8> = input.iter().flat_map(expand).collect();
    // The reader encodes such a target, which hyper refuses.
    let may_be_mended = |line: &[u8]| {
        let mut words = line.split(|byte| *byte == b' ');
        words.next().is_some_and(|method| !method.ends_with(b":"))
            && words.count() > 1
            && line.iter().any(|byte| !byte.is_ascii() || b"\"<>`".contains(byte))
    };
    (!bytes.split(|byte| *byte == b'\n').any(may_be_mended)).then_some(())?;
    let pieces: Vec<_> = bytes.split(|byte| *byte == b'|').collect();
    // Only the reader's twin knows HTTP/2, and waits for the rest of its preface.
    let first = pieces.iter().find(|piece| !piece.is_empty())?;
    (!b"PRI * HTTP/2.0".starts_with(&first[..first.len().min(14)])).then_some(())?;
    TWINS.with(|twins| twins.compare(&pieces));
    Some(())
}
