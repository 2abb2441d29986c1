//! Starts a hosted agent, queues a second message, and prints the conversation when both turns are over.
//!
//!     TOWLINE_URL=… TOWLINE_TOKEN=… cargo run -p towline-client --example hosted

use std::env;

use futures_util::TryStreamExt;
use towline_client::wire::api::{Cursor, Delivery, Message, Part, Start};
use towline_client::{Client, Transcript};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let setting = |name| env::var(name).map_err(|_| format!("set {name}"));
    let client = Client::new(setting("TOWLINE_URL")?, setting("TOWLINE_TOKEN")?)?;

    let mut start = Start::new("echo hello > greeting.txt");
    start.model = Some("shell".into());
    let id = client.start(&start).await?.id;
    client.send(id, &Message::new("cat greeting.txt", Delivery::Queue)).await?;

    let mut transcript = Transcript::default();
    let mut events = client.events(id, Cursor::default()).await?;
    while transcript.agent().is_none_or(|agent| agent.status.is_active()) {
        transcript.apply(events.try_next().await?.ok_or("the event stream ended")?);
    }

    for part in transcript.conversation(0).flat_map(|row| &row.parts) {
        match part {
            Part::Text { text, .. } => println!("> {text}"),
            Part::Tool(call) => print!("{}", call.output.as_ref().map_or("", |output| &output.text)),
            _ => {}
        }
    }
    Ok(client.erase(id).await?)
}
