//! The list on a terminal: those who need their user, then those at work, then the newest others.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use towline_client::wire::api::{Agent, AgentList, Attention};
use towline_client::{Client, Error, Listing};

use super::filter::Selection;
use super::table;
use crate::print::{Line, Tone};

/// How many of each group are fetched. It is more than are shown, so that a question outranks newer unseen work.
const FETCHED_MAX: usize = 100;
/// How many are shown of those who need their user, and of those at work. The others fill the list up to as many.
const SHOWN_MAX: usize = 20;
/// How many of the others are shown however long the list is already.
const OTHERS_MIN: usize = 5;

pub struct Overview {
    pub agents: Vec<Agent>,
    /// Whether the server has no further ones.
    pub is_complete: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    NeedsUser,
    AtWork,
    Other,
}

fn group(agent: &Agent) -> Group {
    match agent.attention {
        Some(_) => Group::NeedsUser,
        None if agent.status.is_active() => Group::AtWork,
        None => Group::Other,
    }
}

impl Overview {
    pub fn of(agents: Vec<Agent>) -> Self {
        Self { agents, is_complete: true }
    }

    /// One page of each group, so it takes the same time however many agents there are.
    pub async fn fetch(client: &Client, selection: &Selection<'_>) -> Result<Self, Error> {
        let (newest, needing, working) = tokio::try_join!(
            page(client, Some(selection.listing())),
            page(client, Some(selection.listing().needing_attention())),
            page(client, selection.at_work()),
        )?;
        // An agent may be on several pages, and have changed between them.
        let mut agents: Vec<_> = [newest.agents, needing.agents, working.agents].into_iter().flatten().collect();
        agents.sort_by_key(|agent| agent.updated_at);
        let by_id: BTreeMap<_, _> = agents.into_iter().map(|agent| (agent.id, agent)).collect();
        Ok(Self { agents: by_id.into_values().collect(), is_complete: newest.next.is_none() })
    }

    fn sorted(&self) -> Vec<&Agent> {
        let mut agents: Vec<_> = self.agents.iter().collect();
        agents.sort_by_key(|agent| (group(agent), agent.attention, Reverse(agent.created_at), agent.id));
        agents
    }

    pub fn whole(&self, columns: usize) -> Vec<Line> {
        table::fitted(&self.sorted(), columns)
    }

    /// At most `lines_max` lines, of which the last says so if agents are left out.
    pub fn bounded(&self, columns: usize, lines_max: usize) -> Vec<Line> {
        let sorted = self.sorted();
        let of = |wanted| sorted.iter().copied().filter(move |agent| group(agent) == wanted);
        let mut shown: Vec<_> = of(Group::NeedsUser).take(SHOWN_MAX).chain(of(Group::AtWork).take(SHOWN_MAX)).collect();
        shown.extend(of(Group::Other).take(SHOWN_MAX.saturating_sub(shown.len()).max(OTHERS_MIN)));
        // Besides the agents there are the heading and that last line.
        while !shown.is_empty() && shown.iter().map(|agent| table::height(agent)).sum::<usize>() + 2 > lines_max {
            shown.remove(least_needed(&shown));
        }
        let mut lines = table::fitted(&shown, columns);
        let has_more = |wanted| of(wanted).count() > shown.iter().filter(|agent| group(agent) == wanted).count();
        let more = if has_more(Group::NeedsUser) {
            Line::of(Tone::Warning, "… and more that need you: `towline ls --all` lists every agent.")
        } else if shown.len() < sorted.len() || !self.is_complete {
            Line::of(Tone::Dim, "… and more: `towline ls --all` lists every agent.")
        } else {
            return lines;
        };
        lines.push(more.clipped(columns));
        lines
    }
}

/// The index of the agent that gives way on a short screen. Unseen work and agents at work share what room there is.
fn least_needed(shown: &[&Agent]) -> usize {
    let is_unseen = |agent: &&Agent| agent.attention == Some(Attention::Unseen);
    let at_work = shown.iter().filter(|agent| group(agent) == Group::AtWork).count();
    let last = shown.len() - 1;
    let is_crowding = group(shown[last]) == Group::AtWork && shown.iter().copied().filter(is_unseen).count() > at_work;
    shown.iter().rposition(is_unseen).filter(|_| is_crowding).unwrap_or(last)
}

async fn page(client: &Client, listing: Option<Listing>) -> Result<AgentList, Error> {
    match listing {
        Some(listing) => client.agents(&listing.limit(FETCHED_MAX)).await,
        None => Ok(AgentList { agents: Vec::new(), next: None }),
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::print::Palette;

    /// A completed agent with these members. A higher number is a newer one.
    pub fn agent(number: u64, members: Value) -> Agent {
        let usage = towline_client::wire::api::Usage::default();
        let mut agent = json!({
            "id": format!("{number:08}-0000-4000-8000-000000000000"), "title": format!("task {number}"),
            "status": "completed", "retired": false, "usage": usage, "createdAt": number, "updatedAt": number,
        });
        agent.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
        serde_json::from_value(agent).unwrap()
    }

    fn texts(lines: Vec<Line>) -> Vec<String> {
        lines.iter().map(|line| line.painted(Palette::None)).collect()
    }

    #[test]
    fn an_old_question_comes_first_and_a_crowd_hides_no_group() {
        let mut agents = vec![
            agent(1, json!({"attention": "question", "question": {"text": "Which\nport?"}})),
            agent(2, json!({"status": "running"})),
        ];
        agents.extend((10..50).map(|number| agent(number, json!({"attention": "unseen"}))));
        agents.extend((50..90).map(|number| agent(number, json!({}))));
        let overview = Overview::of(agents);
        let lines = texts(overview.bounded(80, usize::MAX));
        assert_eq!(lines.len(), 1 + 21 + 1 + OTHERS_MIN + 1);
        for (index, end) in [(1, "task 1"), (2, "? Which port?"), (3, "task 49"), (22, "task 2"), (23, "task 89")] {
            assert!(lines[index].ends_with(end), "{lines:#?}");
        }
        assert!(lines[28].contains("more that need you"));
        let short = texts(overview.bounded(80, 9));
        assert!(short.len() == 9 && short[1].ends_with("task 1") && short[7].ends_with("task 2"), "{short:#?}");
        assert_eq!(overview.whole(80).len(), 1 + 82 + 1);
    }

    #[test]
    fn a_row_fits_any_width_and_an_ordinary_terminal_has_room_for_the_work() {
        let members = json!({
            "title": "日本語 ".repeat(40), "uploadedFrom": "/home/you/a-repository-with-a-long-name", "delivered": "applied",
            "changes": {"files": 3, "added": 120, "removed": 30}, "model": "anthropic/claude-haiku-4-5",
        });
        let mut agent = agent(1, members);
        agent.usage.cost_usd = Some(1.5);
        let overview = Overview::of(vec![agent]);
        for columns in 1..200 {
            assert!(overview.whole(columns).iter().all(|line| line.width() <= columns));
        }
        let row = &texts(overview.whole(80))[1];
        assert!(["applied", "a-repos", "+120 -30", "$1.50", "日本語"].iter().all(|text| row.contains(text)), "{row}");
        assert!(texts(overview.whole(160))[1].contains("claude-haiku"));
    }
}
