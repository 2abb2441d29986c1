//! A container's standard input and output, as one stream.

use std::io;

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::query_parameters::AttachContainerOptions;
use futures_util::StreamExt;
use tokio_util::io::StreamReader;
use towline_engine::{Duplex, Result};

use super::failed;

/// Attaches first, so that nothing that the container says is missed.
pub(super) async fn start(api: &bollard::Docker, id: &str) -> Result<Box<dyn Duplex>> {
    let options = AttachContainerOptions {
        // Podman would look for its default keys in the link's bytes.
        detach_keys: Some(String::new()),
        stream: true,
        stdin: true,
        stdout: true,
        stderr: true,
        logs: false,
    };
    let attached = api.attach_container(id, Some(options)).await;
    let AttachContainerResults { output, input } = attached.map_err(failed("attach to the sandbox"))?;
    api.start_container(id, None).await.map_err(failed("start the sandbox"))?;

    // Only the loader and a failing proxy write errors. They matter if the stream then ends.
    let output = futures_util::stream::unfold((output, None), |(mut output, mut last_words)| async move {
        loop {
            match output.next().await {
                Some(Ok(LogOutput::StdOut { message })) => return Some((Ok(message), (output, None))),
                Some(Ok(other)) => last_words = Some(other.to_string()),
                Some(Err(fault)) => return Some((Err(io::Error::other(fault)), (output, None))),
                None => return Some((Err(io::Error::other(last_words?.trim())), (output, None))),
            }
        }
    });
    Ok(Box::new(tokio::io::join(StreamReader::new(output.fuse().boxed()), input)))
}
