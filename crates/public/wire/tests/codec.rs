use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use towline_wire::channel::{ClientChannel, Enqueued, Fate, ServerChannel};
use towline_wire::endpoint::Endpoint;
use towline_wire::tree::{DEPTH_MAX, Event, Node};
use towline_wire::{Answer, Chunk, ContainerPath, Done, Failure, Frame};

fn hex(text: &str) -> Bytes {
    let digits: Vec<u8> = text.bytes().filter(u8::is_ascii_hexdigit).collect();
    digits.chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
}

fn names(path: &str) -> Vec<String> {
    ContainerPath::from(path).0
}

#[test]
fn frames_are_the_bytes_of_the_protocol() {
    let ask = |channel, payload| Frame::ChannelRequest { scope: 1, channel, payload };
    let tree = |event: Event| {
        let payload = Answer(Ok(event.encode().into())).encode();
        Frame::ChannelResponse { scope: 1, channel: 1, payload }
    };
    let modified_at = Some(1_700_000_000);
    let file = Node::File { name: "a".into(), size: Some(300), created_at: None, modified_at };
    let folder =
        Node::Directory { name: "w".into(), created_at: None, modified_at, changes: true, children: vec![file] };
    let link = Node::Symlink { name: "l".into(), path: names("w/a"), created_at: None, modified_at: None };
    for (frame, bytes) in [
        (Frame::authorization("key"), "00 00000000 00000000 00 6b6579"),
        (Frame::Request { scope: 7, payload: Endpoint::Version.encode() }, "01 00000007 00000000 0c"),
        (Frame::Response { scope: 7, payload: "2.3.0".into() }, "02 00000007 00000000 322e332e30"),
        (Frame::Finish { scope: 7 }, "03 00000007 00000000"),
        (Frame::ChannelFinish { scope: 1, channel: 20 }, "06 00000001 00000014"),
        (ask(1, ServerChannel::WriteBytes { write_id: 7 }.encode()), "04 00000001 00000001 03 00000007"),
        (ask(2, ServerChannel::Postgres { connection: 1 }.encode()), "04 00000001 00000002 06 00000001"),
        (ask(4, ClientChannel::Postgres { connection: 1 }.encode()), "04 00000001 00000004 04 00000001"),
        (ask(5, ClientChannel::Cancellations.encode()), "04 00000001 00000005 83"),
        (
            tree(Event::Snapshot { children: vec![folder] }),
            "05 00000001 00000001 00 00 01 01 0177 00 0180e2cfaa06 01 01 00 0161 01ac02 00 0180e2cfaa06",
        ),
        (
            tree(Event::Inserted { path: names("w/l"), node: link }),
            "05 00000001 00000001 00 01 02 0177 016c 02 016c 02 0177 0161 00 00",
        ),
        (
            tree(Event::Removed { path: names("src/main.rs") }),
            "05 00000001 00000001 00 03 02 03737263 076d61696e2e7273",
        ),
    ] {
        assert_eq!(frame.encode(), hex(bytes));
        assert_eq!(Frame::decode(hex(bytes)), Ok(frame));
    }
}

#[test]
fn requests_take_unknown_members_and_nothing_after_the_value() {
    let decoded = ClientChannel::decode(b"\x05 {\"prompt\":\"go\",\"later\":1}\r\n");
    assert_eq!(decoded, Ok(ClientChannel::RunLoop { prompt: "go".into() }));
    assert_eq!(ClientChannel::decode(b"\x08ignored"), Ok(ClientChannel::Dequeue));
    let bad: [&[u8]; 6] =
        [b"", b"\x09", b"\x05[\"go\"]", b"\x05{\"prompt\":\"go\"}x", b"\x04\0\0\0", b"\x04\0\0\0\0\0"];
    for payload in bad {
        assert!(ClientChannel::decode(payload).is_err(), "{payload:?}");
    }
}

#[test]
fn a_run_needs_its_agent_value_which_may_be_null() {
    let run = |more: &str| {
        let body = format!("\0{{\"image\":{{\"registry\":{{\"reference\":\"a\"}}}},\"memory\":1,\"disk\":1{more}}}");
        Endpoint::decode(body.as_bytes())
    };
    assert!(run("").is_err());
    let Ok(Endpoint::Run(run)) = run(r#","agent":null,"identity_file_mounts":[],"fuse_file_mounts":[1]"#) else {
        panic!("the run does not decode");
    };
    assert_eq!((run.agent.get(), run.unserved_mounts()), ("null", Some("fuse_file_mounts")));
}

#[test]
fn a_peers_error_passes_byte_for_byte() {
    let payload = Bytes::from_static(b"\x01{\"b\": 1.50, \"a\":[ ]}");
    assert_eq!(Answer::decode(payload.clone()).unwrap().encode(), payload);
}

#[test]
fn fates_have_their_tags() {
    let fates = [Ok(Fate::Delivered), Ok(Fate::Dequeued), Ok(Fate::Missed), Err(Failure::new("k", "e"))];
    for (tag, fate) in fates.map(Enqueued).into_iter().enumerate() {
        assert_eq!((fate.encode()[0], Enqueued::decode(&fate.encode())), (tag as u8, Ok(fate)));
    }
    for (tag, answer) in [Ok(true), Ok(false), Err(Failure::new("k", "e"))].map(Done).into_iter().enumerate() {
        assert_eq!((answer.encode()[0], Done::decode(&answer.encode())), (tag as u8, Ok(answer)));
    }
}

