//! `stop`, `resume` and `rm`.

use anyhow::Result;

use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print;

#[derive(clap::Args)]
pub struct One {
    /// The agent
    pub id: Prefix,
}

#[derive(clap::Args)]
pub struct Many {
    /// The agents
    #[arg(required = true, value_name = "ID")]
    ids: Vec<Prefix>,
}

pub async fn stop(args: One, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let agent = args.id.agent(&client).await?;
    client.stop(agent.id).await?;
    let id = short(agent.id);
    print::hint(match agent.status.is_active() {
        true => format!("Stopped {id}. `towline resume {id}` carries on."),
        false => format!("{id} was not at work."),
    });
    Ok(())
}

pub async fn resume(args: One, place: &Place) -> Result<()> {
    let client = place.connect_to_work().await?;
    let before = args.id.agent(&client).await?;
    let (after, id) = (client.resume(before.id).await?, short(before.id));
    print::hint(if before.status.is_active() {
        format!("{id} is at work already.")
    } else if after == before {
        format!("{id} has nothing to resume. `towline send {id} TEXT` gives it more to do.")
    } else {
        format!("Resumed {id}. `towline attach {id}` shows it.")
    });
    Ok(())
}

pub async fn erase(args: Many, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    // A slip in one id erases none.
    let mut ids = std::collections::BTreeSet::new();
    for prefix in &args.ids {
        ids.insert(prefix.id(&client).await?);
    }
    for id in ids {
        client.erase(id).await?;
        print::hint(format!("Erased {}.", short(id)));
    }
    Ok(())
}
