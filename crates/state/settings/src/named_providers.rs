//! The providers that are named in the settings file's `[providers.NAME]`, and in `TOWLINE_PROVIDER_NAME_…` variables.

use std::collections::BTreeMap;

use toml::Value;
use towline_model::{BEARER, NamedProvider};

const PROVIDERS_MAX: usize = 64;

const VARIABLE_PREFIX: &str = "TOWLINE_PROVIDER_";

const KEYS: [&str; 5] = ["api", "base_url", "api_key", "auth_token", "headers"];

/// One provider's settings by their keys, none of them empty.
type Fields = BTreeMap<&'static str, Value>;

/// The table is read by hand, since a parser's errors quote the values that they reject, and these may be secret.
pub(crate) fn read(
    file: Option<Value>,
    variables: impl Iterator<Item = (String, String)>,
) -> Result<Vec<NamedProvider>, String> {
    let mut providers = of_file(file)?;
    for (name, given) in of_variables(variables)? {
        let fields = providers.entry(name).or_default();
        let address = |fields: &Fields| Some(fields.get("base_url")?.as_str()?.trim().trim_end_matches('/').to_owned());
        // The file's secrets go only to the file's address.
        if address(&given).zip(address(fields)).is_some_and(|(new, old)| new != old) {
            fields.retain(|key, _| *key == "api");
        }
        if given.contains_key("api_key") || given.contains_key("auth_token") {
            fields.retain(|key, _| !matches!(*key, "api_key" | "auth_token"));
        }
        fields.extend(given);
    }
    if providers.len() > PROVIDERS_MAX {
        return Err(format!("the settings name {} providers, and may name {PROVIDERS_MAX}", providers.len()));
    }
    let check = |(name, fields): (String, Fields)| provider(&name, &fields).map_err(|cause| blame(&name, &cause));
    providers.into_iter().map(check).collect()
}

fn blame(name: &str, cause: &str) -> String {
    let variables = format!("{VARIABLE_PREFIX}{}_*", name.to_uppercase().replace('-', "_"));
    format!("[providers.{name}] in settings.toml (or {variables}): {cause}")
}

fn is_blank(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().is_empty())
}

fn of_file(file: Option<Value>) -> Result<BTreeMap<String, Fields>, String> {
    let not_tables = || "in settings.toml, each provider is a table: begin it with a line such as [providers.work]";
    let mut providers = BTreeMap::new();
    let Some(file) = file else { return Ok(providers) };
    for (name, table) in file.as_table().ok_or_else(not_tables)? {
        let name = name.trim().to_lowercase();
        let mut fields = Fields::new();
        for (key, value) in table.as_table().ok_or_else(not_tables)?.iter().filter(|(_, value)| !is_blank(value)) {
            let unknown = || blame(&name, &format!("{key:?} is not one of {}", KEYS.join(", ")));
            fields.insert(KEYS.into_iter().find(|known| known == key).ok_or_else(unknown)?, value.clone());
        }
        if providers.insert(name.clone(), fields).is_some() {
            return Err(blame(&name, "it is there twice, as names have no letter case"));
        }
    }
    Ok(providers)
}

fn of_variables(variables: impl Iterator<Item = (String, String)>) -> Result<BTreeMap<String, Fields>, String> {
    let mut providers = BTreeMap::<_, Fields>::new();
    for (variable, value) in variables.filter(|(_, value)| !value.trim().is_empty()) {
        let Some(rest) = variable.strip_prefix(VARIABLE_PREFIX).map(str::to_lowercase) else { continue };
        let split = |key| Some((rest.strip_suffix(key)?.strip_suffix('_')?, key));
        let unknown =
            || format!("{variable} must end in a provider's name and one of {}", KEYS.join(", ").to_uppercase());
        let (name, key) = KEYS.into_iter().find_map(split).ok_or_else(unknown)?;
        providers.entry(name.replace('_', "-")).or_default().insert(key, value.into());
    }
    Ok(providers)
}

