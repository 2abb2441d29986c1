//! Which harness runs an agent, settled from a request and checked against the account's grants.

use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use towline_accounts::Caller;
use towline_harness::{AcpLaunch, AcpSettings, CoderSettings, Dollars, GuestLaunch};
use towline_model::{Api, ChoiceError, Effort, ModelId, Providers};
use towline_refusal::{Result, invalid};
use towline_settings::Settings;
use towline_settings::shells::AgentVariables;
use towline_wire::api::ModelChange;
use towline_wire::endpoint::Harness;
use towline_workspaces::Image;

use crate::installed::Installed;

/// Part of an agent spec. A model is always set where there is one, so that a new default does not change a conversation.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HarnessConfig {
    Coder(CoderSettings),
    /// With no command, these two run the preset or the image's entrypoint.
    Program {
        command: Option<Vec<String>>,
        agent: Box<RawValue>,
    },
    Acp {
        command: Option<Vec<String>>,
        settings: AcpSettings,
    },
}

/// How to start a guest, and what of the server's machine it needs for that.
pub(crate) struct Guest {
    pub launch: GuestLaunch,
    pub lend: Vec<PathBuf>,
}

fn either(asked: Option<String>, in_agent: &Option<String>) -> Result<Option<String>> {
    if asked.is_some() && in_agent.is_some() && asked != *in_agent {
        return Err(invalid("`model` and `agent.model` differ: give one of them"));
    }
    Ok(asked.or_else(|| in_agent.clone()))
}

fn check_price(providers: &Providers, model: &ModelId, budget: Option<Dollars>) -> Result<()> {
    if budget.is_some() && *model != ModelId::Shell && !providers.facts(model).has_price {
        return Err(invalid(format!(
            "the price of {model} is unknown, so max_cost cannot be kept to: add its price to the settings, or choose another model"
        )));
    }
    Ok(())
}

impl HarnessConfig {
    pub fn new(
        caller: &Caller,
        providers: &Providers,
        harness: Harness,
        command: Option<Vec<String>>,
        agent: &RawValue,
        model: Option<String>,
    ) -> Result<Self> {
        let granted = |asked: Option<String>| {
            let model = providers.choose(asked.as_deref()).map_err(invalid)?;
            caller.require_model(&model, providers).map(|()| model)
        };
        match harness {
            Harness::Coder if command.is_some() => Err(invalid("`command` needs the harness `program` or `acp`")),
            Harness::Coder => {
                let mut settings = CoderSettings::parse(agent.get()).map_err(invalid)?;
                let model = granted(either(model, &settings.model)?)?;
                check_price(providers, &model, settings.max_cost)?;
                settings.model = Some(model.to_string());
                Ok(Self::Coder(settings))
            }
            Harness::Program if model.is_none() => Ok(Self::Program { command, agent: agent.to_owned() }),
            Harness::Program => Err(invalid("a program chooses its own model: leave `model` out")),
            Harness::Acp => {
                let mut settings = AcpSettings::parse(agent.get()).map_err(invalid)?;
                let asked = either(model, &settings.model)?;
                let Some(preset) = settings.preset else {
                    let refusal = || invalid("without a preset, the agent chooses its own model: leave `model` out");
                    return asked.map_or(Ok(Self::Acp { command, settings }), |_| Err(refusal()));
                };
                let name = preset.command()[0];
                let only = preset.api();
                let asked = asked.or(only.map(|api| providers.default_for(api).to_string()));
                if let Err(error @ (ChoiceError::NoKey { .. } | ChoiceError::NoModel)) =
                    providers.choose(asked.as_deref())
                {
                    return Err(invalid(format!(
                        "{name} needs an API key, as a subscription's sign-in is not lent to sandboxes ({error})"
                    )));
                }
                let model = granted(asked)?;
                if let ModelId::ChatGpt(_) = model {
                    return Err(invalid(format!(
                        "a ChatGPT plan serves only the built-in agent: {name} needs an API key"
                    )));
                }
                if providers.api_for_guest(&model).is_none_or(|api| only.is_some_and(|only| only != api)) {
                    let example = providers.default_for(only.unwrap_or(Api::Anthropic));
                    return Err(invalid(format!("{name} cannot use the model {model}: name one such as {example}")));
                }
                check_price(providers, &model, settings.max_cost)?;
                settings.model = Some(model.to_string());
                Ok(Self::Acp { command, settings })
            }
            _ => Err(invalid("this server has the harnesses `coder`, `acp` and `program`: choose one of them")),
        }
    }

