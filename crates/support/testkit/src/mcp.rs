//! MCP servers, each as its entry in an `mcpServers` file.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

const SMALL: &str = r#"
reply() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { reply '"result":{"content":[{"type":"text","text":"'"$1"'"}]}'; }
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}}' "$1"; }
changed() { printf '{"jsonrpc":"2.0","method":"notifications/%s/list_changed"}\n' "$1"; }
member() { printf '%s\n' "$line" | sed -n 's/.*"'"$1"'":"\{0,1\}\([^",}]*\).*/\1/p'; }
while read -r line; do
    id=$(member id)
    case $(member method):$(member name):$(member cursor) in
    initialize:*) reply '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{},"resources":{}},"serverInfo":{"name":"small","version":"1"}}' ;;
    tools/list::) reply '"result":{"tools":['"$(tool greet),$(tool grow)"'],"nextCursor":"2"}' ;;
    tools/list:*) reply '"result":{"tools":['"$(tool die)$more"']}' ;;
    tools/call:greet:) if [ "$(member who)" = nobody ]; then waiting=$id; changed resources; else say "$GREETING, $(member who)$CARGO_PKG_NAME"; fi ;;
    notifications/cancelled:*) [ "$(member requestId)" != "$waiting" ] || changed tools ;;
    tools/call:grow:) more=,$(tool grown); say grew; changed tools ;;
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
///
/// A greeting for `nobody` gets no answer. The server says that its resources have changed when that call comes, and
/// that its tools have when it is cancelled.
pub fn small_mcp_server(greeting: &str) -> Value {
    json!({ "command": "sh", "args": ["-c", SMALL], "env": { "GREETING": greeting } })
}

/// npm's `@modelcontextprotocol/server-everything`.
pub fn real_mcp_server() -> Value {
    json!({ "command": mcp_program("node_modules/.bin/mcp-server-everything") })
}

/// A file in `tests/mcp`. Panics if that folder's packages are not installed.
pub fn mcp_program(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/mcp");
    assert!(folder.join("node_modules").is_dir(), "run `npm ci --prefix tests/mcp` first");
    folder.join(name).canonicalize().expect("the program is there")
}
