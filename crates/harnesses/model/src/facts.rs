//! What is known of a model.

use crate::effort::Level;
use crate::price::Tariff;
use crate::table::ChatTools;
use crate::target::Target;
use crate::{Effort, Format, ModelId, Providers, anthropic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// How many tokens of input it takes. `None` for a model that is not in the table, as those on local servers are not.
    pub context_tokens: Option<u64>,
    /// How many it can write at once. Here and below, `None` is unknown.
    pub output_tokens: Option<u64>,
    pub sees_pictures: Option<bool>,
    pub reasons: Option<bool>,
    /// Whether input that it has seen before has a price of its own.
    pub has_cache: Option<bool>,
    /// Whether it is trained on the tool `apply_patch`.
    pub prefers_patches: bool,
    pub has_price: bool,
}

/// How a model is asked to think, for a program that writes its own requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reasoning {
    Off,
    /// As the provider names it.
    Effort(String),
    BudgetTokens(u64),
}

impl Providers {
    pub fn facts(&self, model: &ModelId) -> Facts {
        let (entry, has_price) = match self.target(model) {
            Some(target) => {
                let has_price = target.is_openrouter || matches!(target.tariff(), Tariff::Listed(_));
                (target.entry, has_price)
            }
            // These settings cannot reach the model, so the table is asked by its name alone.
            None => {
                let name = model.name().unwrap_or_default();
                let entry = self.added_models.look_up(&model.to_string(), name, "");
                let has_price = entry.price.is_some() && !matches!(model, ModelId::ChatGpt(_));
                (entry, has_price)
            }
        };
        Facts {
            context_tokens: entry.context_tokens,
            output_tokens: entry.output_tokens,
            sees_pictures: entry.pictures,
            reasons: entry.efforts.map(|efforts| efforts.iter().any(|level| *level != Level::None)),
            has_cache: entry.price.map(|price| price.has_cache_rate()),
            prefers_patches: entry.patches == Some(true),
            has_price,
        }
    }

    /// For the user, if the model cannot be given this effort: what it gets instead.
    pub fn effort_remark(&self, model: &ModelId, effort: Effort) -> Option<String> {
        self.effort_remark_in(model, self.format(model)?, effort)
    }

    /// The same for a program that calls the model in `format`.
    pub fn effort_remark_in(&self, model: &ModelId, format: Format, effort: Effort) -> Option<String> {
        let target = self.target_in(model, format)?;
        let asked = Level::from(effort);
        let advice = "in Chat Completions when it has tools; if its server has the Responses API, use that \
                      (TOWLINE_OPENAI_API=responses, or `api = \"responses\"` for a named provider)";
        match (target.chat_tools(), target.level(Some(effort), true)) {
            (_, Some(Level::None) | None) if effort == Effort::None => None,
            (Some(ChatTools::NoReasoning), _) => Some(format!("{model} cannot reason {advice}")),
            (Some(ChatTools::NoEffort), _) => Some(format!("{model} runs at its default effort {advice}")),
            (_, None) => Some(format!("{model} does not reason, so the effort {asked} is left out")),
            // `max` asks for the most that there is.
            (_, Some(given)) if given == asked || effort == Effort::Max => None,
            (_, Some(given)) => Some(format!("{model} does not have the effort {asked}, so it runs at {given}")),
        }
    }

    /// The nearest to `effort` that the model takes in a request with tools. `None` leaves it to the default.
    pub fn reasoning(&self, model: &ModelId, format: Format, effort: Option<Effort>) -> Option<Reasoning> {
        let target = self.target_in(model, format)?;
        Some(match target.level(effort, true)? {
            Level::None => Reasoning::Off,
            _ if format == Format::Messages && !anthropic::is_adaptive(&target) => {
                Reasoning::BudgetTokens(anthropic::budget_tokens(&target, effort)?)
            }
            level => Reasoning::Effort(level.to_string()),
        })
    }

    fn target_in(&self, model: &ModelId, format: Format) -> Option<Target> {
        let mut target = self.target(model)?;
        target.format = format;
        Some(target)
    }

    fn target(&self, model: &ModelId) -> Option<Target> {
        Some(Target::new(model, &self.endpoint(model).ok()?, &self.added_models))
    }
}
