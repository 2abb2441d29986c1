//! Finds what in a request could make the provider reach the network on a sandbox's behalf.
//!
//! Providers keep adding such things, so only what is known to be inert passes. One set of lists serves Messages, Chat
//! Completions and Responses, because routers take each format's members in the others too.

use serde_json::value::RawValue;

use super::json::{self, Object, each_object};

/// The deepest nesting of blocks within blocks, and of tools within namespaces.
const DEPTH_MAX: usize = 8;

/// Stored prompts, conversations and containers are absent: they can hold tools that the request does not show.
const REQUEST_MEMBERS: &str = "model messages input system instructions tools tool_choice functions function_call \
    parallel_tool_calls max_tool_calls stream stream_options max_tokens max_completion_tokens max_output_tokens stop \
    stop_sequences temperature top_p top_k min_p seed n frequency_penalty presence_penalty repetition_penalty \
    logit_bias logprobs top_logprobs thinking reasoning reasoning_effort verbosity text response_format output_config \
    output_format include truncation context_management compaction cache_control prompt_cache_key \
    prompt_cache_retention prompt_cache_options store background service_tier speed inference_geo metadata \
    client_metadata user safety_identifier diagnostics chat_template_kwargs repeat_penalty repeat_last_n typical_p \
    top_a min_tokens cache_prompt keep_alive enable_thinking thinking_budget think include_reasoning reasoning_format \
    usage prediction modalities";

/// Tools that the caller runs itself, and searches among those.
const TOOL_TYPES: &str = "function custom namespace local_shell apply_patch computer computer_use_preview tool_search";
/// The same in Messages, where a date follows.
const DATED_TOOL_TYPES: &str = "bash text_editor computer computer_toolset browser_toolset memory \
    tool_search_tool_regex tool_search_tool_bm25";
const TOOL_MEMBERS: &str = "type name description parameters input_schema output_schema function custom format strict \
    tools execution environment cache_control defer_loading eager_input_streaming input_examples allowed_callers \
    max_characters configs display_width display_height display_width_px display_height_px display_number enable_zoom";
const TOOL_CHOICES: &str = "auto any none required tool allowed_tools";

/// Messages, input items, content blocks and their sources.
const BLOCK_TYPES: &str = "message agent_message text input_text output_text summary_text reasoning_text refusal \
    thinking redacted_thinking reasoning encrypted_content compaction compaction_summary compaction_trigger \
    context_compaction configuration_update image image_url input_image input_audio document file input_file base64 \
    content search_result tool_use tool_result function_call function_call_output custom_tool_call \
    custom_tool_call_output local_shell_call local_shell_call_output shell_call apply_patch_call \
    apply_patch_call_output computer_call computer_call_output computer_screenshot additional_tools tool_search_call \
    tool_search_output server_tool_use tool_search_tool_result tool_search_tool_search_result tool_reference \
    tool_addition tool_removal tool_definition";

/// Members of a block that hold more blocks.
const NESTING_MEMBERS: [&str; 4] = ["content", "output", "source", "tool"];

/// Members of a block that a provider would download, unless the data is in them.
const ADDRESS_MEMBERS: [&str; 8] =
    ["url", "image_url", "file_url", "file_data", "file_id", "file", "input_audio", "data"];

/// Parts of the names of models that search the web unasked.
const SEARCHING_MODELS: [&str; 5] = ["search", ":online", "sonar", "compound", "@preset"];

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The error names what may not pass.
pub(super) fn check(request: &Object<'_>, model: &str) -> Result<(), String> {
    // Who made a model, as in `nousresearch/…`, says nothing about it.
    let lowered = model.to_lowercase().replace("research/", "/");
    if SEARCHING_MODELS.iter().any(|part| lowered.contains(part)) {
        return Err(format!("the model {model:.64}, which searches the web"));
    }
    if let Some(name) = request.names().find(|name| !lists(REQUEST_MEMBERS, name)) {
        return Err(format!("the member `{name:.64}`"));
    }
    request.get("tools").map_or(Ok(()), |list| tools(list, 0))?;
    request.get("tool_choice").map_or(Ok(()), tool_choice)?;
    let conversation = ["messages", "input", "system", "instructions"].map(|name| request.get(name));
    conversation.into_iter().flatten().try_for_each(|list| blocks(list, 0))
}

fn deeper(depth: usize) -> Result<usize, String> {
    if depth < DEPTH_MAX { Ok(depth + 1) } else { Err(format!("nesting of over {DEPTH_MAX} levels")) }
}

fn tools(list: &RawValue, depth: usize) -> Result<(), String> {
    each_object(list, |tool| {
        let kind = tool.text("type")?.unwrap_or_else(|| "custom".into());
        let is_local = match kind.as_str() {
            "shell" => tool.object("environment").is_some_and(|place| place.text("type") == Ok(Some("local".into()))),
            kind => {
                let undated = kind.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_');
                lists(TOOL_TYPES, kind) || lists(DATED_TOOL_TYPES, undated)
            }
        };
        if !is_local {
            return Err(format!("the tool `{kind:.64}`"));
        }
        if let Some(name) = tool.names().find(|name| !lists(TOOL_MEMBERS, name)) {
            return Err(format!("a tool with the member `{name:.64}`"));
        }
        tool.get("tools").map_or(Ok(()), |list| tools(list, deeper(depth)?))
    })
}

fn tool_choice(choice: &RawValue) -> Result<(), String> {
    each_object(choice, |object| match object.text("type")? {
        Some(kind) if lists(TOOL_CHOICES, &kind) => object.get("tools").map_or(Ok(()), |list| tools(list, 0)),
        _ => tools(choice, 0),
    })
}

fn blocks(list: &RawValue, depth: usize) -> Result<(), String> {
    each_object(list, |block| {
        let kind = match block.text("type")? {
            Some(kind) => kind,
            None if block.get("role").is_some() => "message".into(),
            None => return Err("an item with neither a type nor a role".into()),
        };
        // It holds a command's output, in parts that have no type.
        if kind == "shell_call_output" {
            return Ok(());
        }
        if !lists(BLOCK_TYPES, &kind) {
            return Err(format!("content of the type `{kind:.64}`"));
        }
        // The `data` of these is text, and may be any.
        if !matches!(kind.as_str(), "text" | "redacted_thinking") {
            inline_only(&block, depth)?;
        }
        for list in ["tools", "definition"].iter().filter_map(|name| block.get(name)) {
            tools(list, deeper(depth)?)?;
        }
        NESTING_MEMBERS.iter().filter_map(|name| block.get(name)).try_for_each(|list| blocks(list, deeper(depth)?))
    })
}

fn inline_only(block: &Object<'_>, depth: usize) -> Result<(), String> {
    for name in ADDRESS_MEMBERS {
        let Some(value) = block.get(name) else { continue };
        let Some(text) = json::text(value) else {
            inline_only(&Object::parse(value)?, deeper(depth)?)?;
            continue;
        };
        let is_base64 = matches!(name, "file_data" | "data") && !text.contains([':', '.']);
        if !is_base64 && !text.starts_with("data:") {
            return Err(format!("a `{name}` that points outside the request"));
        }
    }
    Ok(())
}
