//! The `mcpServers` file, as the common MCP clients write it. Keys that only they use are ignored.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncReadExt;

use crate::Error;
use crate::variables::{Secrets, expand};

/// Some clients keep their history in the same file.
const FILE_BYTES_MAX: u64 = 16 << 20;
const SERVERS_MAX: usize = 64;

pub struct Entry {
    pub name: String,
    pub transport: Transport,
    pub secrets: Secrets,
}

pub enum Transport {
    Program(Program),
    Http { url: Url, headers: HeaderMap },
}

pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a command or a url")]
struct RawEntry {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    // These are plain values, so that no error of serde's quotes a secret.
    #[serde(default)]
    args: Value,
    #[serde(default)]
    env: Value,
    #[serde(default)]
    headers: Value,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
}

pub async fn read(path: &Path) -> Result<Vec<Entry>, Error> {
    let in_file = |cause: String| Error::File { path: path.into(), cause: Secrets::default().clean(&cause) };
    let mut text = String::new();
    let reading = async { tokio::fs::File::open(path).await?.take(FILE_BYTES_MAX + 1).read_to_string(&mut text).await };
    if reading.await.map_err(|error| in_file(error.to_string()))? as u64 > FILE_BYTES_MAX {
        return Err(in_file(format!("it is over {} MiB", FILE_BYTES_MAX >> 20)));
    }
    parse(&text).map_err(in_file)
}

fn parse(text: &str) -> Result<Vec<Entry>, String> {
    let file: Value = jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())
        .map_err(|error| format!("it is not JSON: {error}"))?;
    let servers = ["mcpServers", "servers"].into_iter().find_map(|key| file[key].as_object());
    let servers = servers.ok_or(r#"it should hold {"mcpServers": {"NAME": {"command": …}}}"#)?;
    let enabled: Vec<_> = servers.iter().filter(|(_, raw)| raw["disabled"] != true).collect();
    if enabled.len() > SERVERS_MAX {
        return Err(format!("it has over {SERVERS_MAX} servers: disable some"));
    }
    let entry = |(name, raw): (&String, &Value)| {
        let mut secrets = Secrets::default();
        let transport = parse_transport(raw, &mut secrets).map_err(|cause| format!("server {name:?}: {cause}"))?;
        Ok(Entry { name: name.trim().replace(char::is_control, ""), transport, secrets })
    };
    enabled.into_iter().map(entry).collect()
}

fn parse_transport(raw: &Value, secrets: &mut Secrets) -> Result<Transport, String> {
    let raw: RawEntry = serde_path_to_error::deserialize(raw).map_err(|error| error.to_string())?;
    let mut expand_variables = |text: &str| expand(text, &|name| std::env::var(name).ok(), secrets);
    let kind = raw.kind.map(|kind| kind.trim().to_ascii_lowercase().replace(['-', '_'], ""));
    match (kind.as_deref(), raw.command, raw.url) {
        (None | Some("stdio"), Some(command), _) => {
            let program = Program {
                command: expand_variables(command.trim())?,
                args: list(&raw.args)?.iter().map(|argument| expand_variables(argument)).collect::<Result<_, _>>()?,
                env: table("env", &raw.env, &mut expand_variables)?.into_iter().collect(),
                cwd: raw.cwd.map(|cwd| expand_variables(cwd.trim())).transpose()?.filter(|cwd| !cwd.is_empty()),
            };
            program.env.iter().for_each(|(name, value)| secrets.add_variable(name, value));
            Ok(Transport::Program(program))
        }
        (None | Some("http" | "streamablehttp"), _, Some(url)) => {
            let url = expand_variables(&url)?;
            let headers = table("headers", &raw.headers, &mut expand_variables)?;
            http(&url, headers, secrets)
        }
        (None | Some("stdio" | "http" | "streamablehttp"), ..) => {
            Err("it needs a \"command\" (type stdio) or a \"url\" (type http)".into())
        }
        (Some(kind), ..) => Err(format!("the type {kind:?} is not supported: use \"stdio\" or \"http\"")),
    }
}

fn http(url: &str, raw: BTreeMap<String, String>, secrets: &mut Secrets) -> Result<Transport, String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("its url should start with http:// or https://")?;
    // Services put keys in the path as well as in the query.
    for part in [Some(url.as_str()), Some(url.path()), url.query(), url.password()].into_iter().flatten() {
        secrets.add(part);
    }
    let mut headers = HeaderMap::new();
    for (name, value) in raw {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut header) =
            header.ok_or_else(|| format!("the header {name:?} has a character that HTTP forbids"))?;
        header.set_sensitive(true);
        headers.insert(name, header);
        secrets.add(value.split_whitespace().last().unwrap_or_default());
    }
    Ok(Transport::Http { url, headers })
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn list(args: &Value) -> Result<Vec<String>, &'static str> {
    match args {
        Value::Null => Some(Vec::new()),
        _ => args.as_array().and_then(|args| args.iter().map(scalar).collect()),
    }
    .ok_or("\"args\" should be a list of strings")
}

fn table(
    key: &str,
    table: &Value,
    expand_variables: &mut dyn FnMut(&str) -> Result<String, String>,
) -> Result<BTreeMap<String, String>, String> {
    let wrong = || format!("{key:?} should be an object of strings");
    if table.is_null() {
        return Ok(BTreeMap::new());
    }
    let pairs = table.as_object().ok_or_else(wrong)?.iter().filter(|(_, value)| !value.is_null());
    pairs.map(|(name, value)| Ok((name.trim().into(), expand_variables(&scalar(value).ok_or_else(wrong)?)?))).collect()
}
