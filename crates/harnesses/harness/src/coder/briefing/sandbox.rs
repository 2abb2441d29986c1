//! Tells the model what its sandbox is like.

use std::time::Duration;

use towline_wire::endpoint::Network;

use super::Surroundings;
use crate::{SandboxInfo, ToolContext};

/// The programs that a model would otherwise spend steps on looking for.
const PROGRAMS: &str = "git rg jq curl make cmake cc c++ python3 python pip uv poetry node npm pnpm yarn bun deno cargo go java \
mvn gradle dotnet ruby bundle php composer swift zig psql sqlite3";

const SCRIPT_TIME_MAX: Duration = Duration::from_secs(10);

/// The output of a script of Towline's own that only reads. A sandbox that has died shows at the first tool.
pub(super) async fn output_of(tool_context: &ToolContext, script: &str) -> Option<String> {
    Some(tool_context.link().exec(script, SCRIPT_TIME_MAX).await.ok()?.wait().await.ok()?.output)
}

pub(super) async fn describe(tool_context: &ToolContext, surroundings: &Surroundings) -> String {
    let script = format!("for it in {PROGRAMS}; do command -v $it >/dev/null && echo found $it; done");
    let output = output_of(tool_context, &script).await.unwrap_or_default();
    let found: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("found ")).collect();
    let programs = (!found.is_empty()).then(|| format!("Among the programs on your PATH: {}.", found.join(", ")));
    let lines = limits(&tool_context.sandbox_info).chain(programs).chain(surroundings.facts.iter().cloned());
    lines.map(|line| format!("- {line}\n")).collect()
}

fn limits(sandbox_info: &SandboxInfo) -> impl Iterator<Item = String> {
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
    let git = sandbox_info.publisher.as_ref().map(|_| {
        "The remote `origin` is the project's repository on GitHub, and takes pushes to your own branch only. Push, or \
        open a pull request, only when the user asks for it."
            .into()
    });
    [system.into(), network].into_iter().chain(git)
}
