//! Agents as rows: with every column for a pipe, and with those that fit for a terminal.

use std::time::{Duration, UNIX_EPOCH};

use towline_client::wire::api::{Agent, Attention, Status};

use crate::lookup::short;
use crate::print::{self, Cell, Line, Palette, Tone, text, units, usage};

/// Other columns give way until the title has this much room.
const TITLE_COLUMNS_MIN: usize = 20;
/// A repository's name is cut to the first of these, and to the second before a column that matters gives way.
const REPOSITORY_COLUMNS: [usize; 2] = [28, 12];
const GAP: usize = 2;

/// One line for each agent, after the heading.
pub fn plain(agents: &[Agent]) -> Vec<Line> {
    let heading = [
        "ID",
        "STATUS",
        "AGE",
        "MODEL",
        "COST",
        "CACHED",
        "CONTEXT",
        "ACTIVE",
        "NEEDS",
        "FILES",
        "LINES",
        "WORK",
        "REPOSITORY",
        "TITLE",
    ];
    let row = |agent: &Agent| {
        let title = agent.question.as_ref().map_or(agent.title.clone(), |it| format!("{} ? {}", agent.title, it.text));
        [
            short(agent.id),
            status(agent).1,
            age(agent.created_at),
            agent.model.clone().unwrap_or_default(),
            usage::cost(&agent.usage),
            usage::cached(&agent.usage),
            usage::context(agent),
            last_activity(agent),
            agent.attention.map(|why| why.to_string()).unwrap_or_default(),
            files(agent),
            lines(agent),
            remarks(agent).join(","),
            source(agent).into(),
            title,
        ]
        .map(|cell| (Tone::Plain, or_dash(cell)))
    };
    print::table(heading, agents.iter().map(row))
}

/// The heading and the agents, no wider than `room`. A question or an unseen failure gets a line under its agent.
pub fn fitted(agents: &[&Agent], room: usize) -> Vec<Line> {
    let column = |heading, cell: &dyn Fn(&Agent) -> Cell| Column::new(heading, agents.iter().map(|agent| cell(agent)));
    let dim = |heading, text: &dyn Fn(&Agent) -> String| column(heading, &|agent| (Tone::Dim, text(agent)));
    let repository =
        |most| dim("REPO", &|agent| Line::plain(source_in_short(agent)).clipped(most).painted(Palette::None));
    let mut columns = vec![
        column("ID", &|agent| (Tone::Plain, short(agent.id))),
        column("STATUS", &standing),
        dim("LAST", &last_activity),
        repository(REPOSITORY_COLUMNS[0]),
        dim("FILES", &files),
        dim("LINES", &lines),
        dim("COST", &|agent| usage::cost(&agent.usage)),
        dim("CACHED", &|agent| usage::cached(&agent.usage)),
        dim("CONTEXT", &usage::context),
        dim("MODEL", &|agent| agent.model.clone().unwrap_or_default()),
    ];
    columns.retain(|column| !column.is_empty);
    let titles = Column::new("TITLE", agents.iter().map(|agent| (Tone::Plain, agent.title.clone())));
    let fits = |columns: &[Column], title_columns: usize| {
        GAP + columns.iter().map(|column| column.width + GAP).sum::<usize>() + titles.width.min(title_columns) <= room
    };
    for heading in ["CACHED", "CONTEXT", "MODEL", "FILES"] {
        if !fits(&columns, 2 * TITLE_COLUMNS_MIN) {
            columns.retain(|column| column.heading != heading);
        }
    }
    if !fits(&columns, TITLE_COLUMNS_MIN)
        && let Some(column) = columns.iter_mut().find(|column| column.heading == "REPO")
    {
        *column = repository(REPOSITORY_COLUMNS[1]);
    }
    for heading in ["COST", "LAST", "LINES", "REPO"] {
        if !fits(&columns, TITLE_COLUMNS_MIN) {
            columns.retain(|column| column.heading != heading);
        }
    }
    let row = |index: usize, needs_user: bool| {
        let mark = Line::of(Tone::Warning, if needs_user { "! " } else { "  " });
        let line = columns.iter().fold(mark, |line, column| {
            let (tone, cell) = &column.cells[index];
            line.and(*tone, cell).and(Tone::Plain, " ".repeat(column.width + GAP - text::width(cell)))
        });
        line.and(titles.cells[index].0, &titles.cells[index].1)
    };
    let mut lines = vec![row(0, false)];
    for (index, agent) in agents.iter().enumerate() {
        lines.push(row(index + 1, agent.attention.is_some()));
        lines.extend(reason(agent).map(|(tone, reason)| Line::of(tone, format!("    {}", text::one_line(&reason)))));
    }
    lines.iter().map(|line| line.clipped(room)).collect()
}

