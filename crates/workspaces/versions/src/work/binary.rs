//! One half of a `GIT binary patch`: a file whole, deflated and in base 85, encoded as it is read.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

/// What one line of the format holds.
const LINE_BYTES: usize = 52;
const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

pub struct Literal(ZlibEncoder<Vec<u8>>);

impl Literal {
    pub fn begin(out: &mut Vec<u8>, size: u64) -> Self {
        out.extend(format!("literal {size}\n").bytes());
        Self(ZlibEncoder::new(Vec::new(), Compression::fast()))
    }

    pub fn write(&mut self, out: &mut Vec<u8>, piece: &[u8]) {
        self.0.write_all(piece).expect("writing to memory cannot fail");
        let deflated = self.0.get_mut();
        let whole_lines = deflated.len() - deflated.len() % LINE_BYTES;
        write_lines(out, &deflated[..whole_lines]);
        deflated.drain(..whole_lines);
    }

    pub fn end(self, out: &mut Vec<u8>) {
        write_lines(out, &self.0.finish().expect("writing to memory cannot fail"));
        out.push(b'\n');
    }
}

fn write_lines(out: &mut Vec<u8>, deflated: &[u8]) {
    for line in deflated.chunks(LINE_BYTES) {
        out.push(match line.len() as u8 {
            length @ ..=26 => b'A' + length - 1,
            length => b'a' + length - 27,
        });
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let value = u32::from_be_bytes(padded);
            out.extend([4, 3, 2, 1, 0].map(|place| DIGITS[(value / 85u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
}
