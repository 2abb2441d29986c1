//! Reading text for the model.

use std::io::{self, BufRead, BufReader, Read};

use towline_wire::Failure;

use super::encoding::{Charset, open_text};
use super::{ANSWER_BYTES_MAX, line_text, refusal, resolve, shown};
use crate::files::{cannot, open_regular};

/// Lines in an answer, unless the model asks for another number.
const LINES_DEFAULT: u64 = 2000;
/// What is shown of one line.
pub const LINE_BYTES_MAX: usize = 2000;
/// Finding a line means reading all before it.
const FILE_BYTES_MAX: u64 = 1 << 30;
/// The most that [`read_text`] gives, whatever is asked for.
const TEXT_BYTES_MAX: usize = 1 << 20;

pub fn read_file(path: &str, offset: Option<u64>, limit: Option<u64>) -> Result<String, Failure> {
    let path = resolve(path);
    let name = shown(&path);
    let failed = cannot("read", &path);
    let (file, status) = open_regular(&path).map_err(&failed)?;
    let size = status.size;
    if size > FILE_BYTES_MAX {
        return Err(refusal(format!("{name} has {size} bytes, too many for this tool: use head, tail or sed in bash")));
    }
    let (charset, text) = open_text(file.take(size)).map_err(&failed)?;
    if charset == Charset::Binary {
        return Err(refusal(format!("{name} is binary ({size} bytes): use od, file or iconv in bash")));
    }
    let mut reader = BufReader::new(text);

    let first = offset.unwrap_or(1).max(1);
    let mut passed = 0;
    while passed + 1 < first && reader.skip_until(b'\n').map_err(&failed)? > 0 {
        passed += 1;
    }
    let last = passed.saturating_add(limit.filter(|&limit| limit > 0).unwrap_or(LINES_DEFAULT));
    let mut answer = String::new();
    let remark = charset.remark().map(|remark| format!("[{remark}]\n")).unwrap_or_default();
    while let Some(line) = next_line(&mut reader).map_err(&failed)? {
        passed += 1;
        if passed > last || answer.len() >= ANSWER_BYTES_MAX {
            return Ok(answer + &remark + &format!("[The file goes on. Read the rest with offset {passed}.]\n"));
        }
        answer += &format!("{passed:>6}\t{line}\n");
    }
    match passed {
        0 => Ok(format!("[{name} is empty.]\n")),
        _ if answer.is_empty() => Err(refusal(format!("{name} ends at line {passed}, so it has no line {first}"))),
        _ => Ok(answer + &remark),
    }
}

fn next_line(reader: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    // Enough beyond the limit to tell that the line is longer.
    reader.take(2 * LINE_BYTES_MAX as u64).read_until(b'\n', &mut line)?;
    if !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok((!line.is_empty()).then(|| line_text(&line, LINE_BYTES_MAX)))
}

pub fn read_text(path: &str, bytes_max: usize) -> Result<Option<String>, Failure> {
    let path = resolve(path);
    let bytes_max = bytes_max.min(TEXT_BYTES_MAX);
    let file = match open_regular(&path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        opened => opened.map_err(cannot("read", &path))?.0,
    };
    let mut bytes = Vec::new();
    // Room for the rest of a character at the limit.
    let read = open_text(file).and_then(|(_, text)| text.take(bytes_max as u64 + 3).read_to_end(&mut bytes));
    read.map_err(cannot("read", &path))?;
    let text = String::from_utf8_lossy(&bytes).replace('\0', "\u{fffd}");
    Ok(Some(text[..text.floor_char_boundary(bytes_max)].into()))
}
