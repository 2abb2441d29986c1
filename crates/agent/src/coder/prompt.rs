//! The system prompt: Towline's own, then the repository's, then the caller's.

use towline_proxy::Link;

/// The rest of a longer `AGENTS.md` is left for the model to read itself.
const AGENTS_FILE_BYTES_MAX: usize = 32 << 10;

pub(super) async fn system(link: &Link, instructions: Option<&str>) -> String {
    let mut prompt = include_str!("system.md").to_owned();
    // A file that cannot be read gives no instructions, and a sandbox that has died shows at the first tool.
    if let Ok(Some(text)) = link.read_text("AGENTS.md", AGENTS_FILE_BYTES_MAX).await {
        prompt += &format!("\n# The project's instructions, from /workspace/AGENTS.md\n\n{}\n", text.trim());
    }
    if let Some(text) = instructions {
        prompt += &format!("\n# The user's standing instructions\n\n{}\n", text.trim());
    }
    prompt
}