    pub fn model(&self) -> Option<String> {
        match self {
            Self::Coder(CoderSettings { model, .. }) | Self::Acp { settings: AcpSettings { model, .. }, .. } => {
                model.clone()
            }
            Self::Program { .. } => None,
        }
    }

    pub fn effort(&self) -> Option<Effort> {
        match self {
            Self::Coder(CoderSettings { effort, .. }) | Self::Acp { settings: AcpSettings { effort, .. }, .. } => {
                *effort
            }
            Self::Program { .. } => None,
        }
    }

    pub fn effort_name(&self) -> Option<String> {
        json!(self.effort()).as_str().map(str::to_owned)
    }

    /// For the user, if the model cannot be given the effort that was asked for.
    pub fn effort_remark(&self, providers: &Providers) -> Option<String> {
        let model = self.model()?.parse().ok()?;
        let format = match self {
            Self::Acp { settings, .. } => settings.preset?.format(providers, &model),
            _ => providers.format(&model),
        };
        providers.effort_remark_in(&model, format?, self.effort()?)
    }

    /// The same but for `change`. Its model must be granted now, even if that stays.
    pub fn changed(&self, caller: &Caller, providers: &Providers, change: ModelChange) -> Result<Self> {
        let model = change.model.or_else(|| self.model());
        let (harness, command, mut settings) = match self.clone() {
            Self::Coder(settings) => (Harness::Coder, None, json!(CoderSettings { model: None, ..settings })),
            Self::Acp { command, settings } => (Harness::Acp, command, json!(AcpSettings { model: None, ..settings })),
            Self::Program { .. } if change.effort.is_some() => return Err(invalid("a program chooses its own effort")),
            Self::Program { command, agent } => {
                return Self::new(caller, providers, Harness::Program, command, &agent, model);
            }
        };
        if let Some(effort) = change.effort {
            settings["effort"] = effort.trim().to_lowercase().into();
        }
        Self::new(caller, providers, harness, command, &to_raw_value(&settings).map_err(invalid)?, model)
    }

    pub fn is_guest(&self) -> bool {
        !matches!(self, Self::Coder(_))
    }

    /// `None` for a program, which has its own.
    pub fn schema(&self) -> Option<Bytes> {
        match self {
            Self::Coder(_) => Some(CoderSettings::schema()),
            Self::Acp { .. } => Some(AcpSettings::schema()),
            Self::Program { .. } => None,
        }
    }

    /// `None` for `coder`. With no `image`, the sandbox is on `host`.
    pub fn guest(
        &self,
        caller: &Caller,
        server: &Settings,
        variables: &AgentVariables,
        image: Option<&Image>,
    ) -> Result<Option<Guest>> {
        let own = |command: &Option<Vec<String>>| {
            let command =
                command.clone().or_else(|| image.map(Image::entrypoint)).filter(|command| !command.is_empty());
            command.ok_or_else(|| invalid("the image has no entrypoint: give a `command`"))
        };
        let (launch, lend) = match self {
            Self::Coder(_) => return Ok(None),
            Self::Program { command, agent } => {
                (GuestLaunch::Program { command: own(command)?, agent: agent.clone() }, Vec::new())
            }
            Self::Acp { command, settings } => {
                let Installed { command, lend } = match settings.preset.filter(|_| command.is_none()) {
                    None => Installed { command: own(command)?, lend: Vec::new() },
                    Some(preset) if image.is_some() || !caller.is_owner() => Installed::in_sandbox(preset.command()),
                    Some(preset) => Installed::find(preset.command(), |name| server.variable(name, variables))
                        .ok_or_else(|| {
                            invalid(format!(
                                "{} is not on the server's PATH: {}",
                                preset.command()[0],
                                preset.how_to_install()
                            ))
                        })?,
                };
                let providers = server.shells.providers(variables).into();
                (GuestLaunch::Acp(AcpLaunch { command, settings: settings.clone(), providers }), lend)
            }
        };
        Ok(Some(Guest { launch, lend }))
    }
}