#[test]
fn an_unknown_chunk_is_kept() {
    let bytes = br#"{"type":"assistant_image_content","data":"AA==","mimeType":"image/png"}"#;
    assert_eq!(Chunk::decode(bytes).unwrap().encode(), &bytes[..]);
}

#[test]
fn the_last_of_a_chunks_repeated_members_counts() {
    let bytes = br#"{"type":"user","prompt":"a","prompt":"b"}"#;
    assert_eq!(Chunk::decode(bytes).unwrap(), Chunk::User { prompt: "b".into() });
}

#[test]
fn an_event_nests_to_the_limit_and_no_deeper() {
    let nested = |depth: usize| {
        [&hex("00 01")[..], &hex("01 0164 00 00 01 01").repeat(depth - 1), &hex("00 00 00 00 00")].concat()
    };
    assert!(Event::decode(&nested(DEPTH_MAX)).is_ok());
    assert!(Event::decode(&nested(DEPTH_MAX + 1)).is_err());
    assert!(Event::decode(&nested(1_000_000)).is_err());
}

fn bytes() -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..40).prop_map(Bytes::from)
}

fn frames() -> impl Strategy<Value = Frame> {
    (0..7, any::<u32>(), any::<u32>(), bytes()).prop_map(|(kind, scope, channel, payload)| match kind {
        0 => Frame::Authorization { payload },
        1 => Frame::Request { scope, payload },
        2 => Frame::Response { scope, payload },
        3 => Frame::Finish { scope },
        4 => Frame::ChannelRequest { scope, channel, payload },
        5 => Frame::ChannelResponse { scope, channel, payload },
        _ => Frame::ChannelFinish { scope, channel },
    })
}

fn channels() -> impl Strategy<Value = ClientChannel> {
    (0..9, any::<u32>(), "(?s).{0,8}", vec("(?s).{0,4}", 0..4)).prop_map(|(tag, id, prompt, path)| match tag {
        0 => ClientChannel::Stop,
        1 => ClientChannel::Filetree,
        2 => ClientChannel::Read { path: ContainerPath(path) },
        3 => ClientChannel::Write { write_id: id, path: ContainerPath(path) },
        4 => ClientChannel::Postgres { connection: id },
        5 => ClientChannel::RunLoop { prompt },
        6 => ClientChannel::AgentSchema,
        7 => ClientChannel::Enqueue { prompt },
        _ => ClientChannel::Dequeue,
    })
}

fn events() -> impl Strategy<Value = Event> {
    let path = || vec(".{0,4}", 0..3);
    let time = any::<Option<u64>>;
    let leaf = prop_oneof![
        (".{0,4}", time(), time(), time()).prop_map(|(name, size, created_at, modified_at)| Node::File {
            name,
            size,
            created_at,
            modified_at
        }),
        (".{0,4}", path(), time(), time()).prop_map(|(name, path, created_at, modified_at)| Node::Symlink {
            name,
            path,
            created_at,
            modified_at
        }),
    ];
    let node = leaf.prop_recursive(4, 24, 4, move |node| {
        (".{0,4}", time(), time(), any::<bool>(), vec(node, 0..4)).prop_map(
            |(name, created_at, modified_at, changes, children)| Node::Directory {
                name,
                created_at,
                modified_at,
                changes,
                children,
            },
        )
    });
    prop_oneof![
        vec(node.clone(), 0..3).prop_map(|children| Event::Snapshot { children }),
        (path(), node.clone()).prop_map(|(path, node)| Event::Inserted { path, node }),
        (path(), node).prop_map(|(path, node)| Event::Modified { path, node }),
        path().prop_map(|path| Event::Removed { path }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_round_trip(frame in frames()) {
        prop_assert_eq!(Frame::decode(frame.encode()), Ok(frame));
    }

    #[test]
    fn only_a_short_or_unknown_frame_fails(kind in 0u8..9, rest in bytes()) {
        let decoded = Frame::decode([&[kind], &rest[..]].concat().into());
        prop_assert_eq!(decoded.is_ok(), kind <= 6 && rest.len() >= 8);
    }

    #[test]
    fn channel_requests_round_trip(request in channels()) {
        prop_assert_eq!(ClientChannel::decode(&request.encode()), Ok(request));
    }

    #[test]
    fn a_damaged_request_fails_or_is_another_request(request in channels(), at: prop::sample::Index, byte: u8) {
        let mut payload = request.encode().to_vec();
        *at.get_mut(&mut payload) = byte;
        if let Ok(other) = ClientChannel::decode(&payload) {
            prop_assert_eq!(ClientChannel::decode(&other.encode()), Ok(other));
        }
    }

    #[test]
    fn events_round_trip(event in events()) {
        prop_assert_eq!(Event::decode(&event.encode()), Ok(event));
    }

    #[test]
    fn the_check_agrees_with_the_decoder(event in events(), at: prop::sample::Index, byte: u8) {
        let mut bytes = event.encode();
        *at.get_mut(&mut bytes) = byte;
        let whole = postcard::take_from_bytes::<Event>(&bytes).is_ok_and(|(_, rest)| rest.is_empty());
        prop_assert_eq!(Event::check(&bytes).is_ok(), whole);
    }
}
