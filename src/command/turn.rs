//! `stop` and `resume`.

use anyhow::Result;

use crate::lookup::short;
use crate::place::Place;
use crate::print;
use crate::target::Target;

#[derive(clap::Args)]
pub struct One {
    #[command(flatten)]
    pub id: Target,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    id: Target,
    /// First give it this shell's model addresses, keys and PATH, in place of those that it was started with
    #[arg(long)]
    this_shell: bool,
}

pub async fn stop(args: One, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let agent = args.id.agent(&client).await?;
    client.stop(agent.id).await?;
    let id = short(agent.id);
    print::hint(match agent.status.is_active() {
        true => format!("Stopped {id}. `towline resume {id}` carries on."),
        false => format!("{id} was not at work. Any processes that it had left running are ended."),
    });
    Ok(())
}

pub async fn resume(args: ResumeArgs, place: &Place) -> Result<()> {
    let client = place.connect_to_work().await?;
    let before = args.id.agent(&client).await?;
    if args.this_shell {
        client.set_agent_variables(before.id, &crate::place::shell_variables()).await?;
        print::hint(format!("{} now has this shell's addresses, keys and PATH.", short(before.id)));
    }
    let after = client.resume(before.id).await?;
    let id = short(before.id);
    print::hint(if before.status.is_active() {
        format!("{id} is at work already.")
    } else if after == before {
        format!("{id} has nothing to resume. `towline send {id} TEXT` gives it more to do.")
    } else {
        format!("Resumed {id}. `towline attach {id}` shows it.")
    });
    Ok(())
}
