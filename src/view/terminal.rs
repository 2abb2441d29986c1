//! The view on a terminal: the conversation in the normal scrollback, above an input line.

use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use crossterm::event::EventStream;
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use futures_util::StreamExt;

use super::editor::Editor;
use super::footer::{Activity, Footer, SessionState};
use super::keys::{self, Action};
use super::renderer::Renderer;
use super::screen::Screen;
use super::wrap::WordWrap;
use crate::print::{self, Line};
use crate::signals::Signal;

const PASTE_MARKS_ON: &[u8] = b"\x1b[?2004h";
const PASTE_MARKS_OFF: &[u8] = b"\x1b[?2004l";

/// Dropping it, in a panic too, gives the terminal back as it was.
pub struct Terminal {
    pub renderer: Renderer,
    pub editor: Editor,
    keys: EventStream,
    wrap: WordWrap,
    screen: Screen,
    /// What the agent is doing, and since when.
    activity: Option<(Activity, Instant)>,
}

impl Terminal {
    pub fn open(renderer: Renderer) -> Result<Self> {
        let editor = Editor::default();
        let wrap = WordWrap::default();
        let screen = Screen::new(print::palette(io::stdout()));
        let terminal = Self { renderer, editor, keys: EventStream::new(), wrap, screen, activity: None };
        enter_raw_mode()?;
        Ok(terminal)
    }

    /// Waits for a key. None means that it only edited the input line.
    pub async fn action(&mut self) -> Result<Option<Action>> {
        let event = self.keys.next().await.and_then(Result::ok).ok_or(Signal::HANGUP)?;
        Ok(keys::press(&mut self.editor, event))
    }

    pub fn draw(&mut self, state: &SessionState) -> Result<()> {
        let (size, done) = self.lay_out();
        self.activity = match (state.activity(), self.activity.take()) {
            (Some(now), Some((before, since))) if now == before => Some((now, since)),
            (now, _) => now.map(|now| (now, Instant::now())),
        };
        let activity = self.activity.as_ref().map(|(what, since)| (what.name.as_str(), since.elapsed()));
        let mut footer = Footer::new(state, activity, &self.editor, size.0 - 1);
        if let Some(open) = self.wrap.open() {
            footer.rows.insert(0, open);
            footer.cursor.0 += 1;
        }
        print::bytes(self.screen.frame(&done, Some(footer), size).as_bytes())
    }

    /// Ctrl-Z. It returns when the shell brings the command back.
    pub fn suspend(&mut self) -> Result<()> {
        self.restore();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        enter_raw_mode()
    }

    /// The terminal's size, and the lines that are ready for the scrollback.
    fn lay_out(&mut self) -> ((usize, usize), Vec<Line>) {
        // Asked each time, since SIGWINCH arrives after the terminal has been resized.
        let size = print::size(io::stdout());
        let mut done = Vec::new();
        self.wrap.wrap(size.0 - 1, &mut done);
        self.renderer.buffer.take().into_iter().for_each(|piece| self.wrap.push(piece, size.0 - 1, &mut done));
        (size, done)
    }

    fn restore(&mut self) {
        self.renderer.buffer.end_line();
        let (size, done) = self.lay_out();
        // Both fail if the terminal has hung up.
        let _ = print::bytes(&[self.screen.frame(&done, None, size).as_bytes(), PASTE_MARKS_OFF].concat());
        let _ = disable_raw_mode();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}

fn enter_raw_mode() -> Result<()> {
    enable_raw_mode().context("cannot read single keys from the terminal: pipe the output, or pass --json")?;
    print::bytes(PASTE_MARKS_ON)
}
