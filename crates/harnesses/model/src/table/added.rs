//! The models that the settings add to the table, or correct in it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Entry, listed, look_up, name};

const MODELS_MAX: usize = 1_000;

/// Parsed from a JSON object whose keys are model ids, as in `{"openai/qwen3": {"context_tokens": 32768}}`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddedModels(Arc<BTreeMap<String, Entry>>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddedModelsError {
    #[error(r#"the added models must be a JSON object such as {{"openai/NAME": {{"context_tokens": 32768}}}}: {0}"#)]
    NotAnObject(String),
    #[error("at most {MODELS_MAX} models can be added")]
    TooMany,
    #[error("the added model {id:?} is not valid: {cause}")]
    Invalid { id: String, cause: String },
}

impl FromStr for AddedModels {
    type Err = AddedModelsError;

    fn from_str(text: &str) -> Result<Self, AddedModelsError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Ok(Self::default());
        }
        let written: Map<String, Value> =
            serde_json::from_str(text).map_err(|error| AddedModelsError::NotAnObject(error.to_string()))?;
        if written.len() > MODELS_MAX {
            return Err(AddedModelsError::TooMany);
        }
        let mut models = BTreeMap::new();
        for (id, description) in written {
            let invalid = |cause| AddedModelsError::Invalid { id: id.clone(), cause };
            let key = key(&id).ok_or_else(|| invalid("write its whole id, such as openai/NAME".into()))?;
            if models.insert(key, entry(description).map_err(invalid)?).is_some() {
                return Err(invalid("it is given twice".into()));
            }
        }
        Ok(Self(Arc::new(models)))
    }
}

impl AddedModels {
    /// What the settings and the table say of the model with this id, which has this name at this host.
    pub(crate) fn look_up(&self, id: &str, name: &str, host: &str) -> Entry {
        let listed = look_up(name, host);
        match key(id).and_then(|key| self.0.get(&key)) {
            Some(added) => added.clone().over(listed),
            None => listed,
        }
    }
}

fn key(id: &str) -> Option<String> {
    let (provider, name) = id.split_once('/')?;
    let (provider, name) = (provider.trim(), name.trim());
    (!provider.is_empty() && !name.is_empty()).then(|| format!("{provider}/{name}").to_lowercase())
}

fn entry(description: Value) -> Result<Entry, String> {
    if !description.is_object() {
        return Err(r#"describe it with an object, such as {"context_tokens": 32768}"#.into());
    }
    let entry: Entry = serde_path_to_error::deserialize(description).map_err(|error| error.to_string())?;
    entry.check()?;
    let Some(like) = &entry.like else { return Ok(entry) };
    let base = listed(&name::plain(like)).ok_or_else(|| format!("like: the table has no model {like:?}"))?;
    Ok(entry.over(base.clone()))
}
