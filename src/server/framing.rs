//! Spots a head with both Content-Length and Transfer-Encoding.
//!
//! hyper drops the length without a trace, so the bytes are watched on their way to it.

const LENGTH: &[u8] = b"content-length:";
const CODING: &[u8] = b"transfer-encoding:";

#[derive(Default)]
pub struct FramingWatch {
    /// The start of a line that the last read ended in.
    unfinished: Vec<u8>,
    has_length: bool,
    has_coding: bool,
}

impl FramingWatch {
    /// Says whether these bytes make a block of lines ambiguous.
    pub fn sees_both(&mut self, bytes: &[u8]) -> bool {
        let is_between_blocks = self.unfinished.is_empty() && !self.has_length && !self.has_coding;
        if is_between_blocks && bytes.ends_with(b"\n\r\n") && !may_name_coding(bytes) {
            return false;
        }
        let (mut start, mut both) = (0, false);
        for end in memchr::memchr_iter(b'\n', bytes) {
            let line = &bytes[start..end];
            if self.unfinished.is_empty() {
                self.read_line(line);
            } else {
                self.keep(line);
                let whole = std::mem::take(&mut self.unfinished);
                self.read_line(&whole);
            }
            both |= self.has_length && self.has_coding;
            start = end + 1;
        }
        self.keep(&bytes[start..]);
        both
    }

    fn keep(&mut self, part: &[u8]) {
        let room = CODING.len() - self.unfinished.len();
        self.unfinished.extend_from_slice(&part[..part.len().min(room)]);
    }

    fn read_line(&mut self, line: &[u8]) {
        let starts_with = |name: &[u8]| {
            line.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
        };
        match line.first() {
            None | Some(b'\r') => (self.has_length, self.has_coding) = (false, false),
            Some(b'c' | b'C') => self.has_length |= starts_with(LENGTH),
            Some(b't' | b'T') => self.has_coding |= starts_with(CODING),
            Some(_) => {}
        }
    }
}

/// Looks for the `r-e` of Transfer-Encoding, in a loop that the compiler can vectorise.
fn may_name_coding(bytes: &[u8]) -> bool {
    let after = |skipped| bytes.get(skipped..).unwrap_or_default();
    let triples = bytes.iter().zip(after(1)).zip(after(2));
    triples.fold(false, |found, ((r, dash), e)| {
        found | (r | 32 == b'r') & (*dash == b'-') & (e | 32 == b'e')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sees_both(text: &str, piece: usize) -> bool {
        let mut watch = FramingWatch::default();
        text.as_bytes().chunks(piece).any(|bytes| watch.sees_both(bytes))
    }

    #[test]
    fn both_must_be_in_one_head_however_it_is_split() {
        for piece in 1..80 {
            assert!(sees_both(
                "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\ncontent-length: 1\r\n\r\n",
                piece
            ));
            assert!(!sees_both(
                "PUT / HTTP/1.1\nContent-Length: 0\n\nPUT / HTTP/1.1\nTransfer-Encoding: chunked\n\n",
                piece
            ));
        }
    }
}
