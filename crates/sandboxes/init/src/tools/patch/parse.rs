//! Reads OpenAI's patch format. No I/O. Errors are for the model.

use std::iter::Peekable;

use super::quoted;

pub enum Operation<'a> {
    Add { path: &'a str, content: String },
    Delete { path: &'a str },
    Update { path: &'a str, move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

#[derive(Default)]
pub struct Hunk<'a> {
    /// What follows each `@@`: lines of the file that lead to the place, such as a class and then its method.
    pub headers: Vec<&'a str>,
    pub lines: Vec<Line<'a>>,
    pub is_at_end: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Line<'a> {
    Context(&'a str),
    Removed(&'a str),
    Added(&'a str),
}

const SECTIONS: &str = "`*** Add File: PATH`, `*** Update File: PATH`, `*** Delete File: PATH` or `*** End Patch`";

pub fn parse(patch: &str) -> Result<Vec<Operation<'_>>, String> {
    let mut lines = (1..).zip(patch.trim_start_matches('\u{feff}').lines()).peekable();
    if next_filled(&mut lines).and_then(|(_, line)| marker(line, "Begin Patch")).is_none() {
        return Err("the patch must begin with the line `*** Begin Patch`".into());
    }
    let mut operations = Vec::new();
    loop {
        let (number, line) = next_filled(&mut lines).ok_or("the patch must end with the line `*** End Patch`")?;
        let path = |name| marker(line, name).filter(|path| !path.is_empty());
        operations.push(if let Some(path) = path("Add File:") {
            Operation::Add { path, content: added(&mut lines)? }
        } else if let Some(path) = path("Delete File:") {
            Operation::Delete { path }
        } else if let Some(path) = path("Update File:") {
            update(path, &mut lines)?
        } else if marker(line, "End Patch").is_some() {
            break;
        } else {
            return Err(unexpected((number, line), &format!("it must be {SECTIONS}")));
        });
    }
    match next_filled(&mut lines) {
        Some(line) => Err(unexpected(line, "nothing may follow `*** End Patch`")),
        None if operations.is_empty() => Err("the patch names no file".into()),
        None => Ok(operations),
    }
}

/// A line of the patch, with its number.
type Numbered<'a> = (usize, &'a str);

fn next_filled<'a>(lines: &mut impl Iterator<Item = Numbered<'a>>) -> Option<Numbered<'a>> {
    lines.find(|(_, line)| !line.trim().is_empty())
}

/// What follows `*** NAME` on the line.
fn marker<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (start, rest) = line.trim().strip_prefix("***")?.trim_start().split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then(|| rest.trim())
}

fn is_content((_, line): &Numbered) -> bool {
    !line.starts_with("***")
}

fn unexpected((number, line): Numbered, rule: &str) -> String {
    format!("line {number} of the patch is {}, but {rule}", quoted(line.as_bytes()))
}

fn added<'a>(lines: &mut Peekable<impl Iterator<Item = Numbered<'a>>>) -> Result<String, String> {
    let mut section: Vec<_> = std::iter::from_fn(|| lines.next_if(is_content)).collect();
    while section.pop_if(|(_, line)| line.trim().is_empty()).is_some() {}
    let text = |(number, line): Numbered| match line.strip_prefix('+') {
        Some(text) => Ok(format!("{text}\n")),
        None => Err(unexpected((number, line), "every line of a new file must begin with `+`")),
    };
    section.into_iter().map(text).collect()
}

fn update<'a>(
    path: &'a str,
    lines: &mut Peekable<impl Iterator<Item = Numbered<'a>>>,
) -> Result<Operation<'a>, String> {
    let destination = |line: &Numbered<'a>| marker(line.1, "Move to:").filter(|_| !is_content(line));
    let move_to = lines.next_if(|line| destination(line).is_some()).and_then(|line| destination(&line));
    let mut hunks = vec![Hunk::default()];
    let is_end = |line: &Numbered| !is_content(line) && marker(line.1, "End of File").is_some();
    while let Some((number, line)) = lines.next_if(|line| is_content(line) || is_end(line)) {
        if line.starts_with("@@") && hunks.last().is_some_and(|hunk| !hunk.lines.is_empty()) {
            hunks.push(Hunk::default());
        }
        let hunk = hunks.last_mut().expect("there is one from the start");
        match line.split_at_checked(1) {
            _ if is_end(&(number, line)) => hunk.is_at_end = true,
            _ if line.starts_with("@@") => hunk.headers.extend(header(line)),
            _ if line.is_empty() && (hunk.is_at_end || hunk.lines.is_empty()) => {}
            // The space of an empty context line is often left out.
            _ if line.is_empty() => hunk.lines.push(Line::Context("")),
            Some((" ", text)) => hunk.lines.push(Line::Context(text)),
            Some(("-", text)) => hunk.lines.push(Line::Removed(text)),
            Some(("+", text)) => hunk.lines.push(Line::Added(text)),
            _ => return Err(unexpected((number, line), "each line of a hunk must begin with a space, `-` or `+`")),
        }
    }
    hunks.retain(|hunk| !hunk.lines.is_empty());
    let changes = hunks.iter().flat_map(|hunk| &hunk.lines).any(|line| !matches!(line, Line::Context(_)));
    match move_to {
        Some("") => Err(format!("`*** Move to:` for {path} names no path")),
        None if !changes => Err(format!("the section for {path} has no line that begins with `-` or `+`")),
        _ => Ok(Operation::Update { path, move_to, hunks }),
    }
}

/// The line numbers of a unified diff, as in `@@ -3,2 +3,4 @@ fn main`, are passed over.
fn header(line: &str) -> Option<&str> {
    let text = line[2..].trim();
    let is_ranges = |ranges: &str| ranges.bytes().all(|byte| b"-+, 0123456789".contains(&byte));
    let text = text.split_once("@@").filter(|(ranges, _)| is_ranges(ranges)).map_or(text, |(_, rest)| rest.trim());
    Some(text).filter(|text| !text.is_empty())
}
