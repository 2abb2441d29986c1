//! The view on a terminal: the conversation in the normal scrollback, above an input line.

use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use crossterm::event::EventStream;
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use futures_util::StreamExt;

use super::editor::Editor;
use super::flow::Flow;
use super::footer::{Activity, Footer, Standing};
use super::keys::{self, Wish};
use super::narrator::Narrator;
use super::screen::Screen;
use crate::print::{self, Line};
use crate::signals::Signal;

const PASTE_MARKS_ON: &[u8] = b"\x1b[?2004h";
const PASTE_MARKS_OFF: &[u8] = b"\x1b[?2004l";

/// Dropping it, in a panic too, gives the terminal back as it was.
pub struct Terminal {
    pub narrator: Narrator,
    pub editor: Editor,
    keys: EventStream,
    flow: Flow,
    screen: Screen,
    /// What the agent is doing, and since when.
    activity: Option<(Activity, Instant)>,
}

impl Terminal {
    pub fn open(narrator: Narrator) -> Result<Self> {
        let editor = Editor::default();
        let flow = Flow::default();
        let screen = Screen::new(print::palette(io::stdout()));
        let terminal = Self { narrator, editor, keys: EventStream::new(), flow, screen, activity: None };
        take_over()?;
        Ok(terminal)
    }

    /// Waits for a key. None says that only the drawing is out of date.
    pub async fn wish(&mut self) -> Result<Option<Wish>> {
        let event = self.keys.next().await.and_then(Result::ok).ok_or(Signal::HANGUP)?;
        Ok(keys::press(&mut self.editor, event))
    }

    pub fn draw(&mut self, standing: &Standing) -> Result<()> {
        let (size, done) = self.lay_out();
        self.activity = match (standing.activity(), self.activity.take()) {
            (Some(now), Some((before, since))) if now == before => Some((now, since)),
            (now, _) => now.map(|now| (now, Instant::now())),
        };
        let activity = self.activity.as_ref().map(|(what, since)| (what.name.as_str(), since.elapsed()));
        let mut footer = Footer::new(standing, activity, &self.editor, size.0 - 1);
        if let Some(open) = self.flow.open() {
            footer.rows.insert(0, open);
            footer.cursor.0 += 1;
        }
        print::bytes(self.screen.frame(&done, Some(footer), size).as_bytes())
    }

    /// Ctrl-Z. It returns when the shell brings the command back.
    pub fn suspend(&mut self) -> Result<()> {
        self.give_back();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        take_over()
    }

    /// The terminal's size, and the lines that are ready for the scrollback.
    fn lay_out(&mut self) -> ((usize, usize), Vec<Line>) {
        // Asked each time, since the news of a resize comes later than its effect.
        let size = print::size(io::stdout());
        let mut done = Vec::new();
        self.flow.wrap(size.0 - 1, &mut done);
        self.narrator.script.take().into_iter().for_each(|piece| self.flow.push(piece, size.0 - 1, &mut done));
        (size, done)
    }

    fn give_back(&mut self) {
        self.narrator.script.end_line();
        let (size, done) = self.lay_out();
        // A terminal that has hung up takes neither.
        let _ = print::bytes(&[self.screen.frame(&done, None, size).as_bytes(), PASTE_MARKS_OFF].concat());
        let _ = disable_raw_mode();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.give_back();
    }
}

fn take_over() -> Result<()> {
    enable_raw_mode().context("cannot read single keys from the terminal: pipe the output, or pass --json")?;
    print::bytes(PASTE_MARKS_ON)
}
