//! The view on a terminal: the conversation in the normal scrollback, above an input line.

use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use crossterm::event::EventStream;
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use futures_util::StreamExt;
use tokio::sync::broadcast;

use super::completion::Completion;
use super::compose::Composition;
use super::editor::Editor;
use super::footer::{Activity, Footer, SessionState};
use super::keys::{self, Action};
use super::markdown::Markdown;
use super::renderer::Renderer;
use super::screen::Screen;
use crate::place::silence;
use crate::print::{self, Line, Tone};
use crate::signals::Signal;

const PASTE_MARKS_ON: &[u8] = b"\x1b[?2004h";
const PASTE_MARKS_OFF: &[u8] = b"\x1b[?2004l";

/// Dropping it, in a panic too, gives the terminal back as it was.
pub struct Terminal {
    pub renderer: Renderer,
    pub editor: Editor,
    reader: Reader,
    completion: Completion,
    markdown: Markdown,
    screen: Screen,
    server_news: broadcast::Receiver<Line>,
    /// What the agent is doing, and since when.
    activity: Option<(Activity, Instant)>,
}

/// Who reads the keyboard.
enum Reader {
    View(EventStream),
    /// Nothing is drawn meanwhile, and the conversation gathers in the renderer's buffer.
    UsersEditor(Box<Composition>),
}

impl Terminal {
    pub fn open(renderer: Renderer, completion: Completion) -> Result<Self> {
        let palette = print::palette(io::stdout());
        let terminal = Self {
            renderer,
            editor: Editor::default(),
            reader: Reader::View(EventStream::new()),
            completion,
            markdown: Markdown::new(palette),
            screen: Screen::new(palette),
            server_news: silence::divert(),
            activity: None,
        };
        enter_raw_mode()?;
        Ok(terminal)
    }

    /// Waits for a key, or for another reason to draw again. None means that the session has nothing to do about it.
    pub async fn action(&mut self) -> Result<Option<Action>> {
        let keys = match &mut self.reader {
            Reader::View(keys) => keys,
            Reader::UsersEditor(composition) => {
                let text = composition.text().await;
                return self.end_composing(text).map(|()| None);
            }
        };
        self.completion.follow(&self.editor);
        tokio::select! {
            event = keys.next() => {
                let event = event.and_then(Result::ok).ok_or(Signal::HANGUP)?;
                if !self.completion.press(&mut self.editor, &event) {
                    return Ok(keys::press(&mut self.editor, event));
                }
            }
            () = self.completion.load(&mut self.editor) => {}
            Ok(line) = self.server_news.recv() => self.note(line),
        }
        Ok(None)
    }

    /// Shows a line that is not part of the conversation.
    pub fn note(&mut self, line: Line) {
        self.renderer.buffer.gap();
        self.renderer.buffer.line(line);
    }

    pub fn is_composing(&self) -> bool {
        matches!(self.reader, Reader::UsersEditor(_))
    }

    /// Lends the terminal to the user's editor, with the input line's text.
    pub fn compose(&mut self) -> Result<()> {
        self.give_back();
        match Composition::start(self.editor.text()) {
            Ok(composition) => self.reader = Reader::UsersEditor(composition.into()),
            Err(error) => return self.end_composing(Err(error)),
        }
        Ok(())
    }

    fn end_composing(&mut self, text: Result<String>) -> Result<()> {
        match text {
            Ok(text) => {
                // Ctrl-Y brings the old text back.
                self.editor.delete_all();
                self.editor.insert(&text);
            }
            Err(error) => self.note(Line::of(Tone::Bad, format!("{error:#}"))),
        }
        if self.is_composing() {
            self.reader = Reader::View(EventStream::new());
        }
        enter_raw_mode()
    }

    pub fn draw(&mut self, state: &SessionState) -> Result<()> {
        if self.is_composing() {
            return Ok(());
        }
        let (size, done) = self.lay_out();
        self.activity = match (state.activity(), self.activity.take()) {
            (Some(now), Some((before, since))) if now == before => Some((now, since)),
            (now, _) => now.map(|now| (now, Instant::now())),
        };
        let activity = self.activity.as_ref().map(|(what, since)| (what.name.as_str(), since.elapsed()));
        self.completion.follow(&self.editor);
        let mut footer = Footer::new(state, activity, &self.editor, self.completion.rows(), size.0 - 1);
        let unfinished = self.markdown.preview(size.0 - 1);
        footer.cursor.0 += unfinished.len();
        footer.rows.splice(..0, unfinished);
        print::bytes(self.screen.frame(&done, Some(footer), size).as_bytes())
    }

    /// Ctrl-Z. It returns when the shell brings the command back.
    pub fn suspend(&mut self) -> Result<()> {
        self.give_back();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        enter_raw_mode()
    }

    /// The terminal's size, and the lines that are ready for the scrollback.
    fn lay_out(&mut self) -> ((usize, usize), Vec<Line>) {
        // Asked each time, since SIGWINCH arrives after the terminal has been resized.
        let size = print::size(io::stdout());
        let mut done = Vec::new();
        self.renderer.buffer.take().into_iter().for_each(|piece| self.markdown.push(piece, size.0 - 1, &mut done));
        (size, done)
    }

    /// Erases the rows that change, and leaves the terminal as it was found.
    fn give_back(&mut self) {
        let (size, done) = self.lay_out();
        // Both fail if the terminal has hung up.
        let _ = print::bytes(&[self.screen.frame(&done, None, size).as_bytes(), PASTE_MARKS_OFF].concat());
        let _ = disable_raw_mode();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.renderer.buffer.end_line();
        self.give_back();
    }
}

fn enter_raw_mode() -> Result<()> {
    enable_raw_mode().context("cannot read single keys from the terminal: pipe the output, or pass --json")?;
    print::bytes(PASTE_MARKS_ON)
}
