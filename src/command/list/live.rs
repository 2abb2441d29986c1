//! `ls --watch`: the list, kept up to date from the account's event stream.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep};
use towline_client::wire::api::{Agent, AgentId};
use towline_client::{AccountEvent, Client, Error, Listing};

use super::filter::Selection;
use super::overview::Overview;
use super::table;
use crate::link::Link;
use crate::lookup::short;
use crate::place::silence;
use crate::print::{self, Line, Tone};
use crate::view;

/// How often the ages and the terminal's size are looked at. The server is not asked.
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
/// Before the agents are listed again, so that a stream which keeps ending costs the server little.
const RELIST_PAUSE: Duration = Duration::from_millis(200);

pub async fn on_screen(link: &Link, selection: &Selection<'_>) -> Result<()> {
    let screen = RefCell::new(Screen::default());
    let mut news = silence::divert();
    let mut following = pin!(follow(link, selection, &screen));
    loop {
        tokio::select! {
            ended = &mut following => return ended,
            Ok(line) = news.recv() => {
                let mut screen = screen.borrow_mut();
                screen.warning = Some(line).filter(|line| *line != silence::recovery());
                screen.paint()?;
            }
        }
    }
}

async fn follow(link: &Link, selection: &Selection<'_>, screen: &RefCell<Screen>) -> Result<()> {
    let mut turns = None::<Turns>;
    let mut clock = interval(CLOCK_INTERVAL);
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // Subscribe first: a change between the list and the subscription would be missed.
        let open = |client: Client| async move {
            Ok::<_, Error>((client.account_events().await?, Overview::fetch(&client, selection).await?))
        };
        let (mut events, mut overview) = link.retry(open).await?;
        screen.borrow_mut().warning = None;
        let turns = turns.get_or_insert_with(|| Turns::new(&overview.agents));
        overview.agents.iter().for_each(|agent| turns.tell_of(agent));
        loop {
            screen.borrow_mut().draw(&overview, selection, "Watching. Ctrl-C leaves.")?;
            let event = tokio::select! {
                event = events.next() => event.and_then(Result::ok),
                _ = clock.tick() => continue,
            };
            let Some(change) = judge(event, link, selection).await else {
                screen.borrow_mut().draw(&overview, selection, "Reconnecting…")?;
                break;
            };
            let before = overview.agents.iter().position(|agent| agent.id == change.id());
            let was_listed = before.map(|index| overview.agents.swap_remove(index)).is_some();
            match change {
                Change::Admitted(agent) => {
                    turns.tell_of(&agent);
                    overview.agents.push(agent);
                    continue;
                }
                Change::Excluded(agent) if was_listed => turns.tell_of(&agent),
                Change::Excluded(_) | Change::Erased(_) => {}
            }
            // One that has not been fetched may take its place.
            if was_listed && !overview.is_complete {
                break;
            }
        }
        sleep(RELIST_PAUSE).await;
    }
}

/// The list, and then a line for each agent that changes, leaves the list or is erased.
pub async fn as_lines(link: &Link, selection: &Selection<'_>, json: bool) -> Result<()> {
    let mut printer = Printer { json, has_heading: false };
    let mut listed = HashMap::<AgentId, Agent>::new();
    loop {
        let open = |client: Client| async move {
            let events = client.account_events().await?;
            Ok::<_, Error>((events, selection.newest(&client, usize::MAX).await?))
        };
        let (mut events, mut agents) = link.retry(open).await?;
        let before = std::mem::replace(&mut listed, agents.iter().map(|agent| (agent.id, agent.clone())).collect());
        agents.retain(|agent| before.get(&agent.id) != Some(agent));
        printer.agents(&agents)?;
        // These have left the list while the stream was down.
        for &id in before.keys().filter(|id| !listed.contains_key(id)) {
            let found = link.retry(|client| async move { client.agents(&by_id(id)).await }).await?.agents;
            if found.is_empty() { printer.erased(id) } else { printer.agents(&found) }?;
        }
        while let Some(change) = judge(events.next().await.and_then(Result::ok), link, selection).await {
            match (listed.remove(&change.id()), change) {
                (before, Change::Admitted(agent)) => {
                    if before.is_none_or(|before| printer.tells_apart(&before, &agent)) {
                        printer.agents(std::slice::from_ref(&agent))?;
                    }
                    listed.insert(agent.id, agent);
                }
                (Some(_), Change::Excluded(agent)) => printer.agents(&[agent])?,
                (Some(_), Change::Erased(id)) => printer.erased(id)?,
                (None, _) => {}
            }
        }
        sleep(RELIST_PAUSE).await;
    }
}

fn by_id(id: AgentId) -> Listing {
    Listing::default().prefix(&id.to_string())
}

enum Change {
    Admitted(Agent),
    /// By the filter.
    Excluded(Agent),
    Erased(AgentId),
}

impl Change {
    fn id(&self) -> AgentId {
        match self {
            Self::Admitted(agent) | Self::Excluded(agent) => agent.id,
            Self::Erased(id) => *id,
        }
    }
}

