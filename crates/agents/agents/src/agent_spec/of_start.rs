//! Checks a request to start an agent, and makes its spec.

use serde_json::json;
use towline_accounts::Caller;
use towline_model::Providers;
use towline_project::PersonalFiles;
use towline_refusal::{Result, invalid};
use towline_settings::Settings;
use towline_wire::api::{ATTEMPTS_MAX, Prepare, Start, checked_text};
use towline_wire::endpoint::Harness;
use towline_workspaces::{Container, ContainerRequest, DATABASE_URL, Repository};

use super::{AgentSpec, OtherAttempts, Preparation, PreparationStage, check_length};
use crate::harness_config::HarnessConfig;

const CHECK_CHARS_MAX: usize = 4_000;
const REFERENCE_CHARS_MAX: usize = 255;
const AUTHOR_CHARS_MAX: usize = 255;
/// PostgreSQL indexes nothing much longer.
const UPLOADED_FROM_BYTES_MAX: usize = 2_048;
const PREPARE_CHARS_MAX: usize = 100_000;
const PREPARE_INPUTS_MAX: usize = 256;

/// Where uv, Poetry and most people make a virtual environment.
const PREPARED_PROGRAMS: &str = "/workspace/.venv/bin";

impl AgentSpec {
    pub fn of_start(
        caller: &Caller,
        settings: &Settings,
        providers: &Providers,
        title: String,
        mut start: Start,
    ) -> Result<Self> {
        start.server_variables = None;
        check(&start)?;
        let personal_files = start.personal_files.take();
        personal_files
            .iter()
            .try_for_each(PersonalFiles::check)
            .map_err(|cause| invalid(format!("personalFiles: {cause}")))?;
        let request = (start.repository.is_some() && start.project_file != Some(false)).then(|| start.clone().into());
        let agent =
            serde_json::value::to_raw_value(&start.agent.take().unwrap_or_else(|| json!({}))).map_err(invalid)?;
        let harness = start.harness.unwrap_or(Harness::Coder);
        let config = |model| HarnessConfig::new(caller, providers, harness, start.command.clone(), &agent, model);
        let mut harness_configs = models(&start)?.into_iter().map(config).collect::<Result<Vec<_>>>()?;
        let harness_config = harness_configs.remove(0);
        let other_attempts = match harness_configs.is_empty() {
            true => None,
            false => Some(OtherAttempts {
                task: checked_text(&start.task)?.into(),
                attachments: Vec::new(),
                harness_configs,
            }),
        };

        let Start { image, memory, disk, mut env, network, .. } = start;
        if start.postgres == Some(true) {
            env.get_or_insert_default().insert("DATABASE_URL".into(), DATABASE_URL.into());
        }
        let mounts = start.mounts.unwrap_or_default();
        let mut container = Container::new(caller, ContainerRequest { image, memory, disk, env, network, mounts })?;
        container.path_first.extend(start.prepare.iter().map(|_| PREPARED_PROGRAMS.into()));
        let is_fresh = start.fresh == Some(true);
        Ok(Self {
            repository: start.repository.map(|text| Repository::parse(&text, caller, settings)).transpose()?,
            reference: start.reference.map(|reference| reference.trim().to_owned()),
            uploaded_from: start.uploaded_from.map(|from| from.trim().to_owned()),
            author: start.author,
            setup: start.setup,
            check: start.check.map(|check| check.trim().to_owned()),
            preparation: start.prepare.map(|prepare| Preparation { prepare, is_fresh, stage: PreparationStage::Due }),
            other_attempts,
            request,
            personal_files,
            ..Self::new(title, container, harness_config)
        })
    }
}

/// One for each attempt.
fn models(start: &Start) -> Result<Vec<Option<String>>> {
    let Some(attempts) = &start.attempts else { return Ok(vec![start.model.clone()]) };
    if !(2..=ATTEMPTS_MAX).contains(&attempts.len()) {
        return Err(invalid(format!("`attempts` must name 2 to {ATTEMPTS_MAX} models, or \"\" for the default")));
    }
    let model = |name: &String| Some(name.trim().to_owned()).filter(|name| !name.is_empty()).or(start.model.clone());
    Ok(attempts.iter().map(model).collect())
}

fn check(start: &Start) -> Result<()> {
    check_length("ref", start.reference.as_deref().map(str::trim), REFERENCE_CHARS_MAX)?;
    if start.uploaded_from.as_ref().is_some_and(|from| !(1..=UPLOADED_FROM_BYTES_MAX).contains(&from.trim().len())) {
        return Err(invalid(format!("uploadedFrom must be 1 to {UPLOADED_FROM_BYTES_MAX} bytes long")));
    }
    if start.uploaded_from.is_some() && start.upload != Some(true) {
        return Err(invalid("`uploadedFrom` needs `upload`"));
    }
    check_length("check", start.check.as_deref().map(str::trim), CHECK_CHARS_MAX)?;
    for (name, text) in start.author.iter().flat_map(|it| [("author.name", &it.name), ("author.email", &it.email)]) {
        check_length(name, Some(text.trim()), AUTHOR_CHARS_MAX)?;
        if text.contains(|sign: char| sign.is_control() || "<>".contains(sign)) {
            return Err(invalid(format!("{name} is one line, without < or >")));
        }
    }
    if let Some(Prepare { run, inputs, .. }) = &start.prepare {
        check_length("prepare.run", Some(run.trim()), PREPARE_CHARS_MAX)?;
        if inputs.len() > PREPARE_INPUTS_MAX {
            return Err(invalid(format!(
                "`prepare.inputs` takes at most {PREPARE_INPUTS_MAX} paths: name folders or globs"
            )));
        }
    }
    match &start.repository {
        None if start.author.is_some() => Err(invalid("`author` needs a `repository`")),
        None if start.reference.is_some() => Err(invalid("`ref` needs a `repository`")),
        Some(_) if start.upload == Some(true) => Err(invalid("give `repository` or `upload`, not both")),
        _ => Ok(()),
    }
}
