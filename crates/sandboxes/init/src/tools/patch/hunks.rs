//! Finds where a file's hunks belong, and applies them. No I/O. Errors are for the model.
//!
//! A hunk goes to the first place where it fits, after its `@@` lines and the hunk before it. Where those do not lead to
//! it, it must fit in only one place.

use super::parse::{Hunk, Line};
use super::quoted;

/// Each line takes memory of its own.
const LINES_MAX: usize = 1_000_000;

/// Gives the part of a line that counts.
type Comparison = fn(&[u8]) -> &[u8];

/// A later one is tried only if an earlier one finds nothing.
const COMPARISONS: [Comparison; 3] = [|line| line, <[u8]>::trim_ascii_end, <[u8]>::trim_ascii];

pub struct Patched {
    pub text: Vec<u8>,
    /// The number of each hunk's first changed line, in the new text.
    pub lines: Vec<usize>,
    /// The numbers of the hunks that nothing but their order has placed, and that would fit further on too.
    pub doubtful: Vec<usize>,
}

/// Indexes of lines.
struct Place {
    start: usize,
    /// The next place where the hunk fits as well.
    rival: Option<usize>,
}

struct File<'a> {
    /// Each line's text and its end, which only the last may lack.
    lines: Vec<(&'a [u8], &'a [u8])>,
}

pub fn apply(text: &[u8], hunks: &[Hunk]) -> Result<Patched, String> {
    if memchr::memchr_iter(b'\n', text).count() > LINES_MAX {
        return Err(format!("it has over {LINES_MAX} lines: edit it in bash"));
    }
    let file = File::new(text);
    let mut placed = Vec::new();
    let mut cursor = 0;
    for (number, hunk) in (1..).zip(hunks) {
        // An empty last line may be only a gap before the next hunk, or stand for the end of the file.
        let filled = hunk.lines.iter().rposition(|line| *line != Line::Context("")).map_or(0, |last| last + 1);
        let locate = |lines| file.locate(hunk, lines, cursor).map(|place| (place, lines));
        let (place, lines) = match locate(&hunk.lines) {
            Err(_) if filled < hunk.lines.len() => locate(&hunk.lines[..filled]),
            found => found,
        }
        .map_err(|why| format!("hunk {number} {why}"))?;
        cursor = place.start + old_lines(lines).len();
        placed.push((number, place, lines));
    }
    let is_free = |rival: usize| placed.iter().all(|(_, place, _)| place.start != rival);
    let doubtful = placed.iter().filter(|(_, place, _)| place.rival.is_some_and(is_free)).map(|it| it.0).collect();

    // Without their context, which neighbours may share.
    let mut changes = Vec::new();
    for (number, place, lines) in placed {
        let is_change = |line: &Line| !matches!(line, Line::Context(_));
        if let Some((first, last)) = lines.iter().position(is_change).zip(lines.iter().rposition(is_change)) {
            changes.push((place.start + first, number, &lines[first..=last]));
        }
    }
    changes.sort_by_key(|(start, number, _)| (*start, *number));
    let (text, lines) = file.rewrite(&changes)?;
    Ok(Patched { text, lines, doubtful })
}

/// What the file must have for these lines to apply.
fn old_lines<'a>(lines: &[Line<'a>]) -> Vec<&'a [u8]> {
    let old = |line: &Line<'a>| match *line {
        Line::Context(text) | Line::Removed(text) => Some(text.trim_start_matches('\u{feff}').as_bytes()),
        Line::Added(_) => None,
    };
    lines.iter().filter_map(old).collect()
}

