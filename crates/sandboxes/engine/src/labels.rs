//! What is written on every container, pod, volume and claim, and is all that another server knows of it.

use towline_runtime::Error;

pub const DEPLOYMENT: &str = "towline/deployment";
const SANDBOX: &str = "towline/sandbox";
const INCARNATION: &str = "towline/incarnation";
const INSTANCE: &str = "towline/life";
const FENCE: &str = "towline/fence";

/// Kubernetes takes no longer label.
const VALUE_BYTES_MAX: usize = 63;

#[derive(Clone, Debug, PartialEq)]
pub struct Labels {
    pub deployment: String,
    pub sandbox: String,
    /// Of the server that made the resource.
    pub incarnation: String,
    /// New for each start, so that an instance finds what it made even if the engine's answer was lost.
    pub instance: String,
    pub fence: u64,
}

pub fn check_value(text: &str) -> Result<(), Error> {
    let plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if plain && (1..=VALUE_BYTES_MAX).contains(&text.len()) && text.trim_matches('-') == text {
        return Ok(());
    }
    Err(Error::Invalid(format!("{text:?} cannot be a label: use up to {VALUE_BYTES_MAX} of a-z, 0-9 and inner dashes")))
}

/// What the engine calls a sandbox's container and files. It gives a name to one container at a time, and that is
/// what keeps two servers from running one sandbox.
pub fn engine_name(deployment: &str, sandbox: &str) -> String {
    format!("towline-{deployment}-{sandbox}")
}

impl Labels {
    pub fn read<'a>(get: impl Fn(&str) -> Option<&'a String>) -> Option<Self> {
        Some(Self {
            deployment: get(DEPLOYMENT)?.clone(),
            sandbox: get(SANDBOX)?.clone(),
            incarnation: get(INCARNATION)?.clone(),
            instance: get(INSTANCE)?.clone(),
            fence: get(FENCE)?.parse().ok()?,
        })
    }

    pub fn written<Map: FromIterator<(String, String)>>(&self) -> Map {
        let pairs = [
            (DEPLOYMENT, &self.deployment),
            (SANDBOX, &self.sandbox),
            (INCARNATION, &self.incarnation),
            (INSTANCE, &self.instance),
            (FENCE, &self.fence.to_string()),
        ];
        pairs.into_iter().map(|(name, value)| (name.to_owned(), value.clone())).collect()
    }
}
