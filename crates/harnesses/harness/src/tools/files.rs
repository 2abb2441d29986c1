//! The tools that work on files. The sandbox's proxy does the work, and words the answers.

use std::time::Duration;

use towline_link::{FileContent, LinkError};

use super::arguments::{Grep, ReadFile, Reading};
use super::{TurnTools, pictures};
use crate::{ToolContext, ToolResult};

/// How long a search or a file operation may take.
const TIME_MAX: Duration = Duration::from_secs(120);

impl TurnTools<'_> {
    pub(super) async fn read(&self, tool_context: &ToolContext, reading: Reading) -> Result<ToolResult, LinkError> {
        let link = tool_context.link();
        let work = async {
            match reading {
                Reading::File(read) => self.read_file(tool_context, read).await,
                Reading::Grep(grep) => link.grep(grep.into()).await.map(ToolResult::done),
                Reading::Glob(glob) => link.glob(&glob.pattern, glob.path.as_deref()).await.map(ToolResult::done),
            }
        };
        match self.journal.halt().run_until_cancelled(tokio::time::timeout(TIME_MAX, work)).await {
            Some(Ok(result)) => result,
            Some(Err(_)) => Ok(ToolResult::error("This took too long, and was given up: ask for less.")),
            None => Ok(ToolResult::interrupted("")),
        }
    }

    /// The proxy carries on with a change that nobody waits for, so the outcome of one that is given up is unknown.
    pub(super) async fn change(
        &self,
        work: impl Future<Output = Result<String, LinkError>>,
    ) -> Result<ToolResult, LinkError> {
        match self.journal.halt().run_until_cancelled(tokio::time::timeout(TIME_MAX, work)).await {
            Some(Ok(text)) => text.map(ToolResult::done),
            Some(Err(_)) => Ok(ToolResult::outcome_unknown("it took too long")),
            None => Ok(ToolResult::outcome_unknown("it was interrupted")),
        }
    }

    async fn read_file(&self, tool_context: &ToolContext, read: ReadFile) -> Result<ToolResult, LinkError> {
        let ReadFile { path, offset, limit } = read;
        let bytes = match tool_context.link().read_file(&path, offset, limit).await? {
            FileContent::Text(text) => return Ok(ToolResult::done(text)),
            FileContent::Picture(bytes) => bytes,
        };
        let name = path.rsplit('/').next().unwrap_or_default();
        Ok(match pictures::keep(tool_context, self.tool_set.offer.facts, name, bytes).await {
            Ok(picture) => {
                let text = format!("{path} is a picture, shown at {}x{} pixels.", picture.width, picture.height);
                ToolResult { pictures: vec![picture], ..ToolResult::done(text) }
            }
            Err(why) => ToolResult::error(format!("{path} is a picture, and is not shown: {why}")),
        })
    }
}

impl From<Grep> for towline_link::Grep {
    fn from(Grep { pattern, path, glob, ignore_case, context, files_only }: Grep) -> Self {
        Self {
            pattern,
            path,
            glob,
            ignore_case: ignore_case.unwrap_or_default(),
            context: context.unwrap_or_default(),
            files_only: files_only.unwrap_or_default(),
        }
    }
}
