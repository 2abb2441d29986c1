//! Doing what the user asks, and telling them how it went.

use anyhow::Result;
use futures_util::FutureExt;
use towline_client::wire::api::Delivery;

use super::{Session, print_unsent};
use crate::print::{Line, Tone};
use crate::signals::Signal;
use crate::view::keys::Action;
use crate::view::outbox::Refused;
use crate::view::slash::{self, Reply, Typed};

impl Session {
    /// False when the user leaves.
    pub(super) fn perform(&mut self, action: Action) -> Result<bool> {
        let client = self.link.client();
        let id = self.id;
        let active = *self.activity.borrow();
        match action {
            Action::Say(text, delivery) => self.say(text, delivery)?,
            Action::Stop | Action::Interrupt if active && self.connected && !self.stopping => {
                self.stopping = true;
                self.interrupted = true;
                self.requests.push(async move { Ok(client.stop(id).await.map(|_| Reply::default())?) }.boxed_local());
            }
            Action::Interrupt => {
                match self.frontend.terminal().filter(|terminal| !active && !terminal.editor.is_empty()) {
                    Some(terminal) => terminal.editor.delete_all(),
                    None if active => return Err(Signal::INTERRUPT.into()),
                    None => return Ok(false),
                }
            }
            Action::Resume if !active => {
                self.requests.push(async move { Ok(client.resume(id).await.map(|_| Reply::default())?) }.boxed_local());
            }
            Action::TakeBack if self.requests.is_empty() => {
                let newest = self.transcript.waiting().next_back();
                if newest.is_some_and(|row| row.attachments().next().is_some()) {
                    let text = "That message has files, which the input line cannot hold. `towline withdraw` drops it.";
                    self.frontend.note(Line::of(Tone::Warning, text))?;
                } else if let Some((message, text)) = newest.map(|row| (row.id, row.text())) {
                    self.requests.push(
                        async move {
                            Ok(client
                                .withdraw(id, message)
                                .await
                                .map(|_| Reply { lines: Vec::new(), draft: Some(text) })?)
                        }
                        .boxed_local(),
                    );
                }
            }
            Action::Compose => self.frontend.terminal().map_or(Ok(()), |terminal| terminal.compose())?,
            Action::Suspend => self.frontend.terminal().map_or(Ok(()), |terminal| terminal.suspend())?,
            Action::Leave => return Ok(false),
            Action::Stop | Action::Resume | Action::TakeBack => {}
        }
        Ok(true)
    }

    fn say(&mut self, text: String, delivery: Delivery) -> Result<()> {
        let is_confirmed = self.doubted.take().is_some_and(|doubted| doubted == text);
        // Piped lines are always messages.
        let typed =
            if is_confirmed || self.frontend.terminal().is_none() { Typed::Message } else { slash::parse(&text) };
        self.lingering = typed != Typed::Message;
        let objection = match typed {
            Typed::Message => {
                self.outbox.push(text, delivery);
                return Ok(());
            }
            Typed::Command(command) => {
                self.requests.push(command.run(self.link.clone(), self.id).boxed_local());
                return Ok(());
            }
            Typed::Misused(usage) => Line::of(Tone::Bad, usage),
            Typed::Doubtful(doubt) => {
                self.doubted = Some(text.clone());
                Line::of(Tone::Warning, doubt)
            }
        };
        self.finish(Ok(Reply { lines: vec![objection], draft: Some(text) }))
    }

    pub(super) fn finish(&mut self, request: Result<Reply>) -> Result<()> {
        self.stopping &= !self.requests.is_empty();
        match (request, self.frontend.terminal()) {
            (Ok(Reply { lines, draft }), Some(terminal)) => {
                if !lines.is_empty() {
                    terminal.renderer.buffer.gap();
                }
                lines.into_iter().for_each(|line| terminal.renderer.buffer.line(line));
                draft.inspect(|text| terminal.editor.put_back(text));
            }
            (Ok(_), None) => {}
            (Err(error), _) => self.frontend.note(Line::of(Tone::Bad, format!("{error:#}")))?,
        }
        Ok(())
    }

    pub(super) fn return_to_user(&mut self, Refused { text, error }: Refused) -> Result<()> {
        self.frontend.note(Line::of(Tone::Bad, format!("Refused: {error:#}")))?;
        match self.frontend.terminal() {
            Some(terminal) => terminal.editor.put_back(&text),
            None => {
                self.refusals += 1;
                print_unsent("Not sent: ", &text);
            }
        }
        Ok(())
    }
}
