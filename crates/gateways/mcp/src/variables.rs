//! `${VAR}` in the file's values, and keeping the secrets among them out of errors.

/// A variable holds a secret if its name has one of these.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];
/// Hiding a shorter value would garble ordinary words.
const SECRET_BYTES_MIN: usize = 6;

#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, value: &str) {
        if value.len() >= SECRET_BYTES_MIN {
            self.0.push(value.into());
            // One may be a part of another.
            self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    pub fn add_variable(&mut self, name: &str, value: &str) {
        if SECRET_WORDS.iter().any(|word| name.to_ascii_uppercase().contains(word)) {
            self.add(value);
        }
    }

    /// Makes text from a server fit for a terminal.
    pub fn clean(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
        text.replace('\t', " ").replace(|c: char| c.is_control() && c != '\n', "")
    }
}

/// Expands `${VAR}`, `${VAR:-default}` and `${env:VAR}`. As in a shell, the default also replaces an empty value.
pub fn expand(text: &str, lookup: &dyn Fn(&str) -> Option<String>, secrets: &mut Secrets) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((inside, after)) = opened.split_once('}')
    {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let name = name.strip_prefix("env:").unwrap_or(name).trim();
        let value = lookup(name).filter(|value| default.is_none() || !value.is_empty()).or(default.map(String::from));
        let value =
            value.ok_or_else(|| format!("the variable {name:?} is not set: set it, or give a default with :-"))?;
        secrets.add_variable(name, &value);
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once_and_secrets_are_hidden() {
        let known = [("A", "${B}"), ("EMPTY", ""), ("api_key", "hunter22")];
        let lookup = |name: &str| known.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let mut secrets = Secrets::default();
        let mut check = |text| expand(text, &lookup, &mut secrets);
        assert_eq!(check("${A}|${EMPTY}|${EMPTY:-x}|${B:-a:-b}|${B:-}|$A|${").unwrap(), "${B}||x|a:-b||$A|${");
        assert_eq!(check("--key=${env:api_key}").unwrap(), "--key=hunter22");
        assert!(check("${B}").unwrap_err().contains("\"B\" is not set"));
        assert_eq!(secrets.clean("bad\x1b key hunter22\r\n"), "bad key [hidden]\n");
    }
}
