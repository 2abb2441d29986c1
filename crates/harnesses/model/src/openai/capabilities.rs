//! What each generation of OpenAI's models accepts in Chat Completions.

use crate::Effort;

/// The newest model that takes tools in Chat Completions without having its reasoning turned off.
pub(crate) const DEFAULT_MODEL: &str = "gpt-5.5";

/// From this version on, a request with tools is refused if it names an effort.
const TOOLS_EXCLUDE_EFFORT_SINCE: (u8, u8) = (5, 4);
/// From this version on, a request with tools is refused unless it turns reasoning off.
const TOOLS_EXCLUDE_REASONING_SINCE: (u8, u8) = (5, 6);

#[derive(Clone, Copy)]
pub(crate) enum Gpt {
    /// `o3`, `o4-mini` and the like.
    OSeries,
    Numbered {
        version: (u8, u8),
        small: bool,
        /// ChatGPT's variant, which has a short context and no choice of effort.
        chat: bool,
    },
}

impl Gpt {
    /// Reads names such as `gpt-5.4-mini`, `o3` and `openai/gpt-4o`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.rsplit('/').next()?.to_ascii_lowercase();
        if matches!(name.split('-').next(), Some("o1" | "o3" | "o4")) {
            return Some(Self::OSeries);
        }
        let number = name.strip_prefix("gpt-")?.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let (major, minor) = number.split_once('.').unwrap_or((number, "0"));
        Some(Self::Numbered {
            version: (major.parse().ok()?, minor.parse().ok()?),
            small: name.contains("mini") || name.contains("nano"),
            chat: name.contains("chat"),
        })
    }

    pub fn context_tokens(self) -> Option<u64> {
        match self {
            Self::OSeries => Some(200_000),
            Self::Numbered { chat: true, .. } => None,
            Self::Numbered { version: (4, 1), .. } => Some(1_000_000),
            Self::Numbered { version, small: false, .. } if version >= (5, 4) => Some(922_000),
            Self::Numbered { version, .. } => (version >= (5, 0)).then_some(272_000),
        }
    }
}

/// The `reasoning_effort` nearest to `effort` that the model accepts.
pub(super) fn reasoning_effort(name: &str, effort: Option<Effort>, has_tools: bool) -> Option<&'static str> {
    // A name with a slash goes to a router, which calls the model through another API with no such rules.
    let restricted = has_tools && !name.contains('/');
    let (least, most) = match Gpt::named(name) {
        None => ("none", "high"),
        Some(Gpt::OSeries) => ("low", "high"),
        Some(Gpt::Numbered { version, chat, .. }) => match version {
            _ if chat || version < (5, 0) => return None,
            _ if restricted && version >= TOOLS_EXCLUDE_REASONING_SINCE => return Some("none"),
            _ if restricted && version >= TOOLS_EXCLUDE_EFFORT_SINCE && effort != Some(Effort::None) => return None,
            (5, 0) => ("minimal", "high"),
            (5, 1) => ("none", "high"),
            _ => ("none", "xhigh"),
        },
    };
    Some(match effort? {
        Effort::None => least,
        Effort::Low => "low",
        Effort::Medium => "medium",
        Effort::High => "high",
        Effort::Max => most,
    })
}
