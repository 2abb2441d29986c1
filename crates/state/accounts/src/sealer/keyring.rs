//! Where the sealing keys come from.
//!
//! They are in a file in the data folder. Replicas share no folder, so they also keep them in the store, encrypted under
//! the one secret that they all have: the owner's token. When that changes, a replica that has the keys from its file or
//! from the previous token encrypts them anew. The keys stay the same, so no sealed value is ever rewritten.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use sha2::{Digest, Sha256};
use towline_settings::{DataFolder, OpenError};
use towline_store::{Keyring, Store};

use super::{Key, Sealer, random};

/// One key a line.
const FILE: &str = "keys";

const PURPOSE: &str = "keyring";

const FILE_REMEDY: &str = "the operator can restore the file `keys` in the data folder, and restart the server";
const TOKEN_REMEDY: &str =
    "if TOWLINE_TOKEN has changed, the operator can restart the servers with the old one in TOWLINE_PREVIOUS_TOKEN";

impl Sealer {
    /// Makes a key if there is none.
    pub async fn load(
        folder: &DataFolder,
        store: &Store,
        deployment: &str,
        owner_token: &str,
    ) -> Result<Self, OpenError> {
        let damaged = || {
            let path = folder.path().join(FILE);
            OpenError::Settings(format!(
                "{} is damaged: restore it, or remove it and give the GitHub tokens again",
                path.display()
            ))
        };
        let in_file = decode(&folder.read(FILE)?.unwrap_or_default()).ok_or_else(damaged)?;
        let sealer = if store.is_shared() {
            let previous = std::env::var("TOWLINE_PREVIOUS_TOKEN").unwrap_or_default();
            let [current, previous] = [owner_token, previous.trim()].map(|token| Wrapper::new(token, deployment));
            Self { keys: share(store, &current, &previous, &in_file).await?, remedy: TOKEN_REMEDY }
        } else {
            Self { keys: if in_file.is_empty() { vec![random()] } else { in_file.clone() }, remedy: FILE_REMEDY }
        };
        if sealer.keys != in_file {
            folder.write(FILE, &encode(&sealer.keys))?;
        }
        Ok(sealer)
    }
}

/// Gives every key that this replica can get, and leaves them in the store under the current token alone.
async fn share(store: &Store, current: &Wrapper, previous: &Wrapper, in_file: &[Key]) -> Result<Vec<Key>, OpenError> {
    loop {
        let stored = store.keyrings().await?;
        let shared = current.unwrap(&stored);
        let mut keys = shared.clone();
        for key in previous.unwrap(&stored).iter().chain(in_file) {
            if !keys.contains(key) {
                keys.push(*key);
            }
        }
        if keys.is_empty() {
            keys.push(random());
        }
        let keyring = current.wrap(&keys);
        let (own, others): (Vec<_>, Vec<_>) = stored.iter().partition(|other| other.wrapper == keyring.wrapper);
        if keys != shared && !store.put_keyring(&keyring, own.first().copied()).await? {
            continue;
        }
        for other in others {
            // One with a key that this replica lacks stays, so that its token can still bring that key back.
            if other.key_ids.iter().all(|id| keyring.key_ids.contains(id)) {
                store.remove_keyring(other).await?;
            }
        }
        return Ok(keys);
    }
}

/// Encrypts keys under an owner's token.
struct Wrapper(Sealer);

impl Wrapper {
    fn new(token: &str, deployment: &str) -> Self {
        let salt = hmac::Key::new(hmac::HMAC_SHA256, deployment.as_bytes());
        let key = hmac::sign(&salt, token.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes");
        Self(Sealer { keys: vec![key], remedy: TOKEN_REMEDY })
    }

    fn wrap(&self, keys: &[Key]) -> Keyring {
        Keyring {
            wrapper: fingerprint(&self.0.keys[0]),
            wrapped: self.0.seal(PURPOSE, &encode(keys)),
            key_ids: keys.iter().map(fingerprint).collect(),
        }
    }

    fn unwrap(&self, stored: &[Keyring]) -> Vec<Key> {
        stored.iter().find_map(|keyring| decode(&self.0.open(PURPOSE, &keyring.wrapped).ok()?)).unwrap_or_default()
    }
}

fn fingerprint(key: &Key) -> String {
    BASE64_STANDARD.encode(Sha256::digest(key))
}

fn encode(keys: &[Key]) -> String {
    keys.iter().map(|key| BASE64_STANDARD.encode(key) + "\n").collect()
}

fn decode(text: &str) -> Option<Vec<Key>> {
    text.split_whitespace().map(|line| BASE64_STANDARD.decode(line).ok()?.try_into().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn replicas_agree_on_a_key_and_keep_it_when_the_token_changes() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store")).await.unwrap();
        let start = async |token, previous, in_file: &[Key]| {
            share(&store, &Wrapper::new(token, "d"), &Wrapper::new(previous, "d"), in_file).await.unwrap()
        };
        let (first, second) = tokio::join!(start("a", "", &[]), start("a", "", &[]));
        assert_eq!(first, second);

        assert_eq!(start("b", "", &first).await, first);
        assert_eq!(start("b", "", &[]).await, first);
        assert_eq!(store.keyrings().await.unwrap().len(), 1, "the old token still opens the keys");

        let fresh = start("c", "", &[]).await;
        assert_ne!(fresh, first);
        let both = [fresh, first].concat();
        assert_eq!(start("c", "b", &[]).await, both);
        assert_eq!(start("c", "", &[]).await, both);
    }
}
