//! Runs a container over the channel protocol: writes a file, has the agent work on it, and reads the result.
//!
//!     TOWLINE_URL=… TOWLINE_TOKEN=… cargo run -p towline-client --example container

use std::env;

use futures_util::{TryStreamExt, stream};
use serde_json::json;
use towline_client::Client;
use towline_client::wire::Chunk;
use towline_client::wire::endpoint::Run;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let setting = |name| env::var(name).map_err(|_| format!("set {name}"));
    let client = Client::new(setting("TOWLINE_URL")?, setting("TOWLINE_TOKEN")?)?;
    let container = client.connect().await?.run(&Run::new(&json!({"model": "shell"}))).await?;

    container.write("/workspace/fruit.txt", stream::iter([Ok("pear\napple\n".into())])).await?;

    let mut chunks = container.run_loop("sort fruit.txt > sorted.txt");
    while let Some(chunk) = chunks.try_next().await? {
        if let Chunk::AssistantToolCall { name, arguments, .. } = chunk {
            println!("{name} {}", arguments.unwrap_or_default());
        }
    }

    let sorted: Vec<_> = container.read("/workspace/sorted.txt").try_collect().await?;
    print!("{}", String::from_utf8(sorted.concat())?);
    container.stop().await;
    Ok(())
}