/// `None` if the list can no longer be trusted. Listing again then reports a cause that lasts.
async fn judge(event: Option<AccountEvent>, link: &Link, selection: &Selection<'_>) -> Option<Change> {
    match event? {
        AccountEvent::Agent(agent) => Some(match selection.admits(&link.client(), &agent).await.ok()? {
            true => Change::Admitted(agent),
            false => Change::Excluded(agent),
        }),
        AccountEvent::Erased(id) => Some(Change::Erased(id)),
        _ => None,
    }
}

struct Printer {
    json: bool,
    has_heading: bool,
}

impl Printer {
    /// A row shows less of an agent than its JSON does.
    fn tells_apart(&self, before: &Agent, after: &Agent) -> bool {
        let row = |agent| table::plain(std::slice::from_ref(agent));
        before != after && (self.json || row(before) != row(after))
    }

    fn agents(&mut self, agents: &[Agent]) -> Result<()> {
        if self.json {
            return agents.iter().try_for_each(print::json);
        }
        let skipped = usize::from(std::mem::replace(&mut self.has_heading, true));
        table::plain(agents).iter().skip(skipped).try_for_each(print::line)
    }

    fn erased(&self, id: AgentId) -> Result<()> {
        match self.json {
            true => print::json(&json!({ "id": id, "erased": true })),
            false => print::line(&Line::plain(format!("{}  erased", short(id)))),
        }
    }
}

/// Draws from the top of the normal screen, and changes no mode. So nothing has to be restored, however the command ends.
#[derive(Default)]
struct Screen {
    list: Vec<Line>,
    state: &'static str,
    /// That the server is silent. It is shown in place of the state.
    warning: Option<Line>,
    drawn: Option<((usize, usize), Vec<Line>)>,
}

impl Screen {
    fn draw(&mut self, overview: &Overview, selection: &Selection<'_>, state: &'static str) -> Result<()> {
        let (columns, rows) = print::size(io::stdout());
        // Under the list are the state, and the cursor's line.
        self.list = match overview.agents.is_empty() {
            true => vec![Line::of(Tone::Dim, selection.why_empty()).clipped(columns)],
            false => overview.bounded(columns, rows.saturating_sub(2)),
        };
        self.state = state;
        self.paint()
    }

    fn paint(&mut self) -> Result<()> {
        let size @ (columns, rows) = print::size(io::stdout());
        let mut lines = self.list.clone();
        lines.push(self.warning.clone().unwrap_or_else(|| Line::of(Tone::Dim, self.state)).clipped(columns));
        lines.truncate(rows - 1);
        let frame = (size, lines);
        if self.drawn.as_ref() == Some(&frame) {
            return Ok(());
        }
        // What was on the screen goes into the scrollback.
        let scroll = "\n".repeat(if self.drawn.is_none() { rows } else { 0 });
        let palette = print::palette(io::stdout());
        let text: String = frame.1.iter().map(|line| format!("\x1b[2K{}\n", line.painted(palette))).collect();
        self.drawn = Some(frame);
        print::bytes(format!("{scroll}\x1b[H{text}\x1b[J").as_bytes())
    }
}

/// Notices the ends of turns, also those that fell between two states or into an outage.
struct Turns {
    /// The newest activity when the watch began, by the server's clock.
    began_at: u64,
    /// Whether each was at work, and its `updated_at`.
    known: HashMap<AgentId, (bool, u64)>,
}

impl Turns {
    fn new(agents: &[Agent]) -> Self {
        Self { began_at: agents.iter().map(|agent| agent.updated_at).max().unwrap_or(0), known: HashMap::new() }
    }

    fn has_ended(&mut self, agent: &Agent) -> bool {
        let (was_at_work, updated_at) = self.known.get(&agent.id).copied().unwrap_or((false, self.began_at));
        // An event may be older than the list.
        if agent.updated_at < updated_at && self.known.contains_key(&agent.id) {
            return false;
        }
        self.known.insert(agent.id, (agent.status.is_active(), agent.updated_at));
        !agent.status.is_active() && (was_at_work || (agent.attention.is_some() && agent.updated_at > updated_at))
    }

    fn tell_of(&mut self, agent: &Agent) {
        if self.has_ended(agent) {
            view::notify(agent, false);
        }
    }
}

#[test]
fn each_end_of_a_turn_is_noticed_once() {
    let at = |millis: u64, status: &str, attention: Option<&str>| {
        super::overview::tests::agent(1, json!({"updatedAt": millis, "status": status, "attention": attention}))
    };
    let mut turns = Turns::new(&[at(5, "completed", Some("unseen"))]);
    let states = [
        (at(5, "completed", Some("unseen")), false),
        (at(6, "running", None), false),
        (at(7, "cancelled", None), true),
        (at(6, "running", None), false),
        (at(7, "cancelled", None), false),
        (at(9, "completed", Some("question")), true),
        (at(9, "completed", Some("question")), false),
        // A rewind.
        (at(10, "completed", None), false),
    ];
    for (agent, has_ended) in states {
        assert_eq!(turns.has_ended(&agent), has_ended, "{agent:?}");
    }
}
