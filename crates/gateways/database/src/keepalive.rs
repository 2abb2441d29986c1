//! TCP keepalives, as libpq's keywords set them. They find a dead peer, and keep a NAT from forgetting an idle session.

use std::io;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::TcpStream;

use crate::Error;
use crate::url::Keywords;

const IDLE_SECONDS_DEFAULT: u32 = 60;
const INTERVAL_SECONDS_DEFAULT: u32 = 10;
const PROBES_DEFAULT: u32 = 3;
/// The most that Linux takes.
const SECONDS_MAX: u32 = 32_767;
const PROBES_MAX: u32 = 127;

pub struct Keepalive {
    is_on: bool,
    idle: Duration,
    interval: Duration,
    probes: u32,
    /// How long sent bytes may go unacknowledged. With 0 the kernel decides.
    user_timeout_millis: u32,
}

impl Keepalive {
    /// Removes its keywords from `words`.
    pub fn take(keywords: &mut Keywords) -> Result<Self, Error> {
        let mut number = |name: &str, most: u32| {
            let parse = |text: String| text.parse().ok().filter(|number| *number <= most);
            let bad = || Error::Url(format!("has a {name} that is not a whole number from 0 to {most}"));
            keywords.remove(name).map(|text| parse(text).ok_or_else(bad)).transpose()
        };
        // As in libpq, 0 asks for the default.
        let or = |given: Option<u32>, default| given.filter(|number| *number > 0).unwrap_or(default);
        let seconds = |given, default| Duration::from_secs(or(given, default).into());
        Ok(Self {
            is_on: number("keepalives", 1)? != Some(0),
            idle: seconds(number("keepalives_idle", SECONDS_MAX)?, IDLE_SECONDS_DEFAULT),
            interval: seconds(number("keepalives_interval", SECONDS_MAX)?, INTERVAL_SECONDS_DEFAULT),
            probes: or(number("keepalives_count", PROBES_MAX)?, PROBES_DEFAULT),
            user_timeout_millis: number("tcp_user_timeout", i32::MAX as u32)?.unwrap_or(0),
        })
    }

    pub fn apply(&self, socket: &TcpStream) -> io::Result<()> {
        sockopt::set_socket_keepalive(socket, self.is_on)?;
        sockopt::set_tcp_keepidle(socket, self.idle)?;
        sockopt::set_tcp_keepintvl(socket, self.interval)?;
        sockopt::set_tcp_keepcnt(socket, self.probes)?;
        Ok(sockopt::set_tcp_user_timeout(socket, self.user_timeout_millis)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_keywords_reach_the_socket() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        for (query, expected) in [
            ("keepalives_idle=0", (true, 60, 10, 3, 0)),
            (
                "keepalives=0&keepalives_idle=7&keepalives_interval=2&keepalives_count=5&tcp_user_timeout=900",
                (false, 7, 2, 5, 900),
            ),
        ] {
            let mut keywords = crate::url::parse(&format!("postgres://?{query}")).unwrap();
            Keepalive::take(&mut keywords).unwrap().apply(&socket).unwrap();
            let found = (
                sockopt::socket_keepalive(&socket).unwrap(),
                sockopt::tcp_keepidle(&socket).unwrap().as_secs(),
                sockopt::tcp_keepintvl(&socket).unwrap().as_secs(),
                sockopt::tcp_keepcnt(&socket).unwrap(),
                sockopt::tcp_user_timeout(&socket).unwrap(),
            );
            assert_eq!((found, keywords.len()), (expected, 0));
        }
    }
}
