//! Git's pkt-line framing, as in gitprotocol-common(5).

pub(super) const LENGTH_BYTES: usize = 4;
pub(super) const FLUSH: &[u8] = b"0000";

pub(super) fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [format!("{:04x}", LENGTH_BYTES + content.len()).into_bytes(), content].concat()
}

/// Takes the next packet's content from `bytes`, or leaves them alone if they do not begin with a whole packet. That of
/// a flush is empty.
pub(super) fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from_str_radix(str::from_utf8(bytes.get(..LENGTH_BYTES)?).ok()?, 16).ok()?;
    let (whole, rest) = bytes.split_at_checked(length.max(LENGTH_BYTES))?;
    *bytes = rest;
    Some(&whole[LENGTH_BYTES..])
}

pub(super) fn all(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || take(&mut bytes))
}
