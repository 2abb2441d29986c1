//! The events of the filetree channel, in postcard. Times are Unix seconds.

use serde::{Deserialize, Serialize};

use crate::DecodeError;

/// How deep the nodes of one event may nest. Decoders recurse, so this bounds their stacks.
pub const DEPTH_MAX: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// Replaces everything. The root has no node.
    Snapshot {
        children: Vec<Node>,
    },
    Inserted {
        path: Vec<String>,
        node: Node,
    },
    Modified {
        path: Vec<String>,
        node: Node,
    },
    Removed {
        path: Vec<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    File {
        name: String,
        size: Option<u64>,
        created_at: Option<u64>,
        modified_at: Option<u64>,
    },
    Directory {
        name: String,
        created_at: Option<u64>,
        modified_at: Option<u64>,
        /// False when the directory is listed but not watched.
        changes: bool,
        children: Vec<Node>,
    },
    Symlink {
        name: String,
        /// The target, from the root.
        path: Vec<String>,
        created_at: Option<u64>,
        modified_at: Option<u64>,
    },
}

impl Node {
    pub fn name(&self) -> &str {
        let (Self::File { name, .. } | Self::Directory { name, .. } | Self::Symlink { name, .. }) = self;
        name
    }
}

impl Event {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("an event has only sized parts")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Self::check(bytes)?;
        postcard::from_bytes(bytes).map_err(DecodeError::new)
    }

    /// Whether `bytes` is exactly one event within [`DEPTH_MAX`], found without recursion and without building it.
    pub fn check(bytes: &[u8]) -> Result<(), DecodeError> {
        let mut rest = Unread(bytes);
        // How many nodes each open list still holds.
        let mut lists = vec![match rest.take::<u32>()? {
            0 => rest.take::<u64>()?,
            1 | 2 => rest.skip_path().map(|()| 1)?,
            3 => rest.skip_path().map(|()| 0)?,
            other => return Err(DecodeError::new(format!("unknown filetree event {other}"))),
        }];
        while let Some(left) = lists.pop() {
            if left > 0 {
                if lists.len() == DEPTH_MAX {
                    return Err(DecodeError::new(format!("a filetree event nests deeper than {DEPTH_MAX}")));
                }
                lists.push(left - 1);
                lists.extend(rest.skip_node()?);
            }
        }
        if rest.0.is_empty() { Ok(()) } else { Err(DecodeError::new("bytes follow the filetree event")) }
    }
}

struct Unread<'a>(&'a [u8]);

type Times = (Option<u64>, Option<u64>);

impl<'a> Unread<'a> {
    fn take<T: Deserialize<'a>>(&mut self) -> Result<T, DecodeError> {
        let (value, rest) = postcard::take_from_bytes(self.0).map_err(DecodeError::new)?;
        self.0 = rest;
        Ok(value)
    }

    fn skip_path(&mut self) -> Result<(), DecodeError> {
        (0..self.take::<u64>()?).try_for_each(|_| self.take::<&str>().map(drop))
    }

    /// Passes one node's own fields. A directory gives the number of its children, which follow.
    fn skip_node(&mut self) -> Result<Option<u64>, DecodeError> {
        match self.take::<(u32, &str)>()?.0 {
            0 => self.take::<(Option<u64>, Times)>().map(|_| None),
            1 => self.take::<(Times, bool, u64)>().map(|(_, _, children)| Some(children)),
            2 => self.skip_path().and_then(|()| self.take::<Times>()).map(|_| None),
            other => Err(DecodeError::new(format!("unknown filetree node {other}"))),
        }
    }
}
