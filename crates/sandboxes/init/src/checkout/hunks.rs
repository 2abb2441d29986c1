//! The hunks of a unified diff. Only LF ends a line, so a CR is content and comes through exactly.

use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp};

/// Unchanged lines on each side of a change.
const CONTEXT_LINES: usize = 3;
/// After this long on one file, the rest of its diff is still right but no longer the shortest.
const COMPARE_TIME_MAX: Duration = Duration::from_secs(1);

struct Change {
    old: Range<usize>,
    new: Range<usize>,
}

pub fn write(out: &mut impl Write, old: &[u8], new: &[u8]) -> io::Result<()> {
    let [old, new] = [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    for hunk in changes(&old, &new).chunk_by(|a, b| b.old.start - a.old.end <= 2 * CONTEXT_LINES) {
        let first = &hunk[0];
        let last = &hunk[hunk.len() - 1];
        let before = first.old.start.min(CONTEXT_LINES);
        let after = (old.len() - last.old.end).min(CONTEXT_LINES);
        let old_span = span(first.old.start - before..last.old.end + after);
        writeln!(out, "@@ -{old_span} +{} @@", span(first.new.start - before..last.new.end + after))?;
        let mut shown = first.old.start - before;
        for change in hunk {
            write_lines(out, b' ', &old[shown..change.old.start])?;
            write_lines(out, b'-', &old[change.old.clone()])?;
            write_lines(out, b'+', &new[change.new.clone()])?;
            shown = change.old.end;
        }
        write_lines(out, b' ', &old[shown..shown + after])?;
    }
    Ok(())
}

fn changes(old: &[&[u8]], new: &[&[u8]]) -> Vec<Change> {
    let deadline = Some(Instant::now() + COMPARE_TIME_MAX);
    let mut changes = Vec::new();
    let mut old_line = 0;
    let mut new_line = 0;
    for step in similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline) {
        let old_end = old_line + step.old_range().len();
        let new_end = new_line + step.new_range().len();
        if !matches!(step, DiffOp::Equal { .. }) {
            changes.push(Change { old: old_line..old_end, new: new_line..new_end });
        }
        (old_line, new_line) = (old_end, new_end);
    }
    changes
}

fn span(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn write_lines(out: &mut impl Write, sign: u8, lines: &[&[u8]]) -> io::Result<()> {
    for line in lines {
        out.write_all(&[sign])?;
        out.write_all(line)?;
        if !line.ends_with(b"\n") {
            out.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}
