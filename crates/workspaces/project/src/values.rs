//! The kinds of value in the file. Each is checked while it is parsed, so that its error has a line.

use serde::Deserialize;
use toml::Value;
use towline_wire::endpoint::Network;

const AGENTS: [&str; 5] = ["coder", "codex", "claude", "opencode", "program"];

/// Parses `--network`.
pub fn network(text: &str) -> Result<Network, &'static str> {
    let text = text.to_lowercase();
    let hosts: Vec<_> = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|host| !host.is_empty()).collect();
    match hosts[..] {
        ["public"] => Ok(Network::Public),
        ["none"] => Ok(Network::None),
        // Docker's network modes would otherwise be read as host names.
        _ if hosts.is_empty() || hosts.iter().any(|host| ["public", "none", "host", "bridge"].contains(host)) => {
            Err("write public, none, or hosts with commas between them")
        }
        _ => Ok(Network::Hosts(hosts.into_iter().map(String::from).collect())),
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_str().ok_or("write a string, in quotes")?.trim() {
            "" => Err("it is empty: give a value, or remove the line"),
            text if text.contains('\0') => Err("it holds a NUL character"),
            text => Ok(Self(text.into())),
        }
    }
}

/// A list, or one string.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Texts(pub Vec<String>);

impl TryFrom<Value> for Texts {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        values.into_iter().map(|value| Ok(Text::try_from(value)?.0)).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Text")]
pub struct Agent(pub String);

impl TryFrom<Text> for Agent {
    type Error = &'static str;

    fn try_from(Text(name): Text) -> Result<Self, Self::Error> {
        let known = AGENTS.into_iter().find(|known| known.eq_ignore_ascii_case(&name));
        known.map(|known| Self(known.into())).ok_or("write coder, codex, claude, opencode or program")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Texts")]
pub struct Hosts(pub Network);

impl TryFrom<Texts> for Hosts {
    type Error = &'static str;

    fn try_from(Texts(hosts): Texts) -> Result<Self, Self::Error> {
        if hosts.is_empty() { Ok(Network::None) } else { network(&hosts.join(",")) }.map(Self)
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Bring {
    pub paths: Vec<String>,
    pub nothing: bool,
}

impl TryFrom<Value> for Bring {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        Ok(match value {
            Value::Boolean(brings) => Self { paths: Vec::new(), nothing: !brings },
            paths => Self { paths: Texts::try_from(paths)?.0, nothing: false },
        })
    }
}

pub enum Variable {
    Value(String),
    /// With the name that the shell has for it.
    FromShell(String),
}

/// A table, or a list of what `--env` takes.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Variables(pub Vec<(String, Variable)>);

impl TryFrom<Value> for Variables {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let as_flag = |text: String| match text.split_once('=') {
            Some((name, value)) => (name.trim().to_owned(), Variable::Value(value.into())),
            None => (text.clone(), Variable::FromShell(text)),
        };
        let variables: Vec<_> = match value {
            Value::Table(table) => table.into_iter().map(in_table).collect::<Result<_, _>>()?,
            list => Texts::try_from(list)?.0.into_iter().map(as_flag).collect(),
        };
        match variables.iter().find(|(name, _)| name.is_empty() || name.contains(['=', '\0'])) {
            Some((name, _)) => Err(format!("{name:?} cannot name a variable")),
            None => Ok(Self(variables)),
        }
    }
}

fn in_table((name, value): (String, Value)) -> Result<(String, Variable), String> {
    let variable = match value {
        Value::String(text) => Some(Variable::Value(text)),
        Value::Integer(_) | Value::Boolean(_) => Some(Variable::Value(value.to_string())),
        Value::Table(table) if table.len() == 1 => {
            table.get("from").and_then(Value::as_str).map(|source| Variable::FromShell(source.trim().into()))
        }
        _ => None,
    };
    match variable {
        Some(variable) => Ok((name, variable)),
        None => Err(format!(
            "in `env`, {name} must be a string in quotes, or {{ from = \"NAME\" }} for a variable of the shell"
        )),
    }
}

#[test]
fn a_network_is_a_word_or_a_list() {
    assert_eq!(network(" None\r\n"), Ok(Network::None));
    assert_eq!(network("A.org, *.b.org,"), Ok(Network::Hosts(vec!["a.org".into(), "*.b.org".into()])));
    assert!(["", ",", "none,a.org", "host"].iter().all(|text| network(text).is_err()));
}
