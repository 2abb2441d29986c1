//! Doing what the user asks, and telling them how it went.

use anyhow::Result;
use futures_util::FutureExt;

use super::{Session, print_unsent};
use crate::print::{Line, Tone};
use crate::signals::Signal;
use crate::view::keys::Wish;
use crate::view::outbox::Refused;

impl Session {
    /// False when the user leaves.
    pub(super) fn grant(&mut self, wish: Wish) -> Result<bool> {
        let client = self.link.client();
        let id = self.id;
        let active = *self.activity.borrow();
        match wish {
            Wish::Say(text, delivery) => {
                self.lingering = false;
                self.outbox.push(text, delivery);
            }
            Wish::Stop | Wish::Interrupt if active && self.connected && !self.stopping => {
                (self.stopping, self.interrupted) = (true, true);
                self.errands.push(async move { Ok(client.stop(id).await.map(|_| None)?) }.boxed_local());
            }
            Wish::Interrupt => match self.front.terminal().filter(|terminal| !active && !terminal.editor.is_empty()) {
                Some(terminal) => terminal.editor.delete_all(),
                None if active => return Err(Signal::INTERRUPT.into()),
                None => return Ok(false),
            },
            Wish::Resume if !active => {
                self.errands.push(async move { Ok(client.resume(id).await.map(|_| None)?) }.boxed_local());
            }
            Wish::TakeBack if self.errands.is_empty() => {
                if let Some((message, text)) = self.transcript.waiting().next_back().map(|row| (row.id, row.text())) {
                    self.errands
                        .push(async move { Ok(client.withdraw(id, message).await.map(|_| Some(text))?) }.boxed_local());
                }
            }
            Wish::Suspend => self.front.terminal().map_or(Ok(()), |terminal| terminal.suspend())?,
            Wish::Leave => return Ok(false),
            Wish::Stop | Wish::Resume | Wish::TakeBack => {}
        }
        Ok(true)
    }

    pub(super) fn finish(&mut self, errand: Result<Option<String>>) -> Result<()> {
        self.stopping &= !self.errands.is_empty();
        match (errand, self.front.terminal()) {
            (Ok(Some(text)), Some(terminal)) => terminal.editor.put_back(&text),
            (Ok(_), _) => {}
            (Err(error), _) => self.front.note(Line::of(Tone::Bad, format!("{error:#}")))?,
        }
        Ok(())
    }

    pub(super) fn give_back(&mut self, Refused { text, error }: Refused) -> Result<()> {
        self.front.note(Line::of(Tone::Bad, format!("Refused: {error:#}")))?;
        match self.front.terminal() {
            Some(terminal) => terminal.editor.put_back(&text),
            None => {
                self.refusals += 1;
                print_unsent("Not sent: ", &text);
            }
        }
        Ok(())
    }
}
