//! The index by which agents are searched: the words of each one's title and messages.
//!
//! No commit writes it. Its caller brings it up to date before a search, and when agents fall idle or are forked.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};
use towline_wire::api::{AccountId, Fate, Part, Row};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::agents::{record, select_agents};
use crate::{AgentRecord, Result, Store, signed};

/// A longer word is known by its beginning, in the index and in a search alike.
const WORD_CHARS_MAX: usize = 48;
const WORDS_PER_INSERT: usize = 128;
/// A word is rare if the index has fewer entries that begin with it.
const RARE_ENTRIES_MAX: i64 = 256;
const UNINDEXED_AGENTS_AT_ONCE: i64 = 256;

#[derive(Debug, Default, PartialEq)]
pub struct Words(BTreeSet<String>);

/// Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words, so each letter counts as one.
fn stands_alone(letter: char) -> bool {
    matches!(letter as u32, 0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x2e80..=0x9fff | 0xf900..=0xfaff | 0x20000..=0x3ffff)
}

impl Words {
    /// A word is a run of letters and digits, in lower case and without accents.
    pub fn add(&mut self, text: &str) {
        let text: String = text.nfkd().filter(|sign| !is_combining_mark(*sign)).collect();
        for run in text.split(|letter: char| !letter.is_alphanumeric()) {
            let words = run.split(stands_alone).chain(run.matches(stands_alone)).filter(|word| !word.is_empty());
            self.0.extend(words.map(|word| word.chars().flat_map(char::to_lowercase).take(WORD_CHARS_MAX).collect()));
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

#[derive(Default)]
pub struct WordsOfAgent {
    /// Those that are new since it was last indexed.
    settled: Words,
    /// All those of its title, and of the messages that wait or were missed. They replace the earlier ones.
    pub editable: Words,
}

/// The range of the words that begin with one that is searched for.
pub(crate) struct Term {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
    pub is_rare: bool,
}

impl Store {
    pub(crate) async fn terms(&self, words: &Words) -> Result<Vec<Term>> {
        let mut terms = Vec::new();
        for word in &words.0 {
            // No UTF-8 has this byte.
            let to = [word.as_bytes(), &[0xff]].concat();
            let count = query_scalar(
                "SELECT count(*) FROM (SELECT 1 FROM words WHERE word >= $1 AND word < $2 LIMIT $3) AS found",
            );
            let count: i64 =
                count.bind(word.as_bytes()).bind(&to).bind(RARE_ENTRIES_MAX).fetch_one(&self.reads).await?;
            terms.push(Term { from: word.clone().into_bytes(), to, is_rare: count < RARE_ENTRIES_MAX });
        }
        Ok(terms)
    }

    /// Some of those, numbered above `after`, that are at work or have words which the index lacks. Oldest first.
    pub async fn unindexed_agents(&self, account: AccountId, after: u64) -> Result<Vec<AgentRecord>> {
        let found =
            query(concat!(select_agents!(), "account = $1 AND unindexed = 1 AND number > $2 ORDER BY number LIMIT $3"));
        let found = found.bind(account.to_string()).bind(signed(after)).bind(UNINDEXED_AGENTS_AT_ONCE);
        found.fetch_all(&self.reads).await?.into_iter().map(record).collect()
    }

    /// Those of what its user and its model have written. Tool calls and withdrawn messages are left out.
    pub async fn unindexed_words(&self, agent: &AgentRecord) -> Result<WordsOfAgent> {
        let texts = query_as::<_, (String, String)>(
            r#"SELECT r.head, p.part FROM transcript_rows r JOIN transcript_parts p ON p.agent = r.agent AND p.sequence = r.sequence
               WHERE r.agent = $1 AND p.part LIKE '{"type":"text"%' AND r.sequence IN (
                   SELECT sequence FROM transcript_rows WHERE agent = $1 AND revision > $2
                   UNION SELECT sequence FROM transcript_rows WHERE agent = $1 AND waiting = 1
                   UNION SELECT sequence FROM transcript_rows WHERE agent = $1 AND missed = 1)"#,
        );
        let mut texts = texts.bind(agent.id.to_string()).bind(signed(agent.indexed_to)).fetch(&self.reads);
        let mut words = WordsOfAgent::default();
        while let Some((head, part)) = texts.try_next().await? {
            // A damaged row is reported when its transcript is read, and must not fail every search.
            let (Ok(Row { metadata, .. }), Ok(Part::Text { text, .. })) =
                (serde_json::from_str(&head), serde_json::from_str(&part))
            else {
                continue;
            };
            if metadata.delivery.is_some() || metadata.fate == Some(Fate::Missed) {
                words.editable.add(&text);
            } else if metadata.fate != Some(Fate::Withdrawn) {
                words.settled.add(&text);
            }
        }
        Ok(words)
    }

    /// `agent` was read before its `words` were.
    pub async fn index(&self, agent: &AgentRecord, words: &WordsOfAgent) -> Result<()> {
        let number = signed(agent.number);
        let mut transaction = self.writes.begin().await?;
        let advance = query(
            "UPDATE agents SET indexed_to = $2,
             unindexed = CASE WHEN revision = $2 AND status NOT IN ('starting', 'running') THEN 0 ELSE 1 END
             WHERE number = $1 AND indexed_to <= $2",
        );
        if advance.bind(number).bind(signed(agent.cursor.revision)).execute(&mut *transaction).await?.rows_affected()
            == 0
        {
            return Ok(());
        }
        query("DELETE FROM words WHERE agent = $1 AND editable = 1").bind(number).execute(&mut *transaction).await?;
        for (words, editable) in [(&words.settled, 0_i64), (&words.editable, 1)] {
            for batch in Vec::from_iter(&words.0).chunks(WORDS_PER_INSERT) {
                let rows = Vec::from_iter((0..batch.len()).map(|index| format!("($1, ${}, $2)", index + 3)));
                let sql = format!("INSERT INTO words VALUES {} ON CONFLICT DO NOTHING", rows.join(", "));
                let insert = query(AssertSqlSafe(sql)).bind(number).bind(editable);
                batch
                    .iter()
                    .fold(insert, |insert, word| insert.bind(word.as_bytes()))
                    .execute(&mut *transaction)
                    .await?;
            }
        }
        Ok(transaction.commit().await?)
    }
}

#[test]
fn words_are_found_in_any_case_and_script() {
    let mut words = Words::default();
    words.add("\u{feff}Fix parse_CSV()\r\nin Über.rs U\u{308}ber: 修复bug");
    assert_eq!(Vec::from_iter(words.0), ["bug", "csv", "fix", "in", "parse", "rs", "uber", "修", "复"]);
}
