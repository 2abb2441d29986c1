//! `model`.

use anyhow::Result;
use towline_client::wire::api::ModelChange;

use crate::lookup::Prefix;
use crate::place::Place;
use crate::print::{self, Line};
use crate::typed::{self, given};

#[derive(clap::Args)]
pub struct Args {
    /// The agent
    id: Prefix,
    /// The model for its later turns, such as openai/NAME [default: the one that it has]
    model: Option<String>,
    /// How hard the model thinks: none, low, medium, high or max
    #[arg(long, value_name = "LEVEL", value_parser = typed::effort)]
    effort: Option<String>,
}

pub async fn model(args: Args, place: &Place) -> Result<()> {
    let client = place.connect_to_work().await?;
    let mut agent = args.id.agent(&client).await?;
    let mut change = ModelChange::default();
    change.model = given(args.model);
    change.effort = given(args.effort);
    if change != ModelChange::default() {
        agent = client.change_model(agent.id, &change).await?;
    }
    change.effort.inspect(|effort| print::hint(format!("Its effort is now {effort}.")));
    match agent.model {
        Some(model) => print::line(&Line::plain(model))?,
        None => print::hint("This agent chooses its own model."),
    }
    Ok(())
}
