//! The hunks of a unified diff. Only LF ends a line, so a CR is content and comes through exactly.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp};

/// Unchanged lines on each side of a change.
const CONTEXT_LINES: usize = 3;
/// After this long on one file, the rest of its diff is still right but no longer the shortest.
const FILE_TIME_MAX: Duration = Duration::from_secs(1);
/// The same for all the files of a diff together.
const TOTAL_TIME_MAX: Duration = Duration::from_secs(30);

/// Compares the files of one diff, and keeps count of the time that it has spent on them.
#[derive(Clone, Copy, Default)]
pub struct Differ {
    spent: Duration,
}

/// Lines that are replaced.
struct Edit {
    old: Range<usize>,
    new: Range<usize>,
}

impl Edit {
    /// An edit for each old line, if it is plain what becomes of each.
    fn by_line(self) -> Vec<Self> {
        let width = usize::from(!self.new.is_empty());
        if self.new.len() != width * self.old.len() {
            return vec![self];
        }
        let new = |count| self.new.start + count * width..self.new.start + (count + 1) * width;
        self.old.clone().enumerate().map(|(count, line)| Self { old: line..line + 1, new: new(count) }).collect()
    }
}

impl Differ {
    pub fn write(&mut self, out: &mut Vec<u8>, old: &[u8], new: &[u8]) {
        let [old, new] = [old, new].map(lines);
        for hunk in self.edits(&old, &new).chunk_by(|a, b| b.old.start - a.old.end <= 2 * CONTEXT_LINES) {
            let first = &hunk[0];
            let last = &hunk[hunk.len() - 1];
            let before = first.old.start.min(CONTEXT_LINES);
            let after = (old.len() - last.old.end).min(CONTEXT_LINES);
            let old_span = span(first.old.start - before..last.old.end + after);
            let new_span = span(first.new.start - before..last.new.end + after);
            out.extend(format!("@@ -{old_span} +{new_span} @@\n").bytes());
            let mut shown = first.old.start - before;
            for edit in hunk {
                write_lines(out, b' ', &old[shown..edit.old.start]);
                write_lines(out, b'-', &old[edit.old.clone()]);
                write_lines(out, b'+', &new[edit.new.clone()]);
                shown = edit.old.end;
            }
            write_lines(out, b' ', &old[shown..shown + after]);
        }
    }

    /// The numbers of lines added and removed.
    pub fn count(&mut self, old: &[u8], new: &[u8]) -> (u64, u64) {
        let edits = self.edits(&lines(old), &lines(new));
        let added = edits.iter().map(|edit| edit.new.len() as u64).sum();
        let removed = edits.iter().map(|edit| edit.old.len() as u64).sum();
        (added, removed)
    }

    /// `base` with the edits of both sides. Where they edit the same lines, those of `winner` count.
    pub fn merge(&mut self, base: &[u8], other: &[u8], winner: &[u8]) -> Vec<u8> {
        let [base, other, winner] = [base, other, winner].map(lines);
        let winners = self.edits(&base, &winner);
        let is_free = |edit: &Edit| {
            let next = winners.get(winners.partition_point(|won| won.old.end <= edit.old.start));
            next.is_none_or(|won| won.old.start >= edit.old.end)
        };
        let others = self.edits(&base, &other).into_iter().flat_map(Edit::by_line).filter(is_free);
        let mut edits: Vec<_> = others.map(|edit| (edit.old, &other[edit.new])).collect();
        edits.extend(winners.iter().map(|edit| (edit.old.clone(), &winner[edit.new.clone()])));
        edits.sort_by_key(|(old, _)| (old.start, old.end));
        edits.dedup();

        let mut merged = Vec::<u8>::new();
        let mut add = |lines: &[&[u8]]| {
            for line in lines {
                // The last line of one side may lack its end.
                merged.extend(merged.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
                merged.extend_from_slice(line);
            }
        };
        let mut done = 0;
        for (old, new) in edits {
            add(&base[done..old.start]);
            add(new);
            done = old.end;
        }
        add(&base[done..]);
        merged
    }

    fn edits(&mut self, old: &[&[u8]], new: &[&[u8]]) -> Vec<Edit> {
        let started = Instant::now();
        let deadline = Some(started + FILE_TIME_MAX.min(TOTAL_TIME_MAX.saturating_sub(self.spent)));
        let mut edits = Vec::new();
        let mut old_line = 0;
        let mut new_line = 0;
        for step in similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline) {
            let old = old_line..old_line + step.old_range().len();
            let new = new_line..new_line + step.new_range().len();
            old_line = old.end;
            new_line = new.end;
            if !matches!(step, DiffOp::Equal { .. }) {
                edits.push(Edit { old, new });
            }
        }
        self.spent += started.elapsed();
        edits
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

fn span(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn write_lines(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}
