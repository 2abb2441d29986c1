//! Two MCP servers, each as its entry in an `mcpServers` file.

use std::path::Path;

use serde_json::{Value, json};

const SMALL: &str = r#"
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { reply '"result":{"content":[{"type":"text","text":"'"$1"'"}]}'; }
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}}' "$1"; }
member() { printf '%s\n' "$line" | sed -n 's/.*"'"$1"'":"\{0,1\}\([^",}]*\).*/\1/p'; }
while read -r line; do
    id=$(member id)
    case $(member method):$(member name):$(member cursor) in
    initialize:*) reply '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{},"resources":{}},"serverInfo":{"name":"small","version":"1"}}' ;;
    tools/list::) reply '"result":{"tools":['"$(tool greet),$(tool grow)"'],"nextCursor":"2"}' ;;
    tools/list:*) reply '"result":{"tools":['"$(tool die)$more"']}' ;;
    tools/call:greet:) say "$GREETING, $(member who)$CARGO_PKG_NAME" ;;
    tools/call:grow:) more=,$(tool grown); say grew; echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}' ;;
    tools/call:die:) exit 1 ;;
    resources/list:*) reply '"result":{"resources":[{"uri":"note://'"$GREETING"'","name":"note"}]}' ;;
    resources/read:*) reply '"result":{"contents":[{"uri":"'"$(member uri)"'","text":"'"$GREETING"'"}]}' ;;
    tools/call:*) reply '"error":{"code":-32001,"message":"not yet ripe"}' ;;
    esac
done
"#;

/// A shell script. It lists its tools on two pages, and has the resource `note://GREETING`.
///
/// `greet` answers `{"who":"Ada"}` with `GREETING, Ada`, and with more if it has inherited Cargo's variables. `grow`
/// adds the tool `grown`, which answers with an error. `die` exits.
pub fn small_mcp_server(greeting: &str) -> Value {
    json!({ "command": "sh", "args": ["-c", SMALL], "env": { "GREETING": greeting } })
}

/// npm's `@modelcontextprotocol/server-everything`. Panics if it is not installed.
pub fn real_mcp_server() -> Value {
    let program =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/mcp/node_modules/.bin/mcp-server-everything");
    json!({ "command": program.canonicalize().expect("run `npm ci --prefix tests/mcp` first") })
}
