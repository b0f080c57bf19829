//! The ways in which a URL may spell a value, where they are the same for every database.

use uuid::Uuid;

use super::key_type::NULL;

/// Limit: Size of a column's value in a template. The template is invalidated for every value
/// (`unreadable`).
pub(super) const MAX_BYTES: usize = 1024;

pub(super) fn null() -> Vec<String> {
    vec![NULL.into(), String::new()]
}

pub(super) fn decimal(digits: &str) -> Vec<String> {
    let short = digits.contains('.').then(|| digits.trim_end_matches('0').trim_end_matches('.'));
    [digits].into_iter().chain(short).map(str::to_owned).collect()
}

pub(super) fn padded(bytes: &[u8], width: usize) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(width.max(bytes.len()), 0);
    padded
}

pub(super) fn binary(bytes: &[u8], width: usize) -> Vec<String> {
    let whole = padded(bytes, width);
    let mut spellings = vec![whole.iter().map(|byte| format!("{byte:02x}")).collect()];
    spellings.extend(String::from_utf8(bytes.to_vec()));
    if whole.len() == 16 {
        // UUID_TO_BIN(id, 1) puts the parts of the time in the opposite order.
        let swapped = [&whole[4..8], &whole[2..4], &whole[..2], &whole[8..]].concat();
        let uuids = [&whole, &swapped].map(|bytes| Uuid::from_slice(bytes));
        spellings.extend(uuids.into_iter().flatten().map(|uuid| uuid.to_string()));
    }
    spellings
}
