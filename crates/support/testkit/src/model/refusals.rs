//! What real providers refuse. The rules are written from their documentation, and owe nothing to Towline's table.

mod history;
mod models;
mod signatures;

use serde_json::{Value, json};

pub(super) use self::signatures::Signatures;
use super::format::{CHAT_PATH, MESSAGES_PATH, RESPONSES_PATH};
use super::heard::items;
use super::{Heard, Reply, pictures};

const CACHE_MARKS_MAX: usize = 4;

/// Anthropic's limits, which are the narrowest.
const PICTURES_MAX: usize = 100;
const PICTURE_BYTES_MAX: usize = 5 << 20;
const PICTURE_SIDE_MAX: u32 = 8_000;
/// With more pictures than this, the second limit holds for their sides.
const FEW_PICTURES_MAX: usize = 20;
const SIDE_AMONG_MANY_MAX: u32 = 2_000;

const MEDIA_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// The error says why a real provider would refuse the request.
pub(super) fn check(heard: &Heard) -> Result<(), String> {
    refuse_if(heard.messages().next().is_none(), "a request with no messages")?;
    history::check(heard)?;
    models::check(heard)?;
    check_pictures(heard)?;
    let lists = ["tools", "system", "messages"].map(|list| cache_marks(&heard.body[list]));
    refuse_if(lists.iter().sum::<usize>() > CACHE_MARKS_MAX, "more than four blocks with cache_control")?;
    let is_foreign = |name: &&str| heard.path == RESPONSES_PATH && !heard.body[name].is_null();
    let foreign = ["messages", "reasoning_effort", "max_tokens"].into_iter().find(is_foreign);
    foreign.map_or(Ok(()), |name| Err(format!("unknown parameter: {name}")))
}

pub(super) fn reply(fault: &str) -> Reply {
    Reply::status(400).body(json!({"type": "error", "error": {"type": "invalid_request_error", "message": fault}}))
}

fn refuse_if(is_refused: bool, fault: &str) -> Result<(), String> {
    if is_refused { Err(fault.into()) } else { Ok(()) }
}

fn cache_marks(blocks: &Value) -> usize {
    items(blocks)
        .iter()
        .map(|block| usize::from(block["cache_control"].is_object()) + cache_marks(&block["content"]))
        .sum()
}

fn check_pictures(heard: &Heard) -> Result<(), String> {
    let in_results = pictures::of(heard.messages().filter(|message| message["role"] == "tool"))?;
    refuse_if(heard.path == CHAT_PATH && !in_results.is_empty(), "a picture in a tool message")?;
    let pictures = pictures::of(heard.messages())?;
    refuse_if(!pictures.is_empty() && models::is_blind(heard.model()), "this model takes no pictures")?;
    let is_claude = heard.path == MESSAGES_PATH;
    refuse_if(is_claude && pictures.len() > PICTURES_MAX, "too many pictures")?;
    let side_max = if pictures.len() > FEW_PICTURES_MAX { SIDE_AMONG_MANY_MAX } else { PICTURE_SIDE_MAX };
    for (media_type, bytes) in &pictures {
        refuse_if(!MEDIA_TYPES.contains(&media_type.as_str()), "a picture of an unknown media type")?;
        let side = pictures::png_side(bytes);
        refuse_if(is_claude && side.is_some() && media_type != "image/png", "a picture that is not of its media type")?;
        let is_large = bytes.len() > PICTURE_BYTES_MAX || side.is_some_and(|side| side > side_max);
        refuse_if(is_claude && is_large, "a picture that is too large")?;
    }
    Ok(())
}
