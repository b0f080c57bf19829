//! Which content coding a client gets, and the entity tags of codings that Seawall made.

use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, IF_MATCH, IF_NONE_MATCH, VARY},
};

use super::{cache_control::Directives, headers};

/// Below this, compression saves less than it costs.
const MIN_COMPRESSED: usize = 256;

/// In rising order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coding {
    Gzip,
    Brotli,
    Zstd,
}

impl Coding {
    pub const ALL: [Self; 3] = [Self::Gzip, Self::Brotli, Self::Zstd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Brotli => "br",
            Self::Zstd => "zstd",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        let name = name.strip_prefix(b"x-").unwrap_or(name);
        Self::ALL.into_iter().find(|coding| name.eq_ignore_ascii_case(coding.name().as_bytes()))
    }

    /// The best coding in Accept-Encoding. `*` is ignored: its sender may not decode them all.
    pub fn accepted(request: &HeaderMap) -> Option<Self> {
        let mut plain = 0;
        let offers = headers::members(request, ACCEPT_ENCODING).filter_map(|member| {
            let mut pieces = member.splitn(2, |byte| *byte == b';').map(<[u8]>::trim_ascii);
            let (name, weight) = (pieces.next()?, pieces.next().map_or(1000, weight));
            if name.eq_ignore_ascii_case(b"identity") {
                plain = weight;
            }
            Some((weight, Self::named(name)?))
        });
        offers.max().filter(|(weight, _)| *weight > 0 && *weight >= plain).map(|(_, coding)| coding)
    }

    /// Adds the coding's suffix to a strong ETag, which must differ whenever the bytes do.
    pub fn entity_tag(self, plain: &HeaderValue) -> HeaderValue {
        let marked = self.mark_entity_tag(plain.as_bytes());
        marked.and_then(|tag| HeaderValue::from_bytes(&tag).ok()).unwrap_or_else(|| plain.clone())
    }

    /// None for a tag that stays as it is.
    pub(crate) fn mark_entity_tag(self, plain: &[u8]) -> Option<Vec<u8>> {
        let open = plain.strip_suffix(b"\"").filter(|tag| tag.starts_with(b"\""))?;
        Some([open, self.mark().as_bytes()].concat())
    }

    fn mark(self) -> &'static str {
        match self {
            Self::Gzip => "-seawall-gzip\"",
            Self::Brotli => "-seawall-br\"",
            Self::Zstd => "-seawall-zstd\"",
        }
    }
}

fn weight(parameter: &[u8]) -> u32 {
    let number =
        parameter.get(2..).and_then(|number| str::from_utf8(number).ok()?.parse::<f32>().ok());
    number.map_or(0, |number| (number.min(1.0) * 1000.0) as u32)
}

/// Turns the entity tags in a request's conditions back into the origin's own.
pub fn unmark_conditions(request: &mut HeaderMap) {
    for (name, value) in request.iter_mut() {
        if (name == IF_NONE_MATCH || name == IF_MATCH)
            && let Ok(tags) = value.to_str()
            && tags.contains("-seawall-")
            && let Ok(plain) = Coding::ALL
                .iter()
                .fold(tags.to_owned(), |tags, coding| tags.replace(coding.mark(), "\""))
                .parse()
        {
            *value = plain;
        }
    }
}

/// How an answer's body is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoded {
    No,
    With(Coding),
    Unknown,
}

pub fn encoded(response: &HeaderMap) -> Encoded {
    let mut codings = headers::members(response, CONTENT_ENCODING)
        .filter(|name| !name.eq_ignore_ascii_case(b"identity"));
    match (codings.next().map(Coding::named), codings.next()) {
        (None, _) => Encoded::No,
        (Some(Some(coding)), None) => Encoded::With(coding),
        _ => Encoded::Unknown,
    }
}

/// Whether Seawall may change an answer's coding. A digest or signature covers the bytes as sent.
pub fn may_transform(response: &HeaderMap) -> bool {
    let vouches = ["content-digest", "repr-digest", "digest", "content-md5", "signature"];
    !Directives::general(response).no_transform
        && !response.keys().any(|name| vouches.contains(&name.as_str()))
}

/// For text, and for whatever else the origin compresses or says that it would.
pub fn is_worth_compressing(response: &HeaderMap, length: usize) -> bool {
    let media_type = headers::media_type(response);
    let is_text = media_type.starts_with("text/")
        || ["json", "xml", "javascript", "yaml"].iter().any(|ending| media_type.ends_with(ending));
    let is_negotiated = headers::lists(response, VARY, "accept-encoding");
    (is_text || is_negotiated || encoded(response) != Encoded::No) && length >= MIN_COMPRESSED
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_weights_come_before_seawalls_preference() {
        for (offer, expected) in [
            ("gzip, deflate, br, zstd", Some(Coding::Zstd)),
            ("GZIP;q=1.0, br; q=0.5", Some(Coding::Gzip)),
            ("gzip;q=0", None),
            ("gzip;q=0.5, identity", None),
            ("deflate, *", None),
        ] {
            let request =
                [(ACCEPT_ENCODING, HeaderValue::from_static(offer))].into_iter().collect();
            assert_eq!(Coding::accepted(&request), expected, "{offer}");
        }
    }

    #[test]
    fn the_origin_gets_its_own_entity_tag_back() {
        let plain = HeaderValue::from_static("\"v1\"");
        let marked = Coding::Brotli.entity_tag(&plain);
        assert_ne!(marked, plain);
        let mut request = [(IF_MATCH, marked)].into_iter().collect();
        unmark_conditions(&mut request);
        assert_eq!(request[IF_MATCH], plain);
    }
}
