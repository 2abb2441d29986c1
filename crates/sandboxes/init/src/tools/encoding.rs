//! How a file's bytes stand for text. The model always sees UTF-8, and what it writes is put back in the file's own way.

use std::io::{self, Cursor, Read};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// A file is judged by this much of its start.
pub const JUDGED_BYTES_MAX: usize = 16 << 20;

/// A NUL within this much of its start makes a file binary, as for git, unless it is UTF-16.
const SNIFF_BYTES: usize = 8000;

/// Western languages have no more letters beyond ASCII in a row. Cyrillic, Greek and East Asian text has.
const WESTERN_RUN_BYTES_MAX: usize = 3;

/// What Western text uses of Windows-1252 below 0xA0. Shift JIS begins its characters with the others.
const WESTERN_SIGNS: &[u8] = b"\x80\x85\x8a\x8c\x8e\x91\x92\x93\x94\x95\x96\x97\x99\x9a\x9c\x9e";

#[derive(Clone, Copy, PartialEq)]
pub enum Charset {
    Utf8,
    /// UTF-8 with a few bytes that are not.
    StrayBytes,
    Utf16 {
        is_big_endian: bool,
    },
    /// Or Latin-1, or another Latin code page. Every byte is a character, so what is read goes back as it was.
    Windows1252,
    /// Some other legacy encoding, of which only the ASCII can be read.
    Unknown,
    Binary,
}

#[derive(Clone, Copy)]
pub struct Encoding {
    pub charset: Charset,
    /// The length of the byte order mark, or 0.
    mark_bytes: usize,
}

/// Reads as much of a file as it takes to judge it, which is all of a text file up to [`JUDGED_BYTES_MAX`] and a byte.
pub fn read_start(file: &mut impl Read) -> io::Result<(Encoding, Vec<u8>)> {
    let mut start = Vec::with_capacity(SNIFF_BYTES);
    file.take(SNIFF_BYTES as u64).read_to_end(&mut start)?;
    let mark = encoding_rs::Encoding::for_bom(&start);
    let mark_bytes = mark.map_or(0, |(_, bytes)| bytes);
    let by_start = match mark {
        Some((marked, _)) if marked != UTF_8 => {
            // UTF-32 begins with the same mark.
            let has_nul = start.chunks_exact(2).any(|unit| unit == [0, 0]);
            Some(if has_nul { Charset::Binary } else { Charset::Utf16 { is_big_endian: marked == UTF_16BE } })
        }
        _ if start.contains(&0) => Some(unmarked_utf16(&start).unwrap_or(Charset::Binary)),
        _ => None,
    };
    if by_start != Some(Charset::Binary) && start.len() == SNIFF_BYTES {
        file.take((JUDGED_BYTES_MAX + 1 - SNIFF_BYTES) as u64).read_to_end(&mut start)?;
    }
    let charset = by_start.unwrap_or_else(|| ascii_based(&start, mark.is_some()));
    Ok((Encoding { charset, mark_bytes }, start))
}

/// The file as UTF-8 with no mark, apart from bytes that stand for no known character.
pub fn open_text(mut file: impl Read) -> io::Result<(Charset, impl Read)> {
    let (encoding, start) = read_start(&mut file)?;
    Ok((encoding.charset, encoding.text(start, file)))
}

/// UTF-16 text has ASCII in it, whose zero bytes are all on one side, and no control characters.
fn unmarked_utf16(start: &[u8]) -> Option<Charset> {
    let is_text = |is_big_endian: bool| {
        let unit = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let units: Vec<_> = start.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        let ascii = units.iter().filter(|unit| **unit < 0x80).count();
        let has_control = units.iter().any(|unit| matches!(unit, 0..=8 | 0x0e..=0x1a | 0x1c..=0x1f));
        start.len().is_multiple_of(2) && ascii >= 2 && ascii * 4 >= units.len() && !has_control
    };
    [false, true].into_iter().find(|order| is_text(*order)).map(|is_big_endian| Charset::Utf16 { is_big_endian })
}

