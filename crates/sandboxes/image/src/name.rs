//! Names of images. One that is imported follows the same grammar as one in a registry.

use oci_client::Reference;

use crate::error::quoted;
use crate::{Error, Result};

/// Room for a repository of 255 bytes, a tag and a digest.
const NAME_BYTES_MAX: usize = 512;

pub(crate) struct Name {
    /// As it was given, but for stray spaces and capitals.
    pub text: String,
    pub reference: Reference,
}

impl Name {
    pub fn parse(given: &str) -> Result<Name> {
        let refuse = || {
            let given = quoted(given);
            Error::Invalid(format!("{given:?} cannot name an image: write it as [REGISTRY/]NAME[:TAG][@sha256:DIGEST]"))
        };
        let trimmed = given.trim_matches(|letter: char| letter == '\u{feff}' || letter.is_whitespace());
        let trimmed = trimmed.strip_prefix("docker://").unwrap_or(trimmed).trim_end_matches('/');
        // Only in a tag do capitals count.
        let end = trimmed.find('@').unwrap_or(trimmed.len());
        let tag = trimmed[..end].rfind(':').filter(|&colon| !trimmed[colon..end].contains('/')).unwrap_or(end);
        let text = trimmed[..tag].to_ascii_lowercase() + &trimmed[tag..end] + &trimmed[end..].to_ascii_lowercase();
        if text.len() > NAME_BYTES_MAX || !text.is_ascii() {
            return Err(refuse());
        }
        Ok(Name { reference: text.parse().map_err(|_| refuse())?, text })
    }

    /// The same for all ways of writing one name, such as `debian` and `docker.io/library/debian:latest`.
    pub fn key(&self) -> String {
        self.reference.whole()
    }

    pub fn repository(&self) -> String {
        format!("{}/{}", self.reference.registry(), self.reference.repository())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ways_of_writing_a_name_agree() {
        let key = |text| Name::parse(text).unwrap().key();
        for text in ["debian", "\u{feff} Debian/\r\n", "docker://debian:latest", "docker.io/library/debian"] {
            assert_eq!(key(text), "docker.io/library/debian:latest");
        }
        assert_eq!(key("LocalHost:5000/Shop:RC1"), "localhost:5000/shop:RC1");
        for text in ["", "a b", "../etc", "a/../b", "x@sha256:12", "http://x/y", "a:b?c"] {
            assert!(Name::parse(text).is_err(), "{text}");
        }
    }
}
