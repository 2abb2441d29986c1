//! The system prompt: Towline's own, what this sandbox is like, the repository's instructions, and the caller's.

use towline_wire::endpoint::Network;

use crate::{SandboxInfo, ToolContext};

/// The rest of a longer `AGENTS.md` is left for the model to read itself.
const AGENTS_FILE_BYTES_MAX: usize = 32 << 10;

pub(super) async fn system(tool_context: &ToolContext, instructions: Option<&str>) -> String {
    let mut prompt =
        format!("{}\n# This sandbox\n\n{}\n", include_str!("system.md"), describe(&tool_context.sandbox_info));
    // A file that cannot be read gives no instructions, and a sandbox that has died shows at the first tool.
    if let Some(mut text) =
        tool_context.sandbox_info.project.read_text("AGENTS.md", AGENTS_FILE_BYTES_MAX + char::MAX.len_utf8()).await
    {
        if text.len() > AGENTS_FILE_BYTES_MAX {
            text.truncate(text.floor_char_boundary(AGENTS_FILE_BYTES_MAX));
            text += "\n[The file is cut here. Read the rest before you begin.]";
        }
        prompt += &format!("\n# The project's instructions, from /workspace/AGENTS.md\n\n{}\n", text.trim());
    }
    if let Some(text) = instructions {
        prompt += &format!("\n# The user's standing instructions\n\n{}\n", text.trim());
    }
    prompt
}

fn describe(sandbox_info: &SandboxInfo) -> String {
    let system = match sandbox_info.system_is_writable {
        true => "You are root, and may install system packages.",
        false => "System folders are read-only, so install what you need in the project or in your home.",
    };
    let by_proxy = "through the proxy in HTTP_PROXY and HTTPS_PROXY, which most tools use by themselves. There is no DNS, \
        SSH or other route. If the proxy refuses a host, tell the user, and do not look for a way round it.";
    let network = match &sandbox_info.network {
        Network::Public => format!("You reach the public internet {by_proxy}"),
        Network::Hosts(hosts) => format!("You reach only {}, {by_proxy}", hosts.join(", ")),
        Network::None => "There is no network: work with what is installed, and say so if something is missing.".into(),
    };
    let git = sandbox_info.publisher.as_ref().map_or("", |_| {
        " The remote `origin` is the project's repository on GitHub, and takes pushes to your own branch only. Push, or \
        open a pull request, only when the user asks for it."
    });
    format!("{system} {network}{git}")
}
