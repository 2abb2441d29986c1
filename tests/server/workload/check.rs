//! What must hold of an agent, whatever has happened to its servers.

use std::collections::{BTreeSet, HashMap};

use towline_client::wire::api::{AgentId, Delivery, ExecRequest, Fate, Message, Part, Rewind, Role, Row};

use super::CLOSING;
use super::life::Life;

/// Prints the file `ran`, and fails if the file `large` is not whole.
const LOOK: &str = "test ! -e large || { n=$(head -1 large); seq $n $((n + 60000)) | cmp - large; } && \
                    { test ! -e ran || cat ran; }";

fn conversation(mut rows: Vec<Row>) -> Vec<Row> {
    rows.retain(|row| row.metadata.position.is_some());
    rows.sort_by_key(|row| row.metadata.position);
    // Two writers would have given one position twice.
    assert!(rows.iter().map(|row| row.metadata.position).eq((1..=rows.len() as u64).map(Some)), "{rows:#?}");
    rows
}

fn is_sent(text: &str) -> bool {
    text.starts_with("message ")
}

impl Life<'_> {
    async fn rows(&self, id: AgentId) -> Vec<Row> {
        self.workload.must("a read", async |server| server.rows(id).await).await
    }

    /// Each message is stored once, has the fate that its user gave it, and reached the model as the transcript says.
    pub async fn check_messages(&self) {
        let Self { workload, id, .. } = *self;
        let closing = format!("{CLOSING}{id}");
        let message = Message::new(&closing, Delivery::Queue).with_key(CLOSING);
        workload.must("a send", async |server| server.send(id, &message).await).await;
        self.idle(id).await;

        let all = self.rows(id).await;
        let rows: Vec<_> = all.iter().filter(|row| row.role == Role::User && is_sent(&row.text())).collect();
        assert!(rows.iter().map(|row| row.id).eq(self.sent.iter().map(|sent| sent.row)), "{rows:#?}");
        for (number, (row, sent)) in rows.iter().zip(&self.sent).enumerate() {
            assert!(sent.possible_texts.contains(&row.text()), "{row:?}");
            let is_explained = match row.metadata.fate {
                Some(Fate::Withdrawn) => sent.is_withdrawn,
                _ if sent.is_withdrawn => false,
                Some(Fate::Missed) => number < self.stopped_at,
                Some(Fate::Rewound) => number < self.rewound_at,
                None => row.metadata.position.is_some(),
            };
            assert!(is_explained, "{id}: {row:?}");
            assert!(row.attachments().map(|file| file.id).eq(sent.attachment.iter().map(|(file, _)| *file)));
            if let Some((file, bytes)) = &sent.attachment {
                assert!(workload.must("a download", async |server| server.attachment(*file).await).await == bytes);
            }
        }
        // A stop may let a later message overtake one that a resume puts back.
        for delivery in [Delivery::Steer, Delivery::Queue] {
            let of_kind =
                rows.iter().zip(&self.sent).skip(self.stopped_at).filter(|(_, sent)| sent.delivery == delivery);
            assert!(of_kind.filter_map(|(row, _)| row.metadata.position).is_sorted(), "{rows:#?}");
        }

        let heard = workload.heard.lock().unwrap().remove(&closing).expect("the model has heard the last message");
        let said = conversation(all).into_iter().filter(|row| row.role == Role::User).map(|row| row.text());
        assert_eq!(
            Vec::from_iter(heard.lines().filter(|line| is_sent(line))),
            Vec::from_iter(said.filter(|it| is_sent(it)))
        );
    }

    /// Every listed checkpoint restores, to files that agree with its conversation.
    pub async fn check_checkpoints(&self) {
        let Self { workload, id, .. } = *self;
        self.check_files(id).await;
        for checkpoint in workload.must("a listing", async |server| server.checkpoints(id).await).await {
            workload.must("a rewind", async |server| server.rewind(id, &Rewind::to(checkpoint.number)).await).await;
            self.check_files(id).await;
            workload.count("checkpoints restored");
        }
    }

    /// No call ran twice, each that succeeded has left its trace, and none from outside the conversation has.
    pub async fn check_files(&self, id: AgentId) {
        let mut has_succeeded = HashMap::new();
        for part in conversation(self.rows(id).await).iter().flat_map(|row| &row.parts) {
            if let Part::Tool(call) = part {
                let number = call.input["command"].as_str().unwrap().split(' ').nth(1).unwrap().to_owned();
                has_succeeded.insert(number, call.output.as_ref().is_some_and(|output| output.exit_code == Some(0)));
            }
        }
        let looked = self.workload.must("a command", async |it| it.exec(id, &ExecRequest::script(LOOK)).await).await;
        assert_eq!(looked.exit_code, 0, "{id}: {looked:?}");
        let ran: BTreeSet<_> = looked.stdout.lines().collect();
        assert_eq!(ran.len(), looked.stdout.lines().count(), "{id}: a call ran twice: {looked:?}");
        let strays: Vec<_> = ran.iter().filter(|number| !has_succeeded.contains_key(**number)).collect();
        let lost: Vec<_> = has_succeeded.iter().filter(|(number, it)| **it && !ran.contains(number.as_str())).collect();
        assert!(strays.is_empty() && lost.is_empty(), "{id}: not of this conversation {strays:?}, lost {lost:?}");
    }
}
