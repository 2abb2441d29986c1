//! The model and its effort, as the options that an editor shows beside its input.

use agent_client_protocol_schema::v1::SessionId;
use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_client::wire::api::ModelChange;

use super::rpc;
use crate::typed;

const EFFORTS: [&str; 5] = ["none", "low", "medium", "high", "max"];
/// Stands for a value that has not been chosen. Choosing it changes nothing.
const DEFAULT: &str = "default";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    pub session_id: SessionId,
    config_id: String,
    value: String,
}

impl Choice {
    pub fn change(&self) -> Result<ModelChange> {
        let change = ModelChange::default();
        match (self.config_id.as_str(), self.value.trim()) {
            ("model" | "effort", DEFAULT | "") => Ok(change),
            ("model", model) => Ok(change.model(model)),
            ("effort", effort) => Ok(change.effort(typed::effort(effort).map_err(rpc::invalid)?)),
            (other, _) => Err(rpc::invalid(format!("there is no option {other:?}: there are model and effort"))),
        }
    }
}

/// Providers take names that Towline does not know, so the only model listed is the present one.
pub fn list(model: Option<&str>, effort: Option<&str>) -> Value {
    let select = |id: &str, name: &str, category: &str, current: Option<&str>, others: &[&str]| {
        let current = current.unwrap_or(DEFAULT);
        let values = (!others.contains(&current)).then_some(current).into_iter().chain(others.iter().copied());
        let options = Value::from_iter(values.map(|value| json!({"value": value, "name": value})));
        json!({"type": "select", "id": id, "name": name, "category": category, "currentValue": current, "options": options})
    };
    json!([
        select("model", "Model", "model", model, &[]),
        select("effort", "Effort", "thought_level", effort, &EFFORTS)
    ])
}

pub fn update(list: Value) -> Value {
    json!({"sessionUpdate": "config_option_update", "configOptions": list})
}
