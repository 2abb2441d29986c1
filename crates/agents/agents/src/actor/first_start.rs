//! An agent's first start: its files, then its `prepare` and `setup` commands.

use tokio::sync::mpsc;
use towline_checkout::description::Description;
use towline_wire::api::{FailureReason, TurnFailure};
use towline_workspaces::{Source, Use, setup};

use super::report::Report;
use crate::launcher::{AgentContext, SandboxGuard, git_state};
use crate::ledger::{Briefing, Phase};

/// The error also says how far it came: files that are in place are kept, so that the user can look into a failed command
/// and mend its cause.
pub(super) async fn first_start(
    mut context: AgentContext,
    phase: Phase,
    report: &mpsc::Sender<Report>,
) -> Result<Briefing, (TurnFailure, Phase)> {
    let guard = match phase {
        Phase::Empty => context.check_out().await,
        _ => context.open(Source::AsItWas, Use::Work).await.map_err(|error| FailureReason::Sandbox.because(error)),
    };
    let guard = guard.map_err(|failure| (failure, phase))?;
    if let Some(check) = context.spec.check.clone().filter(|_| context.spec.request.is_some()) {
        report.send(Report::Check(check)).await.ok();
    }
    set_up(context, guard, report).await.map_err(|failure| (failure, Phase::Filled))
}

async fn set_up(
    mut context: AgentContext,
    guard: SandboxGuard,
    report: &mpsc::Sender<Report>,
) -> Result<Briefing, TurnFailure> {
    context.pin_default_image().await;
    // No model has had a turn yet, so the lock files are still the project's own.
    let lent = guard.lend_locked_packages(context.spec.container.disk).await;
    lent.map_err(|error| FailureReason::Sandbox.because(error))?;
    let description = guard.checkpointer().briefing().await;
    let git = git_state(&description);
    let Description { folder, mut notes, remarks, .. } = description;
    let brought = context.spec.container.brought.iter().flat_map(|brought| brought.remarks.clone());
    let remarks = brought.chain(remarks).collect();
    let has_commands = context.spec.setup.is_some() || context.spec.preparation.is_some();
    let guard = if has_commands { run_commands(&mut context, guard, report).await? } else { guard };
    // Last, since the result of `prepare` is shared with other agents.
    notes.extend(context.give_personal_files(&guard).await.map_err(|refusal| FailureReason::Sandbox.because(refusal))?);
    Ok(Briefing { folder, notes, remarks, git })
}

async fn run_commands(
    context: &mut AgentContext,
    guard: SandboxGuard,
    report: &mpsc::Sender<Report>,
) -> Result<SandboxGuard, TurnFailure> {
    let unpacked = guard.checkpointer().mark_unpacked().await;
    unpacked
        .map_err(|error| FailureReason::Sandbox.because(format!("the agent's files could not be stored: {error}")))?;
    let say = |text| async move { drop(report.send(Report::Output(text)).await) };
    let guard = context.prepare(guard, say).await?;
    if let Some(command) = &context.spec.setup {
        setup::run_command(guard.link(), "the set-up command", command, say).await?;
    }
    Ok(guard)
}
