//! Encrypts the secrets that go into the store, with a key that a copy of the store does not give away.

mod keyring;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

/// Begins every sealed value. No token has a space in it, so none can be taken for one.
const PREFIX: &str = "sealed1 ";

type Key = [u8; 32];

pub struct Sealer {
    /// The first one seals, and each is tried for opening.
    keys: Vec<Key>,
    /// How the operator brings back a key that is missing.
    remedy: &'static str,
}

/// The value was sealed with another key or for another purpose, or is damaged.
#[derive(Debug, thiserror::Error)]
#[error("this server lacks the key that it was encrypted with ({remedy})")]
pub struct Unopened {
    remedy: &'static str,
}

impl Sealer {
    /// Gives ASCII text that opens only for the same `purpose`. Name in it all that the secret is bound to, such as its
    /// account, so that a value which is copied to another row is of no use there.
    pub fn seal(&self, purpose: &str, secret: &str) -> String {
        let nonce: [u8; NONCE_LEN] = random();
        let mut bytes = secret.as_bytes().to_vec();
        cipher(&self.keys[0])
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut bytes)
            .expect("the cipher takes up to 256 GiB");
        format!("{PREFIX}{}", BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    pub fn open(&self, purpose: &str, sealed: &str) -> Result<String, Unopened> {
        let open_with = |key| {
            let mut bytes = BASE64_STANDARD.decode(sealed.strip_prefix(PREFIX)?).ok()?;
            let (nonce, content) = bytes.split_first_chunk_mut()?;
            let opened = cipher(key).open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), content);
            String::from_utf8(opened.ok()?.to_vec()).ok()
        };
        self.keys.iter().find_map(open_with).ok_or(Unopened { remedy: self.remedy })
    }

    pub fn is_sealed(text: &str) -> bool {
        text.starts_with(PREFIX)
    }
}

fn cipher(key: &Key) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, key).expect("the key has the cipher's length"))
}

pub(crate) fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_whole_with_its_key_and_for_its_purpose() {
        let sealer = Sealer { keys: vec![random()], remedy: "" };
        let sealed = sealer.seal("token of a", "secret");
        assert_ne!(sealed, sealer.seal("token of a", "secret"));
        assert_eq!(sealer.open("token of a", &sealed).unwrap(), "secret");
        assert!(sealer.open("token of b", &sealed).is_err());
        assert!((0..sealed.len()).all(|end| sealer.open("token of a", &sealed[..end]).is_err()));

        let mut other = Sealer { keys: vec![random()], remedy: "" };
        assert!(other.open("token of a", &sealed).is_err());
        other.keys.extend(sealer.keys);
        assert_eq!(other.open("token of a", &sealed).unwrap(), "secret");
    }
}
