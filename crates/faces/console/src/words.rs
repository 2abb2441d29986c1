//! Finds which added line is an edit of which removed one, and the words in which the two differ.

use std::ops::Range;
use std::time::Instant;

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// A longer line has no words marked.
const LINE_BYTES_MAX: usize = 2000;
/// Removed lines times added ones. Past it, a line is compared only with the one at the same place.
const COMPARISONS_MAX: usize = 900;
/// Lines that share less of their text are unrelated, and marking nearly all of both would only be noise.
const LIKENESS_MIN: f32 = 0.4;
/// From here on come the scripts that put no spaces between words.
const FIRST_IDEOGRAPH: char = '\u{2e80}';

/// One of the two lines of a pair.
#[derive(Debug, PartialEq)]
pub(crate) struct Edited {
    /// Its index among the removed lines, or the added ones.
    pub line: usize,
    /// The bytes that the other line lacks.
    pub marks: Vec<Range<usize>>,
}

struct Pair {
    sides: [Edited; 2],
    likeness: f32,
}

/// The pairs, as the removed line and the added one, that keep their order and are together the most alike.
pub(crate) fn pairs(removed: &[&str], added: &[&str], deadline: Instant) -> Vec<[Edited; 2]> {
    let pair = |old: usize, new: usize| compare([(old, removed[old]), (new, added[new])], deadline);
    if removed.len() * added.len() > COMPARISONS_MAX {
        return (0..removed.len().min(added.len())).filter_map(|at| pair(at, at)).map(|pair| pair.sides).collect();
    }
    let row = |old| (0..added.len()).map(|new| pair(old, new)).collect::<Vec<_>>();
    let mut candidates: Vec<_> = (0..removed.len()).map(row).collect();
    // `best[old][new]` is the greatest sum of likenesses that the lines from those two on can reach.
    let mut best = vec![vec![0f32; added.len() + 1]; removed.len() + 1];
    for (old, row) in candidates.iter().enumerate().rev() {
        for (new, pair) in row.iter().enumerate().rev() {
            let paired = pair.as_ref().map_or(0.0, |pair| pair.likeness + best[old + 1][new + 1]);
            best[old][new] = paired.max(best[old + 1][new]).max(best[old][new + 1]);
        }
    }
    let mut chosen = Vec::new();
    let mut old = 0;
    let mut new = 0;
    while old < removed.len() && new < added.len() {
        let is_best = |pair: &Pair| pair.likeness + best[old + 1][new + 1] >= best[old][new];
        if let Some(pair) = candidates[old][new].take().filter(is_best) {
            chosen.push(pair.sides);
            old += 1;
            new += 1;
        } else if best[old + 1][new] >= best[old][new + 1] {
            old += 1;
        } else {
            new += 1;
        }
    }
    chosen
}

/// `None` if the two lines, each with its index, are unrelated.
fn compare(lines: [(usize, &str); 2], deadline: Instant) -> Option<Pair> {
    if lines.iter().any(|(_, text)| text.len() > LINE_BYTES_MAX) || Instant::now() > deadline {
        return None;
    }
    let words = lines.map(|(_, text)| words(text));
    let mut sides = lines.map(|(line, _)| Edited { line, marks: Vec::new() });
    let mut offsets = [0; 2];
    let mut shared = 0;
    for step in capture_diff_slices_deadline(Algorithm::Myers, &words[0], &words[1], Some(deadline)) {
        for (side, range) in [step.old_range(), step.new_range()].into_iter().enumerate() {
            let text = lines[side].1;
            let bytes = offsets[side]..offsets[side] + words[side][range].iter().map(|word| word.len()).sum::<usize>();
            offsets[side] = bytes.end;
            if step.tag() == DiffTag::Equal {
                shared += weight(&text[bytes]);
            } else if !bytes.is_empty() {
                mark(&mut sides[side].marks, bytes, text);
            }
        }
    }
    let total: usize = lines.iter().map(|(_, text)| weight(text)).sum();
    let likeness = if total == 0 { LIKENESS_MIN } else { shared as f32 / total as f32 };
    (likeness >= LIKENESS_MIN).then_some(Pair { sides, likeness })
}

/// Changed words with only spaces between them get one mark.
fn mark(marks: &mut Vec<Range<usize>>, bytes: Range<usize>, line: &str) {
    match marks.last_mut() {
        Some(last) if weight(&line[last.end..bytes.start]) == 0 => last.end = bytes.end,
        _ => marks.push(bytes),
    }
}

/// Indentation does not make two lines alike.
fn weight(text: &str) -> usize {
    text.chars().filter(|character| !character.is_whitespace()).count()
}

/// Names and numbers stay whole, and every other character is a word of its own.
fn words(line: &str) -> Vec<&str> {
    let joins = |character: char| character == '_' || (character.is_alphanumeric() && character < FIRST_IDEOGRAPH);
    let mut words = Vec::new();
    let mut rest = line;
    while let Some(first) = rest.chars().next() {
        let length = if joins(first) { rest.find(|it| !joins(it)).unwrap_or(rest.len()) } else { first.len_utf8() };
        let (word, after) = rest.split_at(length);
        words.push(word);
        rest = after;
    }
    words
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each pair's two lines, with what is marked in brackets.
    fn marked(removed: &[&str], added: &[&str]) -> Vec<[String; 2]> {
        let show = |lines: &[&str], edited: Edited| {
            let mut text = lines[edited.line].to_owned();
            for mark in edited.marks.into_iter().rev() {
                text.insert(mark.end, ']');
                text.insert(mark.start, '[');
            }
            text
        };
        let pairs = pairs(removed, added, Instant::now() + Duration::from_secs(600));
        pairs.into_iter().map(|[old, new]| [show(removed, old), show(added, new)]).collect()
    }

    #[test]
    fn whole_words_are_marked() {
        assert_eq!(marked(&["let page_size = 10;"], &["let page_size = 100;"])[0][1], "let page_size = [100];");
        assert_eq!(
            marked(&["return a b to it"], &["return c d to it"]),
            [["return [a b] to it", "return [c d] to it"]]
        );
        assert_eq!(marked(&["今天很好"], &["今天不好"]), [["今天[很]好", "今天[不]好"]]);
        assert_eq!(marked(&["end"], &["end "]), [["end", "end[ ]"]]);
    }

    #[test]
    fn a_line_is_paired_with_the_one_most_like_it() {
        let added = ["// Why.", "total = price(b, c)", "total = price(a) + tax"];
        assert_eq!(
            marked(&["total = price(a) + fee"], &added),
            [["total = price(a) + [fee]", "total = price(a) + [tax]"]]
        );
        assert!(marked(&["        one thing"], &["        quite another"]).is_empty());
    }

    #[test]
    fn a_long_run_is_paired_by_place() {
        let pairs = marked(&["limit = 1"; 100], &["limit = 2"; 101]);
        assert_eq!(pairs, vec![["limit = [1]", "limit = [2]"]; 100]);
    }
}
