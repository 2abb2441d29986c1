//! `model`.

use anyhow::Result;
use towline_client::wire::api::ModelChange;

use crate::place::Place;
use crate::print::{self, Line};
use crate::target::{self, Target};
use crate::typed::{self, given};

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// The model for its later turns, such as openai/NAME [default: the one that it has]
    model: Option<String>,
    /// How hard the model thinks: none, low, medium, high or max
    #[arg(long, value_name = "LEVEL", value_parser = typed::effort)]
    effort: Option<String>,
}

pub async fn model(args: Args, place: &Place) -> Result<()> {
    let (target, name) = Target::before_text(args.id, Vec::from_iter(args.model), "the model's name")?;
    let client = place.connect_to_work().await?;
    let mut agent = target.agent(&client).await?;
    let mut change = ModelChange::default();
    change.model = given(name.first());
    change.effort = given(args.effort);
    if change != ModelChange::default() {
        agent = client.change_model(agent.id, &change).await?;
    }
    match agent.model {
        Some(model) => print::line(&Line::plain(model))?,
        None => print::hint("This agent chooses its own model."),
    }
    agent.effort.map_or(Ok(()), |effort| print::line(&Line::plain(format!("effort: {effort}"))))
}
