//! Ids, shortened and found again.

use std::fmt::{self, Display};
use std::str::FromStr;

use anyhow::Result;
use towline_client::wire::api::Agent;
use towline_client::{Client, Listing};

use crate::print::text;

/// How much of an id is shown.
pub const SHORT_ID_CHARS: usize = 8;
/// How many candidates an error names.
const CANDIDATES_MAX: usize = 5;

pub fn short(id: impl Display) -> String {
    id.to_string().chars().take(SHORT_ID_CHARS).collect()
}

/// The start of a UUID in its usual form, from any letter case, with or without the hyphens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prefix(String);

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.trim().replace('-', "").to_ascii_lowercase();
        if !(1..=32).contains(&digits.len()) || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err("an id is hexadecimal, such as 3f9a1c2e: `towline ls` lists the agents");
        }
        let hyphen = |index| matches!(index, 8 | 12 | 16 | 20).then_some('-');
        Ok(Self(
            digits.chars().enumerate().flat_map(|(index, digit)| hyphen(index).into_iter().chain([digit])).collect(),
        ))
    }
}

impl Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Prefix {
    pub fn matches(&self, id: impl Display) -> bool {
        id.to_string().starts_with(&self.0)
    }

    pub async fn agent(&self, client: &Client) -> Result<Agent> {
        self.find(client).await?.map_err(anyhow::Error::msg)
    }

    /// The inner error says why this is not the id of exactly one agent.
    pub async fn find(&self, client: &Client) -> Result<Result<Agent, String>> {
        let mut agents = client.agents(&Listing::default().prefix(&self.0).limit(CANDIDATES_MAX)).await?.agents;
        Ok(Err(match agents.len() {
            1 => return Ok(Ok(agents.remove(0))),
            0 if client.orphans().await.is_ok_and(|orphans| orphans.iter().any(|orphan| self.matches(orphan.id))) => {
                format!("the store does not have agent {self}, but its files are kept: `towline orphans adopt {self}`")
            }
            0 => format!("no agent has an id that starts with {self}: `towline ls` lists them"),
            _ => {
                let list = agents.iter().map(|agent| format!("\n  {}  {}", agent.id, text::one_line(&agent.title)));
                let list: String = list.collect();
                format!("several agents have an id that starts with {self}: give more of it{list}")
            }
        }))
    }
}

#[test]
fn an_id_is_taken_as_people_copy_it() {
    let prefix = |text: &str| text.parse::<Prefix>().map(|prefix| prefix.0).ok();
    assert_eq!(prefix(" 3F9A1C2E-0B\r\n").unwrap(), "3f9a1c2e-0b");
    assert_eq!(prefix("3f9a1c2e0b").unwrap(), "3f9a1c2e-0b");
    assert_eq!([prefix(""), prefix("-"), prefix("fix it"), prefix(&"a".repeat(33))], [None, None, None, None]);
}