fn ascii_based(start: &[u8], is_marked: bool) -> Charset {
    match str::from_utf8(start) {
        Ok(_) => return Charset::Utf8,
        Err(error) if error.error_len().is_none() && start.len() > JUDGED_BYTES_MAX => return Charset::Utf8,
        Err(_) => {}
    }
    let mut characters = 0;
    let mut faults = 0;
    for chunk in start.utf8_chunks() {
        characters += chunk.valid().chars().filter(|character| !character.is_ascii()).count();
        faults += usize::from(!chunk.invalid().is_empty());
    }
    let is_western = |run: &[u8]| {
        run.len() <= WESTERN_RUN_BYTES_MAX && run.iter().all(|byte| *byte >= 0xa0 || WESTERN_SIGNS.contains(byte))
    };
    if is_marked || characters >= faults {
        Charset::StrayBytes
    } else if start.split(u8::is_ascii).all(is_western) {
        Charset::Windows1252
    } else {
        Charset::Unknown
    }
}

impl Charset {
    fn transcoded_from(self) -> Option<&'static encoding_rs::Encoding> {
        match self {
            Self::Utf16 { is_big_endian } => Some(if is_big_endian { UTF_16BE } else { UTF_16LE }),
            Self::Windows1252 => Some(WINDOWS_1252),
            Self::Utf8 | Self::StrayBytes | Self::Unknown | Self::Binary => None,
        }
    }

    /// What the model is told of a file that is not plain UTF-8.
    pub fn remark(self) -> Option<&'static str> {
        match self {
            Self::Utf8 | Self::Binary => None,
            Self::StrayBytes => Some("Bytes that are not UTF-8 are shown as \u{fffd}. An edit keeps them."),
            Self::Utf16 { .. } => Some("The file is UTF-16, and edits and write_file keep it so."),
            Self::Windows1252 => {
                Some("The file is not UTF-8. It is read as Windows-1252, and edits and write_file keep it so.")
            }
            Self::Unknown => Some(
                "The file is in an unknown encoding. An edit can change its ASCII; for the rest use iconv in bash.",
            ),
        }
    }
}

/// Each error is the rest of a sentence that starts with the file's name.
impl Encoding {
    pub const PLAIN: Self = Self { charset: Charset::Utf8, mark_bytes: 0 };

    pub fn has_mark(self) -> bool {
        self.mark_bytes > 0
    }

    /// As [`open_text`], for a file whose start has been read.
    pub fn text(self, start: Vec<u8>, rest: impl Read) -> impl Read {
        let mut start = Cursor::new(start);
        start.set_position(self.mark_bytes as u64);
        let mut decoding = DecodeReaderBytesBuilder::new();
        decoding.encoding(self.charset.transcoded_from()).bom_sniffing(false).build(start.chain(rest))
    }

    /// What [`Self::encode`] turns back into exactly `raw`. Bytes that stand for no known character stay as they are.
    pub fn decode(self, mut raw: Vec<u8>) -> Result<Vec<u8>, String> {
        if self.charset == Charset::Binary {
            return Err("is binary".into());
        }
        raw.drain(..self.mark_bytes);
        let Some(encoding) = self.charset.transcoded_from() else { return Ok(raw) };
        let text = encoding.decode_without_bom_handling_and_without_replacement(&raw);
        Ok(text.ok_or("is damaged UTF-16")?.into_owned().into_bytes())
    }

    pub fn encode(self, mut text: Vec<u8>) -> Result<Vec<u8>, String> {
        if self.has_mark() {
            text.splice(..0, "\u{feff}".bytes());
        }
        match self.charset {
            Charset::Utf16 { is_big_endian } => {
                let bytes = if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                Ok(String::from_utf8_lossy(&text).encode_utf16().flat_map(bytes).collect())
            }
            Charset::Windows1252 => {
                let text = String::from_utf8_lossy(&text);
                let is_lacking = |character: &char| WINDOWS_1252.encode(character.encode_utf8(&mut [0; 4])).2;
                match text.chars().filter(|character| !character.is_ascii()).find(is_lacking) {
                    Some(character) => Err(format!("is in Windows-1252 or the like, which has no {character:?}")),
                    None => Ok(WINDOWS_1252.encode(&text).0.into_owned()),
                }
            }
            Charset::Utf8 | Charset::StrayBytes | Charset::Unknown | Charset::Binary => Ok(text),
        }
    }
}
