//! The reading end of a child's output pipe.

use std::future::poll_fn;
use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe;

/// The most that one read takes. The buffer is on the stack, so a quiet child holds none.
const READ_BYTES: usize = 32 << 10;

pub struct Output {
    pipe: pipe::Receiver,
    pub open: bool,
}

impl Output {
    pub fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self { pipe: pipe::Receiver::from_owned_fd(reader.into())?, open: true }, writer))
    }

    /// Waits for some output, or for its end. Cancel-safe.
    pub async fn read(&mut self, mut take: impl FnMut(&[u8])) {
        poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut buffer = ReadBuf::uninit(&mut space);
            let read = ready!(Pin::new(&mut self.pipe).poll_read(context, &mut buffer));
            self.open = read.is_ok() && !buffer.filled().is_empty();
            take(buffer.filled());
            Poll::Ready(())
        })
        .await;
    }

    /// Takes what is in the pipe now, and no more: a background process may never stop writing.
    pub fn read_waiting(&mut self, take: impl FnOnce(&[u8])) {
        let mut waiting = vec![0; rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize];
        let length = rustix::io::read(&self.pipe, &mut waiting).unwrap_or(0);
        take(&waiting[..length]);
    }

    /// Keeps reading while any process holds the pipe, so that none blocks or gets SIGPIPE.
    pub fn discard_rest(mut self) {
        tokio::spawn(async move {
            while self.open {
                self.read(|_| {}).await;
            }
        });
    }
}
