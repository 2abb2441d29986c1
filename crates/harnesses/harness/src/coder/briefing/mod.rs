//! What the model is told besides the conversation: where it is, the instructions that apply, and the skills there are.
//!
//! The first briefing is stored, and is part of the system prompt from then on. What changes later comes as a message, so
//! that each request begins with the one before it and the provider's cache is hit.

mod instructions;
mod sandbox;
mod skills;

use std::collections::HashSet;
use std::time::SystemTime;

use futures_util::future::join;
use towline_model::Block;
use xxhash_rust::xxh3::xxh3_64;

use crate::tools::touched_paths;
use crate::{Entry, ToolContext, ToolResult, history};

/// How many folders are looked into after one step. The others are when they are next touched.
const STEP_FOLDERS_MAX: usize = 256;

/// What the server knows of an agent's place.
#[derive(Debug, Clone, Default)]
pub struct Surroundings {
    /// Where the user stood, from `/workspace`. Empty at the root.
    pub folder: String,
    /// The agent's own git branch.
    pub branch: Option<String>,
    /// Sentences that hold for the whole conversation.
    pub facts: Vec<String>,
}

/// Empty text means that there is nothing to say on the topic.
struct Section {
    topic: String,
    text: String,
}

impl Section {
    fn new(topic: impl Into<String>, text: impl Into<String>) -> Self {
        Self { topic: topic.into(), text: text.into() }
    }

    fn hash(&self) -> u64 {
        xxh3_64(self.text.as_bytes())
    }

    fn is_news(&self, view: &[Entry]) -> bool {
        let told = view.iter().rev().find_map(|entry| entry.told(&self.topic));
        told.map_or(!self.text.is_empty(), |hash| hash != self.hash())
    }

    fn render(&self) -> String {
        let text = if self.text.is_empty() { "What you were told on this no longer holds." } else { self.text.trim() };
        format!("# {}\n\n{text}\n", self.topic)
    }
}

fn entry(sections: &[&Section], in_system: bool) -> Entry {
    let text = sections.iter().map(|section| section.render()).collect::<Vec<_>>().join("\n");
    let topics = sections.iter().map(|section| (section.topic.clone(), section.hash())).collect();
    let text = if in_system { text } else { Entry::note_text(text.trim_end()) };
    Entry::Briefing { topics, content: vec![Block::text(text)], in_system }
}

/// Briefs the model during one turn.
pub(super) struct Briefer {
    surroundings: Surroundings,
    mcp_error: Option<String>,
    /// What may differ from turn to turn. It is read before the first step.
    present: Option<Vec<Section>>,
    /// The folders that have been looked into for instructions.
    visited: HashSet<String>,
}

impl Briefer {
    pub fn new(surroundings: Surroundings, mcp_error: Option<String>) -> Self {
        Self { surroundings, mcp_error, present: None, visited: HashSet::new() }
    }

    /// What must enter the conversation before the next model call.
    pub async fn due(&mut self, view: &[Entry], tool_context: &ToolContext) -> Option<Entry> {
        let is_first = !view.iter().any(Entry::is_in_system);
        let lasting = async { if is_first { self.lasting(tool_context).await } else { Vec::new() } };
        let present = async {
            if is_first || self.present.is_none() { Some(self.read_present(tool_context).await) } else { None }
        };
        let (lasting, present) = join(lasting, present).await;
        if present.is_some() {
            self.present = present;
            self.visited = instructions::folders_down_to(&self.surroundings.folder).collect();
        }
        let mut later = Vec::new();
        if !is_first {
            later.extend(self.nested(view, tool_context).await);
            later.extend(ended_jobs(view, tool_context).await);
        }
        let all = lasting.iter().chain(self.present.iter().flatten()).chain(&later);
        let is_due = |section: &&Section| if is_first { !section.text.is_empty() } else { section.is_news(view) };
        let due: Vec<_> = all.filter(is_due).collect();
        (!due.is_empty()).then(|| entry(&due, is_first))
    }

    async fn lasting(&self, tool_context: &ToolContext) -> Vec<Section> {
        let (sandbox, skills) =
            join(sandbox::describe(tool_context, &self.surroundings), skills::list(tool_context)).await;
        vec![Section::new("This sandbox", sandbox), Section::new("Skills", skills)]
    }

    async fn read_present(&self, tool_context: &ToolContext) -> Vec<Section> {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let branch = self.surroundings.branch.as_ref().map(|branch| format!("Your own git branch is {branch}."));
        let mcp =
            self.mcp_error.as_ref().map(|cause| format!("They cannot be reached ({cause}). Say so if you need them."));
        vec![
            Section::new("The date", format!("Today is {now:.10}, in UTC.")),
            Section::new("Your branch", branch.unwrap_or_default()),
            Section::new("Instructions", instructions::at_start(tool_context, &self.surroundings.folder).await),
            Section::new("The user's MCP tools", mcp.unwrap_or_default()),
        ]
    }

    /// The instructions of the folders in which the last step has first touched a file.
    async fn nested(&mut self, view: &[Entry], tool_context: &ToolContext) -> Vec<Section> {
        let reply =
            view.iter().rev().find_map(|it| if let Entry::Reply { parts, .. } = it { Some(parts) } else { None });
        let paths: Vec<_> = reply.into_iter().flat_map(|parts| history::calls(parts)).flat_map(touched_paths).collect();
        let mut sections = Vec::new();
        let mut is_cut = paths.iter().any(|path| instructions::is_too_deep(path));
        for folder in paths.iter().flat_map(|path| instructions::folders_above(path)) {
            if sections.len() == STEP_FOLDERS_MAX {
                is_cut |= !self.visited.contains(&folder);
            } else if self.visited.insert(folder.clone()) {
                let text = instructions::of_folder(tool_context, &folder).await;
                sections.push(Section::new(format!("Instructions for the files in {folder}"), text));
            }
        }
        let cut =
            "Some folders were too many at once, or too deep, to be searched for AGENTS.md. Look for it yourself.";
        sections.extend(is_cut.then(|| Section::new("Instructions that you were not given", cut)));
        sections
    }
}

async fn ended_jobs(view: &[Entry], tool_context: &ToolContext) -> Vec<Section> {
    let mut sections = Vec::new();
    for (id, command) in tool_context.ended_jobs() {
        let code = command.wait().await.ok().and_then(|outcome| ToolResult::from(outcome).exit_code);
        let how = code.map_or_else(|| "did not finish".into(), |code| format!("has ended with exit code {code}"));
        let section = Section::new(format!("Job {id}"), format!("It {how}. The job tool reads its output."));
        // A briefing that was made as a turn ended has not entered.
        if section.is_news(view) { sections.push(section) } else { tool_context.note_end_told(id) }
    }
    sections
}

/// Towline's own words, the stored briefing, and the caller's instructions.
pub(super) fn system_prompt(view: &[Entry], instructions: Option<&str>) -> String {
    let briefing = view.iter().find(|entry| entry.is_in_system()).map(Entry::text).unwrap_or_default();
    let standing = instructions.map(|text| format!("\n# The user's standing instructions\n\n{}\n", text.trim()));
    format!("{}\n{briefing}{}", include_str!("../system.md"), standing.unwrap_or_default())
}
