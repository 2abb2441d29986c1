//! The menu under the input line, for a path after `@` and for a command after `/`. While it is open, Tab is its key.

mod listing;
mod paths;

use std::future::pending;

use anyhow::Result;
use crossterm::event::{Event, KeyCode, KeyEvent};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use towline_client::wire::api::AgentId;

use self::paths::Paths;
use super::editor::Editor;
use super::slash::COMMANDS;
use crate::link::Link;
use crate::print::{Line, Tone};

const CHOICES_MAX: usize = 8;

pub struct Completion {
    link: Link,
    id: AgentId,
    /// The last listing. It serves while the next is on its way.
    paths: Option<Result<Paths>>,
    loading: Option<LocalBoxFuture<'static, Result<Paths>>>,
    menu: Menu,
}

#[derive(Default)]
struct Menu {
    /// The word before the cursor, if it is one to complete.
    word: Option<String>,
    /// Found when they are first needed, so that a burst of keys costs one search.
    choices: Option<Vec<String>>,
    /// None until an arrow key has been used.
    selected: Option<usize>,
    is_dismissed: bool,
    /// Tab was pressed before the listing came.
    is_awaited: bool,
}

impl Completion {
    pub fn new(link: Link, id: AgentId) -> Self {
        Self { link, id, paths: None, loading: None, menu: Menu::default() }
    }

    /// Call it whenever the input line may have changed.
    pub fn follow(&mut self, editor: &Editor) {
        let word = editor.word_before_cursor();
        let is_command = word.starts_with('/') && editor.text().trim_start() == word;
        let word = (is_command || word.starts_with('@')).then_some(word);
        if word == self.menu.word.as_deref() {
            return;
        }
        let had_path = self.is_for_path();
        self.menu = Menu { word: word.map(Into::into), ..Menu::default() };
        if self.is_for_path() && !had_path && self.loading.is_none() {
            self.loading = Some(listing::list(self.link.clone(), self.id).boxed_local());
        }
    }

    /// Waits for the listing, or with none on its way for ever. If this is dropped, the next call carries on.
    pub async fn load(&mut self, editor: &mut Editor) {
        let Some(loading) = &mut self.loading else { return pending().await };
        self.paths = Some(loading.await);
        self.loading = None;
        // The user is choosing among what is shown.
        if self.menu.selected.is_none() {
            self.menu.choices = None;
        }
        if std::mem::take(&mut self.menu.is_awaited) {
            self.accept(editor);
        }
    }

    /// False if the key is not for the menu.
    pub fn press(&mut self, editor: &mut Editor, event: &Event) -> bool {
        let Event::Key(KeyEvent { code, .. }) = event else { return false };
        let is_menu_key = matches!(code, KeyCode::Tab | KeyCode::BackTab | KeyCode::Up | KeyCode::Down | KeyCode::Esc)
            || (*code == KeyCode::Enter && self.menu.selected.is_some());
        if !is_menu_key || !self.is_open() {
            return false;
        }
        let count = self.choices().len();
        let selected = self.menu.selected.unwrap_or(0);
        match code {
            KeyCode::Esc => self.menu = Menu { word: self.menu.word.take(), is_dismissed: true, ..Menu::default() },
            KeyCode::Tab | KeyCode::Enter => self.accept(editor),
            _ if count == 0 => return false,
            KeyCode::Down => self.menu.selected = Some((selected + 1) % count),
            _ => self.menu.selected = Some((selected + count - 1) % count),
        }
        true
    }

    /// None while the menu is closed.
    pub fn rows(&mut self) -> Option<Vec<Line>> {
        if !self.is_open() {
            return None;
        }
        let selected = self.menu.selected.unwrap_or(0);
        let row = |(index, choice): (usize, &String)| {
            let row = if index == selected {
                Line::of(Tone::Accent, format!("  ▸ {choice:8}"))
            } else {
                Line::plain(format!("    {choice:8}"))
            };
            let command = COMMANDS.iter().find(|command| command.name == choice);
            row.and(Tone::Dim, command.map(|command| format!(" {}", command.purpose)).unwrap_or_default())
        };
        let mut rows: Vec<_> = self.choices().iter().enumerate().map(row).collect();
        let remark = match &self.paths {
            _ if !self.is_for_path() => None,
            _ if rows.is_empty() && self.loading.is_some() => Some("listing the workspace…".into()),
            Some(Err(error)) => Some(format!("cannot list the workspace: {error:#}")),
            Some(Ok(paths)) if paths.is_cut => Some("the workspace has more files than can be listed".into()),
            _ => rows.is_empty().then(|| "no path matches".to_owned()),
        };
        rows.extend(remark.map(|remark| Line::of(Tone::Dim, format!("    {remark}"))));
        rows.push(Line::of(Tone::Dim, "  tab completes · ↑↓ choose · esc closes"));
        Some(rows)
    }

    fn is_for_path(&self) -> bool {
        self.menu.word.as_ref().is_some_and(|word| word.starts_with('@'))
    }

    /// For a path it is open even with no choices, so that what Tab does never depends on how fast they come.
    fn is_open(&mut self) -> bool {
        !self.menu.is_dismissed && (self.is_for_path() || !self.choices().is_empty())
    }

    fn choices(&mut self) -> &[String] {
        let Some(word) = &self.menu.word else { return &[] };
        self.menu.choices.get_or_insert_with(|| match (word.strip_prefix('@'), &self.paths) {
            (Some(query), Some(Ok(paths))) => paths.best(query, CHOICES_MAX),
            (Some(_), _) => Vec::new(),
            (None, _) => {
                let start = word.to_lowercase();
                COMMANDS.iter().filter(|it| it.name.starts_with(&start)).map(|it| it.name.to_owned()).collect()
            }
        })
    }

    fn accept(&mut self, editor: &mut Editor) {
        let selected = self.menu.selected.unwrap_or(0);
        match self.choices().get(selected).cloned() {
            Some(path) if self.is_for_path() => editor.replace_word(&mention(&path)),
            Some(command) => editor.replace_word(&format!("{command} ")),
            None => self.menu.is_awaited = self.loading.is_some(),
        }
    }
}

/// A folder gets no space after it, so that the menu goes on to what is in it.
fn mention(path: &str) -> String {
    if path.contains(|character: char| character.is_whitespace() || character.is_control() || character == '"') {
        format!("@{} ", serde_json::Value::from(path))
    } else if path.ends_with('/') {
        format!("@{path}")
    } else {
        format!("@{path} ")
    }
}

#[test]
fn an_odd_name_is_quoted() {
    let mentions = ["src/", "a.rs", "my notes", "a\n/undo\x1b"].map(mention);
    assert_eq!(mentions, ["@src/", "@a.rs ", "@\"my notes\" ", "@\"a\\n/undo\\u001b\" "]);
}
