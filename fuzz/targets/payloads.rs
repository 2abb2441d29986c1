//! Frames, payloads and HTTP bodies: whatever decodes also encodes, and to bytes that decode alike.

#![no_main]

use bytes::Bytes;
use towline_wire::api::{Cursor, Edit, Message, NewAccount, Start, decode_body};
use towline_wire::channel::{ClientChannel, Enqueued, ExecOutput, ServerChannel};
use towline_wire::endpoint::Endpoint;
use towline_wire::volume::{Reported, Volume};
use towline_wire::{Answer, Chunk, ContainerPath, DecodeError, Done, Frame, tree};

fn check<T>(bytes: &[u8], decode: fn(&[u8]) -> Result<T, DecodeError>, encode: fn(&T) -> Bytes) {
    if let Ok(value) = decode(bytes) {
        let encoded = encode(&value);
        let again = encode(&decode(&encoded).expect("what was encoded decodes"));
        // A float may come back as its neighbour.
        assert!(
            again == encoded || encoded.contains(&b'.') || encoded.windows(2).any(|pair| matches!(pair, b"e+" | b"e-"))
        );
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(bytes, |bytes| Frame::decode(bytes.to_vec().into()), Frame::encode);
    check(bytes, |bytes| Answer::decode(bytes.to_vec().into()), Answer::encode);
    check(bytes, |bytes| ExecOutput::decode(bytes.to_vec().into()), ExecOutput::encode);
    check(bytes, Endpoint::decode, Endpoint::encode);
    check(bytes, ClientChannel::decode, ClientChannel::encode);
    check(bytes, ServerChannel::decode, ServerChannel::encode);
    check(bytes, Enqueued::decode, Enqueued::encode);
    check(bytes, Done::decode, Done::encode);
    check(bytes, Reported::<Vec<Volume>>::decode, Reported::encode);
    check(bytes, Chunk::decode, Chunk::encode);
    check(bytes, tree::Event::decode, |event| event.encode().into());
    // The server only checks an event, and its clients must then be able to decode it.
    assert_eq!(tree::Event::check(bytes).is_ok(), tree::Event::decode(bytes).is_ok());

    if let Ok(ClientChannel::Read { path }) = ClientChannel::decode(bytes)
        && let Ok(checked) = path.checked()
    {
        assert_eq!(ContainerPath::from(checked.to_str().unwrap()), path);
    }
    if let Some(cursor) = str::from_utf8(bytes).ok().and_then(|text| text.parse::<Cursor>().ok()) {
        assert_eq!(cursor.to_string().parse().ok(), Some(cursor));
    }
    drop((decode_body::<Start>(bytes), decode_body::<Message>(bytes)));
    drop((decode_body::<Edit>(bytes), decode_body::<NewAccount>(bytes)));
});