impl<'a> File<'a> {
    fn new(text: &'a [u8]) -> Self {
        let split = |line: &'a [u8]| {
            let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            line.split_at(text.len())
        };
        Self { lines: text.split_inclusive(|byte| *byte == b'\n').map(split).collect() }
    }

    /// The error is the rest of a sentence that starts with the hunk.
    fn locate(&self, hunk: &Hunk, lines: &[Line], cursor: usize) -> Result<Place, String> {
        let old = old_lines(lines);
        let certain = |start| Ok(Place { start, rival: None });
        let (header, missing) = self.follow_headers(&hunk.headers, cursor);
        if old.is_empty() {
            return match header.or_else(|| self.follow_headers(&hunk.headers, 0).0) {
                _ if hunk.is_at_end || hunk.headers.is_empty() => certain(self.lines.len()),
                Some(header) if missing.is_none() => certain(header + 1),
                _ => Err("has no context lines, and its `@@` line is not in the file: add the lines around it".into()),
            };
        }
        if hunk.is_at_end
            && let Some(place) = self.find(&old, self.lines.len().saturating_sub(old.len()))
        {
            return Ok(place);
        }
        if missing.is_none()
            && let Some(place) = self.find(&old, header.unwrap_or(cursor))
        {
            return if hunk.headers.is_empty() { Ok(place) } else { certain(place.start) };
        }
        let from = self.follow_headers(&hunk.headers, 0).0.unwrap_or(0);
        match self.find(&old, from) {
            Some(Place { start, rival: None }) => certain(start),
            Some(Place { start, rival: Some(rival) }) => Err(format!(
                "fits at line {} and at line {}, and {}: add context lines that tell them apart",
                start + 1,
                rival + 1,
                match missing {
                    Some(header) => format!("its `@@` line {} is not in the file", quoted(header.as_bytes())),
                    None => "is out of order".into(),
                }
            )),
            None => Err(self.explain_misfit(&old, from)),
        }
    }

    /// The line of the last header that is found from `from` on, and any header that is nowhere in the file.
    fn follow_headers<'h>(&self, headers: &[&'h str], from: usize) -> (Option<usize>, Option<&'h str>) {
        let mut reached = None;
        let mut missing = None;
        for header in headers {
            let trimmed = |index: &usize| self.lines[*index].0.trim_ascii();
            let is_whole = (0..self.lines.len()).any(|index| trimmed(&index) == header.as_bytes());
            // A long line is often given by its start only.
            let is_header = |index: &usize| match is_whole {
                true => trimmed(index) == header.as_bytes(),
                false => trimmed(index).starts_with(header.as_bytes()),
            };
            let start = reached.map_or(from, |line| line + 1);
            match (start..self.lines.len()).find(is_header) {
                Some(line) => reached = Some(line),
                // Several hunks in one function may each name it.
                None if (0..start).any(|index| is_header(&index)) => {}
                None => missing = Some(*header),
            }
        }
        (reached, missing)
    }

    fn find(&self, old: &[&[u8]], from: usize) -> Option<Place> {
        COMPARISONS.into_iter().find_map(|compared| {
            let fits = |start: &usize| self.fitting_lines(old, *start, compared) == old.len();
            let mut starts = (from..self.lines.len()).filter(fits);
            Some(Place { start: starts.next()?, rival: starts.next() })
        })
    }

    fn fitting_lines(&self, old: &[&[u8]], start: usize, compared: Comparison) -> usize {
        self.lines[start..].iter().zip(old).take_while(|((line, _), old)| compared(line) == compared(old)).count()
    }

    /// Names the first line that differs, at the place where most of the hunk fits.
    fn explain_misfit(&self, old: &[&[u8]], from: usize) -> String {
        const ADVICE: &str = "read the file, and copy its lines exactly";
        let fitting = |start: usize| (self.fitting_lines(old, start, <[u8]>::trim_ascii), start);
        match (0..self.lines.len()).rev().map(fitting).max_by_key(|(count, _)| *count) {
            Some((count, start)) if count == old.len() => {
                format!("fits only at line {}, which is before its `@@` line at line {}", start + 1, from + 1)
            }
            Some((count @ 1.., start)) => {
                let found = self.lines.get(start + count).map(|(line, _)| quoted(line));
                format!(
                    "fits from line {} on, but has {} where {}: {ADVICE}",
                    start + 1,
                    quoted(old[count]),
                    found.map_or("the file ends".into(), |found| format!("line {} is {found}", start + count + 1))
                )
            }
            _ => format!("begins with {}, which is no line of the file: {ADVICE}", quoted(old[0])),
        }
    }

    /// Each change is its first line, its hunk's number and its lines. Also gives where each one has come to be.
    fn rewrite(&self, changes: &[(usize, usize, &[Line])]) -> Result<(Vec<u8>, Vec<usize>), String> {
        let mut new = Vec::new();
        let mut numbers = Vec::new();
        let mut next = 0;
        let kept = |index: usize| (self.lines[index].0, self.end_of(index));
        for &(start, number, lines) in changes {
            if start < next {
                return Err(format!("hunk {number} changes lines that another hunk changes: join the two"));
            }
            new.extend((next..start).map(kept));
            numbers.push(new.len() + 1);
            next = start;
            for line in lines {
                match line {
                    Line::Context(_) => new.push(kept(next)),
                    Line::Removed(_) => {}
                    // It ends as the line that it replaces or follows.
                    Line::Added(text) => new.push((text.as_bytes(), self.end_of(next.saturating_sub(1)))),
                }
                next += usize::from(!matches!(line, Line::Added(_)));
            }
        }
        new.extend((next..self.lines.len()).map(kept));
        if let Some(((_, end), (_, []))) = new.last_mut().zip(self.lines.last()) {
            *end = b"";
        }
        Ok((new.into_iter().flat_map(|(text, end)| [text, end]).flatten().copied().collect(), numbers))
    }

    /// A last line with no end is given that of the line before it.
    fn end_of(&self, index: usize) -> &'a [u8] {
        let mut ends = [index, index.saturating_sub(1)].into_iter().filter_map(|index| Some(self.lines.get(index)?.1));
        ends.find(|end| !end.is_empty()).unwrap_or(b"\n")
    }
}
