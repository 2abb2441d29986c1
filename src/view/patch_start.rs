//! The start of an agent's patch, for where there is no room for all of it.

use futures_util::TryStreamExt;
use towline_client::wire::api::{AgentId, DiffQuery};
use towline_client::{Client, Error};

pub struct PatchStart {
    pub text: String,
    pub is_cut: bool,
}

impl PatchStart {
    pub async fn read(client: &Client, id: AgentId, query: &DiffQuery, bytes_max: usize) -> Result<Self, Error> {
        let mut pieces = client.diff_with(id, query).await?;
        let mut patch = Vec::new();
        while patch.len() <= bytes_max
            && let Some(piece) = pieces.try_next().await?
        {
            patch.extend(piece);
        }
        let text = String::from_utf8_lossy(&patch[..patch.len().min(bytes_max)]).into();
        Ok(Self { text, is_cut: patch.len() > bytes_max })
    }
}
