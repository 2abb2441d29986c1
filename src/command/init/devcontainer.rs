//! Takes the image, the variables and the commands of a `devcontainer.json`, whose format containers.dev describes.

use std::fs;

use anyhow::Result;
use serde_json::{Map, Value};
use towline_checkout::Checkout;

use super::Draft;

/// In the order in which the specification looks for one.
const PLACES: [&str; 3] =
    [".devcontainer/devcontainer.json", ".devcontainer.json", ":(glob).devcontainer/*/devcontainer.json"];
const FILE_BYTES_MAX: u64 = 1 << 20;
/// They mean nothing to an agent.
const IGNORED: [&str; 3] = ["$schema", "name", "customizations"];

pub fn read(checkout: &Checkout, draft: &mut Draft) -> Result<()> {
    let mut files = Vec::new();
    for place in PLACES {
        files.extend(checkout.files(&[place.into()])?);
    }
    let Some((file, others)) = files.split_first() else { return Ok(()) };
    draft.unused.extend(others.iter().map(|other| format!("{}: {} comes first.", other.display(), file.display())));
    let name = file.display().to_string();
    let settings = match parse(&checkout.root().join(file)) {
        Ok(settings) => settings,
        Err(cause) => {
            draft.unused.push(format!("{name}: {cause}."));
            return Ok(());
        }
    };
    let mut commands = [None, None];
    for (key, value) in &settings {
        let taken = match key.as_str() {
            "image" => value.as_str().and_then(expand).map(|image| draft.image = Some(image)),
            "containerEnv" | "remoteEnv" => value.as_object().map(|variables| take_variables(key, variables, draft)),
            "onCreateCommand" => command(value).map(|command| commands[0] = Some(command)),
            "updateContentCommand" => command(value).map(|command| commands[1] = Some(command)),
            "postCreateCommand" => command(value).map(|command| draft.setup = Some(command)),
            key => IGNORED.contains(&key).then_some(()),
        };
        let why = match key.as_str() {
            _ if taken.is_some() => continue,
            "build" | "dockerFile" | "dockerComposeFile" => "Towline builds no image. Build it, and name it as `image`",
            "features" => "install those tools in `prepare`",
            "forwardPorts" | "appPort" => "`towline forward` reaches any port",
            "mounts" => "lend folders with `mounts`",
            _ => "Towline has no such setting, or cannot fill in its value",
        };
        draft.unused.push(format!("`{key}` of {name}: {why}."));
    }
    // They may install the tools that the lock files need.
    draft.prepare.splice(..0, commands.into_iter().flatten().map(|command| format!("( {command} )")));
    draft.inputs.extend((!draft.prepare.is_empty()).then(|| name.clone()));
    draft.sources.push(name);
    Ok(())
}

fn parse(path: &std::path::Path) -> Result<Map<String, Value>, String> {
    if !fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= FILE_BYTES_MAX) {
        return Err("it is no small, regular file".into());
    }
    let text = crate::typed::clean(&fs::read_to_string(path).map_err(|error| error.to_string())?);
    jsonc_parser::parse_to_serde_value(&text, &Default::default()).map_err(|error| error.to_string())
}

/// `None` if it has a variable that only an editor or the user's machine could fill in.
fn expand(text: &str) -> Option<String> {
    let text = text.replace("${containerWorkspaceFolder}", "/workspace");
    let is_open = ["${local", "${container", "${env:", "${devcontainerId"].iter().any(|start| text.contains(start));
    (!is_open).then_some(text)
}

fn take_variables(key: &str, variables: &Map<String, Value>, draft: &mut Draft) {
    for (name, value) in variables {
        let text = value.as_str();
        let source = text
            .and_then(|text| text.strip_prefix("${localEnv:")?.strip_suffix('}'))
            .filter(|it| !it.contains([':', '}']));
        let from_shell = source.map(|source| toml::Table::from_iter([("from".into(), source.into())]).into());
        match from_shell.or_else(|| text.and_then(expand).map(toml::Value::from)) {
            Some(value) => drop(draft.env.insert(name.clone(), value)),
            None => draft.unused.push(format!("{name} of `{key}`: its value is made from other variables.")),
        }
    }
}

/// A string is for a shell, a list is one program's words, and an object has several of either.
fn command(value: &Value) -> Option<String> {
    let script = match value {
        Value::String(script) => expand(script)?,
        Value::Array(words) => {
            let words = words.iter().map(|word| expand(word.as_str()?)).collect::<Option<Vec<_>>>()?;
            shlex::try_join(words.iter().map(String::as_str)).ok()?
        }
        Value::Object(commands) => {
            commands.values().map(|it| Some(format!("( {} )", command(it)?))).collect::<Option<Vec<_>>>()?.join(" && ")
        }
        _ => return None,
    };
    Some(script).filter(|script| !script.trim().is_empty())
}
