//! Reading a file for the model.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use towline_link::protocol::PICTURE_BYTES_MAX;
use towline_wire::Failure;

use super::encoding::{Charset, open_text, read_start};
use super::seen::{Fingerprint, Seen};
use super::{ANSWER_BYTES_MAX, counted, line_text, refusal, resolve, shown};
use crate::files::{cannot, open_regular};

/// Lines in an answer, unless the model asks for another number.
const LINES_DEFAULT: u64 = 2000;
/// What is shown of one line.
pub const LINE_BYTES_MAX: usize = 2000;
/// Finding a line means reading all before it.
const FILE_BYTES_MAX: u64 = 1 << 30;
/// The most that [`read_text`] gives, whatever is asked for.
const TEXT_BYTES_MAX: usize = 1 << 20;

pub enum Content {
    Text(String),
    Picture(PathBuf),
}

pub fn read_file(seen: &Seen, path: &str, offset: Option<u64>, limit: Option<u64>) -> Result<Content, Failure> {
    let path = resolve(path);
    let name = shown(&path);
    let failed = cannot("read", &path);
    let (file, status) = open_regular(&path).map_err(&failed)?;
    let size = status.size;
    if size > FILE_BYTES_MAX {
        return Err(refusal(format!("{name} has {size} bytes, too many for this tool: use head, tail or sed in bash")));
    }
    let mut file = file.take(size);
    let (encoding, start) = read_start(&mut file).map_err(&failed)?;
    if encoding.charset == Charset::Binary {
        let mebibytes = PICTURE_BYTES_MAX >> 20;
        return match is_picture(&start) {
            true if size <= PICTURE_BYTES_MAX as u64 => Ok(Content::Picture(path.clone())),
            true => Err(refusal(format!("{name} is a picture of over {mebibytes} MiB: scale it down"))),
            false => Err(refusal(format!("{name} is binary ({size} bytes): use od, file or iconv in bash"))),
        };
    }
    let fingerprint = Fingerprint::of(&start);
    let mut reader = BufReader::new(encoding.text(start, file));

    let first = offset.unwrap_or(1).max(1);
    let skipped = skip_lines(&mut reader, first - 1).map_err(&failed)?;
    let last_asked = skipped.saturating_add(limit.filter(|&limit| limit > 0).unwrap_or(LINES_DEFAULT));
    let mut last = skipped;
    let mut answer = String::new();
    while last < last_asked
        && answer.len() < ANSWER_BYTES_MAX
        && let Some(line) = next_line(&mut reader).map_err(&failed)?
    {
        last += 1;
        answer += &format!("{last:>6}\t{line}\n");
    }
    let length = last + skip_lines(&mut reader, u64::MAX).map_err(&failed)?;
    if length > 0 && answer.is_empty() {
        return Err(refusal(format!("{name} ends at line {length}, so it has no line {first}")));
    }
    seen.note_read(&path, fingerprint, first..=last, length);
    answer.extend(encoding.charset.remark().map(|remark| format!("[{remark}]\n")));
    answer += &match length {
        0 => format!("[{name} is empty.]\n"),
        _ if last < length => format!("[Lines {first} to {last} of {length}. Read on with offset {}.]\n", last + 1),
        _ => format!("[The file ends here. It has {}.]\n", counted(length, "line")),
    };
    Ok(Content::Text(answer))
}

/// PNG, JPEG, GIF or WebP.
fn is_picture(start: &[u8]) -> bool {
    let signatures: [&[u8]; 4] = [b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"];
    let is_webp = start.starts_with(b"RIFF") && start.get(8..12) == Some(b"WEBP");
    is_webp || signatures.iter().any(|signature| start.starts_with(signature))
}

/// Gives the number of lines that there were to skip.
fn skip_lines(reader: &mut impl BufRead, lines_max: u64) -> io::Result<u64> {
    let mut skipped = 0;
    while skipped < lines_max && reader.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    Ok(skipped)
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
