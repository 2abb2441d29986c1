//! Lists skills: folders with a `SKILL.md`, whose header says when to use it. The model reads one when it needs it.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde::Deserialize;

use super::sandbox::output_of;
use crate::history::clip;
use crate::{PERSONAL_FOLDER, ToolContext};

/// From `/workspace`. Of two skills with one name the first counts, and the user's own come last.
const PROJECT_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];

const SKILLS_MAX: usize = 100;
const HEADER_BYTES_MAX: usize = 16 << 10;

/// Of a name and of a description. The Agent Skills specification allows no more.
const FIELD_BYTES_MAX: usize = 1024;

#[derive(Default, Deserialize)]
struct Header {
    name: Option<String>,
    description: Option<String>,
    #[serde(default, rename = "disable-model-invocation")]
    is_for_user_only: bool,
}

fn header(text: &str) -> Option<Header> {
    let text = text.replace("\r\n", "\n");
    let yaml = text.trim_start().strip_prefix("---")?.split_once("\n---")?.0;
    // People write "description: Use when: …", which is no YAML, and which other agents take.
    let as_written = || yaml.lines().find_map(|line| line.strip_prefix("description:")).map(Into::into);
    Some(serde_saphyr::from_str(yaml).unwrap_or_else(|_| Header { description: as_written(), ..Header::default() }))
}

pub(super) async fn list(tool_context: &ToolContext) -> String {
    let mut folders = Vec::new();
    for folder in PROJECT_FOLDERS {
        if tool_context.sandbox_info.project.may_have(folder).await {
            folders.push(format!("/workspace/{folder}"));
        }
    }
    folders.push(format!("{PERSONAL_FOLDER}/skills"));
    let patterns: String = folders.iter().map(|folder| format!(" {folder}/*/SKILL.md")).collect();
    let script = format!(r#"for it in{patterns}; do [ -f "$it" ] && printf '%s\n' "$it"; done"#);
    let output = output_of(tool_context, &script).await.unwrap_or_default();
    let paths: Vec<_> = output.lines().filter(|line| line.starts_with('/') && line.ends_with("/SKILL.md")).collect();
    let heads = paths.iter().take(SKILLS_MAX).map(|path| tool_context.link().read_text(path, HEADER_BYTES_MAX));

    let mut names = HashSet::new();
    let mut lines = String::new();
    for (path, head) in paths.iter().zip(join_all(heads).await) {
        let header = head.ok().flatten().as_deref().and_then(header).unwrap_or_default();
        let one_line = |text: &str| clip(&text.split_whitespace().collect::<Vec<_>>().join(" "), FIELD_BYTES_MAX);
        let name = one_line(header.name.as_deref().or(path.rsplit('/').nth(1)).unwrap_or_default());
        let about = match header.description {
            _ if header.is_for_user_only => "Use it only when the user names it.".into(),
            Some(description) => one_line(&description),
            None => "Its header has no description that can be read.".into(),
        };
        if names.insert(name.clone()) {
            lines += &format!("- {name} ({path}): {about}\n");
        }
    }
    if paths.len() > SKILLS_MAX {
        lines += &format!("[Only the first {SKILLS_MAX} are listed. The others are in {}.]\n", folders.join(", "));
    }
    if lines.is_empty() {
        lines
    } else {
        format!("When a task fits one of these, read its file first and follow it.\n\n{lines}")
    }
}

#[test]
fn a_header_is_yaml_however_the_file_was_saved() {
    let description = |text| header(text).and_then(|header| header.description);
    assert_eq!(
        description("---\r\nname: a\r\ndescription: >-\r\n  Two\r\n  lines\r\n---\r\n# A").unwrap(),
        "Two lines"
    );
    assert_eq!(description("---\ndescription: 'It: works'\nlicense: MIT\n---\n").unwrap(), "It: works");
    assert_eq!(description("---\ndescription: Use when: asked\n---").unwrap().trim(), "Use when: asked");
    assert_eq!(description("# No header\n---\n"), None);
}