fn provider(name: &str, fields: &Fields) -> Result<NamedProvider, String> {
    let text = |key| fields.get(key).map(|value| value.as_str().ok_or(format!("{key} must be in quotes"))).transpose();
    let format = text("api")?.unwrap_or_default().parse().map_err(|known| format!("api must be {known}"))?;
    let base_url = text("base_url")?.ok_or("base_url is missing")?;
    let key = match (text("api_key")?, text("auth_token")?) {
        (Some(_), Some(_)) => return Err("give api_key or auth_token, not both".into()),
        (key, token) => key.map(str::to_owned).or(token.map(bearer)),
    };
    let unreadable = "headers must be a table of texts, or lines such as `Name: value`";
    let headers = fields.get("headers").map_or(Some(Vec::new()), headers).ok_or(unreadable)?;
    NamedProvider::new(name, format, base_url, key.as_deref(), &headers)
}

/// A token as a key that is sent as a bearer token.
pub(crate) fn bearer(token: &str) -> String {
    let token = token.trim();
    format!("{BEARER}{}", token.strip_prefix(BEARER).unwrap_or(token))
}

fn headers(given: &Value) -> Option<Vec<(String, String)>> {
    match given {
        Value::Table(table) => table.iter().map(|(name, value)| Some((name.clone(), value.as_str()?.into()))).collect(),
        Value::String(text) => {
            let lines = text.lines().filter(|line| !line.trim().is_empty());
            lines.map(|line| line.split_once(':').map(|(name, value)| (name.into(), value.into()))).collect()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(file: &str, variables: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let file = toml::from_str::<toml::Table>(file).unwrap().remove("providers");
        let providers = read(file, variables.iter().map(|(name, value)| (name.to_string(), value.to_string())))?;
        Ok(providers.iter().map(|provider| provider.name().to_owned()).collect())
    }

    const WORK: &str = "[providers.Work]\napi = ' Chat '\nbase_url = 'https://a.test/v1'\n";

    #[test]
    fn providers_come_from_the_file_and_from_variables() {
        let variables = [
            ("TOWLINE_PROVIDER_MY_API_API", "messages"),
            ("TOWLINE_PROVIDER_MY_API_BASE_URL", "http://b.test"),
            ("TOWLINE_PROVIDER_MY_API_HEADERS", "A: 1\r\nB: 2\r\n"),
            ("TOWLINE_PROVIDER_WORK_AUTH_TOKEN", "token"),
            ("TOWLINE_PROVIDER_UNSET_API_KEY", " "),
        ];
        assert_eq!(names(&format!("{WORK}api_key = 'key'"), &variables).unwrap(), ["my-api", "work"]);
    }

    #[test]
    fn a_mistake_is_named_and_no_value_is_quoted() {
        for (file, cause) in [
            ("providers = 'hunter2'".into(), "each provider is a table"),
            ("providers.work = 'hunter2'".into(), "each provider is a table"),
            (WORK.replace("Work", "openai"), "none of anthropic, openai"),
            (WORK.replace("Chat", "hunter2"), "api must be messages, chat or responses"),
            (WORK.replace("https://", "hunter2@"), "base_url is not an http"),
            (format!("{WORK}{}", WORK.to_lowercase()), "twice"),
            (format!("{WORK}key = 'hunter2'"), "\"key\" is not one of"),
            (format!("{WORK}api_key = ['hunter2']"), "api_key must be in quotes"),
            (format!("{WORK}api_key = 'hunter2'\nauth_token = 'hunter2'"), "not both"),
            (format!("{WORK}auth_token = 'sk-ant-oat01-hunter2'"), "Claude subscription"),
            (format!("{WORK}headers = 'hunter2'"), "headers must be"),
            (format!("{WORK}headers.Host = 'hunter2'"), "host is Towline's"),
            (format!("{WORK}headers.a = \"hunter2\\nb: c\""), "the header a holds characters"),
            (format!("{WORK}api_key = 'hunter2'\nheaders.Authorization = 'hunter2'"), "authorization is given twice"),
        ] {
            let error = names(&file, &[]).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{file}: {error}");
        }
        assert!(names("", &[("TOWLINE_PROVIDER_WORK_KEY", "x")]).unwrap_err().contains("API_KEY"));
    }
}
