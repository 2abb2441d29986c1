//! Reads a stream's request, and hands it to the module that serves it.

use std::sync::Arc;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;

use crate::call::Call;
use crate::{Sandbox, exec, files, ports, process, program, snapshot, threads, tools, transfer, tree, unpack};
use towline_link::Result;
use towline_link::protocol::{LinkError, REQUEST_BYTES_MAX, Receiver, Request, Sender, Shape};

pub async fn answer(sandbox: Arc<Sandbox>, request: http::Request<RecvStream>, mut respond: SendResponse<Bytes>) {
    let Ok(stream) = respond.send_response(http::Response::new(()), false) else { return };
    let mut call = Call { input: Receiver::new(request.into_body()), output: Sender::new(stream) };
    match dispatch(sandbox.clone(), &mut call).await {
        Ok(()) => call.output.end(),
        Err(LinkError::Refused(failure)) => call.output.refuse(failure),
        Err(LinkError::Lost(_)) => {}
    }
    sandbox.call_ended.notify_one();
}

async fn dispatch(sandbox: Arc<Sandbox>, call: &mut Call) -> Result<()> {
    let request = call.input.next(Shape::Whole(REQUEST_BYTES_MAX)).await?.unwrap_or_default();
    let request: Request<'static> = serde_json::from_slice(&{ request }).map_err(LinkError::lost)?;
    match request {
        Request::Ready => call.reply(&()),
        Request::Tree => tree::serve(&sandbox, call).await,
        Request::Read { path } => transfer::read(call, &path.checked()?).await,
        Request::Write { path } => transfer::write(&sandbox, call, &path.checked()?).await,
        Request::Accept { port } => sandbox.ports.accept(call, port).await,
        Request::Dial { port } => ports::dial(call, port).await,
        Request::Spawn(program) => exec::spawn(&sandbox, call, &program).await,
        Request::Input { id } => sandbox.inputs.feed(call, id).await,
        Request::Exec { command, timeout, text_bytes_max, is_held } => {
            exec::run_command(&sandbox, call, &command, timeout, text_bytes_max, is_held).await
        }
        Request::ProcessCount => call.reply(&process::table().iter().filter(|process| process.live).count()),
        Request::EndProcesses => call.reply(&process::kill_all().await?),
        Request::ReadFile { path, offset, limit } => {
            match threads::run(move || tools::read_file(&sandbox.seen, &path, offset, limit)).await?? {
                tools::Content::Text(text) => call.reply(&Some(text)),
                tools::Content::Picture(path) => {
                    call.reply(&None::<String>)?;
                    transfer::read(call, &path).await
                }
            }
        }
        Request::ForgetReads => {
            sandbox.seen.forget();
            call.reply(&())
        }
        Request::ReadText { path, bytes_max } => call.tool(move || tools::read_text(&path, bytes_max)).await,
        Request::WriteFile { path, content, keeps_unseen } => {
            call.tool(move || tools::write_file(&sandbox.disk, keeps_unseen.then_some(&sandbox.seen), &path, &content))
                .await
        }
        Request::EditFile { path, old, new, all } => {
            call.tool(move || tools::edit_file(&sandbox.disk, &sandbox.seen, &path, &old, &new, all)).await
        }
        Request::ApplyPatch { patch } => {
            call.tool(move || tools::apply_patch(&sandbox.disk, &sandbox.seen, &patch)).await
        }
        Request::Grep(grep) => call.tool(move || tools::grep(&grep)).await,
        Request::Glob { pattern, path } => call.tool(move || tools::glob(&pattern, path.as_deref())).await,
        Request::Sync => call.tool(files::sync).await,
        Request::LoadIndex { token } => snapshot::load_index(&sandbox, call, token).await,
        Request::Capture(options) => snapshot::capture(&sandbox, call, options).await,
        Request::Restore(options) => snapshot::restore(&sandbox, call, options).await,
        Request::Unpack { kept } => unpack::unpack(&sandbox, call, kept).await,
        Request::AgentRegister { command, agent } => program::register(&sandbox, call, &command, &agent).await,
        Request::AgentRun { prompt } => sandbox.program.run(call, &prompt).await,
        Request::AgentSchema => sandbox.program.schema(call).await,
        Request::AgentEnqueue { prompt } => sandbox.program.enqueue(call, &prompt).await,
        Request::AgentDequeue => sandbox.program.dequeue(call).await,
    }
}
