//! One binary WebSocket message: `type:u8 scope:u32be channel:u32be payload…`.

use bytes::{Buf, BufMut, Bytes};

use crate::DecodeError;

/// Bulk content goes in pieces of at most this.
pub const PIECE_BYTES_MAX: usize = 2 << 20;

const HEADER_BYTES: usize = 9;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    Authorization { payload: Bytes },
    Request { scope: u32, payload: Bytes },
    Response { scope: u32, payload: Bytes },
    Finish { scope: u32 },
    ChannelRequest { scope: u32, channel: u32, payload: Bytes },
    ChannelResponse { scope: u32, channel: u32, payload: Bytes },
    ChannelFinish { scope: u32, channel: u32 },
}

impl Frame {
    /// The first frame of a connection.
    pub fn authorization(token: &str) -> Self {
        Self::Authorization { payload: crate::payload::tagged(0, token.as_bytes()) }
    }

    /// The token, if this is a well-formed authorization.
    pub fn token(&self) -> Option<&str> {
        match self {
            Self::Authorization { payload } => str::from_utf8(payload.strip_prefix(&[0])?).ok(),
            _ => None,
        }
    }

    pub fn encode(&self) -> Bytes {
        self.encode_with(&[])
    }

    /// As if the payload went on with `rest`, which spares bulk content one copy.
    pub fn encode_with(&self, rest: &[u8]) -> Bytes {
        let (kind, scope, channel, payload): (u8, u32, u32, &[u8]) = match self {
            Self::Authorization { payload } => (0, 0, 0, payload),
            Self::Request { scope, payload } => (1, *scope, 0, payload),
            Self::Response { scope, payload } => (2, *scope, 0, payload),
            Self::Finish { scope } => (3, *scope, 0, &[]),
            Self::ChannelRequest { scope, channel, payload } => (4, *scope, *channel, payload),
            Self::ChannelResponse { scope, channel, payload } => (5, *scope, *channel, payload),
            Self::ChannelFinish { scope, channel } => (6, *scope, *channel, &[]),
        };
        let mut bytes = Vec::with_capacity(HEADER_BYTES + payload.len() + rest.len());
        bytes.put_u8(kind);
        bytes.put_u32(scope);
        bytes.put_u32(channel);
        bytes.put_slice(payload);
        bytes.put_slice(rest);
        bytes.into()
    }

    pub fn decode(mut payload: Bytes) -> Result<Self, DecodeError> {
        if payload.len() < HEADER_BYTES {
            return Err(DecodeError::new("a frame is shorter than its header"));
        }
        let kind = payload.get_u8();
        let scope = payload.get_u32();
        let channel = payload.get_u32();
        Ok(match kind {
            0 => Self::Authorization { payload },
            1 => Self::Request { scope, payload },
            2 => Self::Response { scope, payload },
            3 => Self::Finish { scope },
            4 => Self::ChannelRequest { scope, channel, payload },
            5 => Self::ChannelResponse { scope, channel, payload },
            6 => Self::ChannelFinish { scope, channel },
            _ => return Err(DecodeError::new(format!("unknown frame type {kind}"))),
        })
    }
}
