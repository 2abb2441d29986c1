//! Gives a new agent the user's own instructions and skills.

use std::time::Duration;

use towline_harness::PERSONAL_FOLDER;
use towline_link::LinkError;
use towline_project::PersonalFiles;
use towline_refusal::{Result, unavailable};

use super::{AgentContext, SandboxGuard};

const CHMOD_TIME_MAX: Duration = Duration::from_secs(60);

impl AgentContext {
    /// Returns warnings of what was left out. The files go into the home, so checkpoints and forks have them.
    pub async fn give_personal_files(&mut self, guard: &SandboxGuard) -> Result<Vec<String>> {
        let settings = self.launcher.settings.current();
        let folder = PersonalFiles::folder(|name| Some(settings.variable(name, &self.variables)?.into()));
        let PersonalFiles { files, warnings } = match (&self.spec.personal_files, folder) {
            _ if self.spec.harness_config.is_guest() => return Ok(Vec::new()),
            (Some(files), _) => PersonalFiles { files: files.clone(), warnings: Vec::new() },
            (None, Some(folder)) if self.caller.is_owner() => {
                tokio::task::spawn_blocking(move || PersonalFiles::read(&folder)).await.map_err(unavailable)?
            }
            (None, _) => return Ok(Vec::new()),
        };
        if files.is_empty() {
            return Ok(warnings);
        }
        guard.checkpointer().filled().await;
        let writing = async {
            for (path, text) in &files {
                guard.link().write_file(&format!("{PERSONAL_FOLDER}/{path}"), text).await?;
            }
            if files.values().any(|text| text.starts_with("#!")) {
                guard
                    .link()
                    .exec(&format!("chmod -R +x {PERSONAL_FOLDER}/skills"), CHMOD_TIME_MAX)
                    .await?
                    .wait()
                    .await?;
            }
            Ok::<_, LinkError>(())
        };
        writing
            .await
            .map_err(|error| unavailable(format!("your instructions and skills could not be copied: {error}")))?;
        Ok(warnings)
    }
}
