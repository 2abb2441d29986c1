//! Gives a new agent its repository, and the settings of that repository's project file.

use towline_checkout::Checkout;
use towline_project::{FILE_NAME, ProjectFile};
use towline_refusal::{Result, invalid};
use towline_wire::api::{FailureReason, TurnFailure};
use towline_wire::endpoint::Image;
use towline_workspaces::{Source, Use, branch, setup};

use super::{AgentContext, SandboxGuard};
use crate::agent_spec::AgentSpec;

impl AgentContext {
    /// Empties the workspace, and copies the agent's repository into it if it has one.
    pub async fn check_out(&mut self) -> std::result::Result<SandboxGuard, TurnFailure> {
        let failed = |refusal| FailureReason::Repository.because(refusal);
        self.become_versioned().await.map_err(failed)?;
        let mut checkout = self.fetch(self.spec.reference.as_deref()).await.map_err(failed)?;
        if let Some(fetched) = &mut checkout {
            self.follow_project_file(fetched).await.map_err(failed)?;
            self.spec.base = fetched.branch();
            self.save_spec().await.map_err(failed)?;
            if let Some(origin) = self.launcher.origin(&self.caller, self.id, &self.spec)
                && let Some(cause) = origin.push_obstacle().await
            {
                fetched.note(format!("The work cannot be pushed or made a pull request yet: {cause}"));
            }
        }
        let guard = self.open(Source::Empty, Use::Work).await.map_err(|error| FailureReason::Sandbox.because(error))?;
        if let Some(checkout) = checkout {
            setup::fill(guard.link(), checkout, branch(self.id)).await?;
        }
        Ok(guard)
    }

    /// Nobody has trusted a clone, so nothing in its file that reaches outside the sandbox is used.
    async fn follow_project_file(&mut self, clone: &mut Checkout) -> Result<()> {
        let Some(mut start) = self.spec.request.as_deref().cloned() else { return Ok(()) };
        let without = "Mend it there and resume, or start without it, as with --no-project-file";
        let file = ProjectFile::read(clone.root(), false).map_err(|cause| invalid(format!("{cause}. {without}")))?;
        let Some(file) = file else { return Ok(()) };
        file.fill(&mut start);
        if let Some(name) = file.image.filter(|name| start.image.is_none() && !name.eq_ignore_ascii_case("host")) {
            self.launcher.images.check_public(&self.caller, &name).await.map_err(|refusal| {
                invalid(format!("{FILE_NAME} names the image {name}, which cannot be pulled with no login ({refusal}): name an image yourself"))
            })?;
            start.image = Some(Image::Registry { reference: name });
        }
        let unused = file.outside.keys();
        if !unused.is_empty() {
            clone.note(format!(
                "Of {FILE_NAME}, a start on a repository does not use what reaches outside the sandbox: {}. Flags can give the same.",
                unused.join(", ")
            ));
        }
        let settings = self.launcher.settings.current();
        let providers = self.launcher.variables.providers(&self.caller, &self.variables).await?;
        let filled = AgentSpec::of_start(&self.caller, &settings, &providers, String::new(), start);
        let AgentSpec { container, setup, check, preparation, .. } =
            filled.map_err(|refusal| invalid(format!("with {FILE_NAME}: {refusal}. {without}")))?;
        let spec = AgentSpec { container, setup, check, preparation, ..self.spec.clone() };
        *self =
            self.launcher.context(self.id, self.workspace, self.caller.clone(), spec, self.variables.clone()).await?;
        Ok(())
    }
}