/// How many lines [`fitted`] gives the agent.
pub fn height(agent: &Agent) -> usize {
    1 + usize::from(reason(agent).is_some())
}

struct Column {
    heading: &'static str,
    /// The heading, and then one for each agent. They are safe to print.
    cells: Vec<Cell>,
    width: usize,
    is_empty: bool,
}

impl Column {
    fn new(heading: &'static str, cells: impl Iterator<Item = Cell>) -> Self {
        let cells = cells.map(|(tone, cell)| (tone, or_dash(text::safe(&text::one_line(&cell)))));
        let cells: Vec<Cell> = std::iter::once((Tone::Dim, heading.into())).chain(cells).collect();
        let width = cells.iter().map(|(_, cell)| text::width(cell)).max().unwrap_or(0);
        Self { heading, width, is_empty: cells[1..].iter().all(|(_, cell)| cell == "-"), cells }
    }
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

fn status(agent: &Agent) -> Cell {
    match agent.status {
        _ if agent.retired => (Tone::Dim, "retired".into()),
        _ if agent.question.is_some() => (Tone::Warning, "waiting".into()),
        status @ (Status::Starting | Status::Running) => (Tone::Accent, status.to_string()),
        status @ Status::Completed => (Tone::Good, status.to_string()),
        status @ Status::Failed => (Tone::Bad, status.to_string()),
        status @ Status::Cancelled => (Tone::Warning, status.to_string()),
    }
}

/// The status and what has become of the work, in one column. `completed` goes without saying if there is more to say.
fn standing(agent: &Agent) -> Cell {
    let (tone, status) = status(agent);
    let mut words = remarks(agent);
    if agent.attention == Some(Attention::Unseen) {
        words.insert(0, Attention::Unseen.to_string());
    }
    if words.is_empty() || status != Status::Completed.to_string() {
        words.insert(0, status);
    }
    (tone, words.join(","))
}

fn remarks(agent: &Agent) -> Vec<String> {
    agent.delivered.map(|how| how.to_string()).into_iter().chain(agent.archived.then(|| "archived".into())).collect()
}

fn reason(agent: &Agent) -> Option<Cell> {
    match agent.attention? {
        Attention::Question => Some((Tone::Warning, format!("? {}", agent.question.as_ref()?.text))),
        Attention::Failure => Some((Tone::Bad, format!("✗ {}", agent.failure.as_ref()?.message))),
        Attention::Unseen => None,
    }
}

fn age(epoch_millis: u64) -> String {
    units::age(UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(epoch_millis)))
}

/// An older server does not say when an agent was updated.
fn last_activity(agent: &Agent) -> String {
    age(agent.updated_at.max(agent.created_at))
}

fn files(agent: &Agent) -> String {
    agent.changes.filter(|changes| changes.files > 0).map(|changes| changes.files.to_string()).unwrap_or_default()
}

fn lines(agent: &Agent) -> String {
    let changes = agent.changes.filter(|changes| changes.files > 0);
    changes.map(|changes| format!("+{} -{}", changes.added, changes.removed)).unwrap_or_default()
}

pub fn source(agent: &Agent) -> &str {
    agent.repository.as_deref().or(agent.uploaded_from.as_deref()).unwrap_or_default()
}

/// The last name of a folder, a URL or `owner/name`.
pub fn source_in_short(agent: &Agent) -> &str {
    source(agent).rsplit('/').find(|name| !name.is_empty()).unwrap_or_default().trim_end_matches(".git")
}
