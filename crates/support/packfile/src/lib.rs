//! The numbers and deltas of git's packs, as gitformat-pack(5) has them. Bytes that make no sense give `None`.

/// The kinds of a pack's entries that are deltas: on an earlier entry, and on the object with a given id.
pub const OFFSET_DELTA: u8 = 6;
pub const REFERENCE_DELTA: u8 = 7;

/// Takes the kind of an entry, and its size once inflated, from the front of `bytes`.
pub fn entry_header(bytes: &mut &[u8]) -> Option<(u8, usize)> {
    let first = *bytes.split_off_first()?;
    let high = if first & 0x80 == 0 { 0 } else { size(bytes)?.checked_mul(16)? };
    Some((first >> 4 & 0b111, high | usize::from(first & 15)))
}

/// Seven bits to a byte, the lowest first.
fn size(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0)? + 1;
    let mut digits = bytes.split_off(..length)?.iter().rev();
    digits.try_fold(0_usize, |size, byte| Some(size.checked_mul(0x80)? | usize::from(byte & 0x7f)))
}

/// How far before a delta its base begins. Version 4 of git's index writes its numbers in the same way.
pub fn offset(bytes: &mut &[u8]) -> Option<usize> {
    let mut offset = 0_usize;
    loop {
        let byte = bytes.split_off_first()?;
        offset = offset.checked_mul(0x80)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(offset);
        }
        offset = offset.checked_add(1)?;
    }
}

/// `None` too for a result of more than `bytes_max`.
pub fn apply_delta(base: &[u8], mut delta: &[u8], bytes_max: usize) -> Option<Vec<u8>> {
    // A delta begins with the sizes of its base and of its result.
    size(&mut delta)?;
    size(&mut delta)?;
    let mut result = Vec::new();
    while let Some(&instruction) = delta.split_off_first() {
        if instruction & 0x80 == 0 {
            result.extend(delta.split_off(..usize::from(instruction))?);
        } else {
            // Each of the low bits says whether one byte is given: four of the start, then three of the length.
            let mut fields = [0; 8];
            for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
                fields[bit] = *delta.split_off_first()?;
            }
            let fields = u64::from_le_bytes(fields);
            let length = Some((fields >> 32) as usize).filter(|length| *length > 0).unwrap_or(0x10000);
            result.extend(base.get(fields as u32 as usize..)?.get(..length)?);
        }
        if result.len() > bytes_max {
            return None;
        }
    }
    Some(result)
}
