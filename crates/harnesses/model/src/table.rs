//! The table of models, which `table/refresh.py` generates.

mod added;
mod entry;
mod name;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use added::{AddedModels, AddedModelsError};
pub(crate) use entry::{ChatTools, Entry, Thinking};

/// It serves every maker's models, and reports what each call costs.
pub(crate) const OPENROUTER_HOST: &str = "openrouter.ai";

static TABLE: LazyLock<BTreeMap<&str, Entry>> =
    LazyLock::new(|| serde_json::from_str(include_str!("../table/models.json")).expect("a test has parsed the table"));

/// What the table says of a model at this host. All is unknown of one that it lacks.
pub(crate) fn look_up(name: &str, host: &str) -> Entry {
    let name = name::plain(name);
    match listed(&name) {
        Some(entry) if entry.hosts.is_empty() || entry.hosts.iter().any(|its| its == host) => entry.clone(),
        Some(entry) if host == OPENROUTER_HOST => Entry { price: None, reasoning_content: None, ..entry.clone() },
        // Whoever else serves open weights has a context and a price of their own.
        Some(_) => Entry::default(),
        None => predecessor(&name).map(|entry| Entry { price: None, ..entry.clone() }).unwrap_or_default(),
    }
}

fn listed(plain_name: &str) -> Option<&'static Entry> {
    TABLE.get(plain_name).or_else(|| TABLE.get(plain_name.strip_suffix("-latest")?))
}

/// For a Claude or GPT that came out after the table was made: the latest before it, of its own family if there is one.
fn predecessor(plain_name: &str) -> Option<&'static Entry> {
    let asked = name::Release::of(plain_name)?;
    let releases = TABLE.iter().filter_map(|(name, entry)| Some((name::Release::of(name)?, entry)));
    let earlier = releases.filter(|(release, _)| release.line == asked.line && release.version <= asked.version);
    // Of several, the first has the plainest name.
    let nearest = earlier.rev().max_by_key(|(release, _)| (release.family == asked.family, release.version.clone()));
    nearest.map(|(_, entry)| entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_model_is_valid_and_is_found_by_its_name() {
        for (name, entry) in TABLE.iter() {
            assert_eq!(name::plain(name), *name);
            assert_eq!(entry.check(), Ok(()), "{name}");
        }
    }

    #[test]
    fn the_defaults_have_prices() {
        for name in [crate::anthropic::DEFAULT_MODEL, crate::openai::DEFAULT_MODEL] {
            assert!(look_up(name, "").price.is_some(), "{name}");
        }
    }
}
