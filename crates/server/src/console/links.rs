//! Sign-in links. Each holds a code that is traded for the token once, so what stays in a browser's history or a
//! terminal's is worthless.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

const LINK_AGE_MAX: Duration = Duration::from_secs(15 * 60);

/// Of one account. One more takes the place of its oldest.
const UNUSED_LINKS_MAX: usize = 16;

struct Link {
    code: u128,
    token: String,
    made: Instant,
}

#[derive(Default)]
pub(crate) struct Links(Mutex<VecDeque<Link>>);

impl Links {
    /// The code is in the fragment, which reaches no proxy's log.
    pub fn issue(&self, token: &str) -> String {
        let (mut links, code) = (self.unexpired(), Uuid::new_v4());
        let oldest = links.iter().enumerate().rev().filter(|(_, link)| link.token == token).nth(UNUSED_LINKS_MAX - 1);
        if let Some((place, _)) = oldest {
            links.remove(place);
        }
        links.push_back(Link { code: code.as_u128(), token: token.into(), made: Instant::now() });
        format!("/#sign-in={}", code.simple())
    }

    pub fn redeem(&self, code: &str) -> Option<String> {
        let (mut links, code) = (self.unexpired(), Uuid::try_parse(code).ok()?.as_u128());
        let place = links.iter().position(|link| link.code == code)?;
        links.remove(place).map(|link| link.token)
    }

    fn unexpired(&self) -> MutexGuard<'_, VecDeque<Link>> {
        let mut links = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        links.retain(|link| link.made.elapsed() < LINK_AGE_MAX);
        links
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(links: &Links, path: &str) -> Option<String> {
        links.redeem(path.split_once('=').unwrap().1)
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_lapses() {
        let links = Links::default();
        let (early, late) = (links.issue("token"), links.issue("token"));
        tokio::time::advance(LINK_AGE_MAX - Duration::from_secs(1)).await;
        assert_eq!(follow(&links, &early).as_deref(), Some("token"));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(follow(&links, &late), None);
    }

    #[test]
    fn an_account_crowds_out_only_its_own_links() {
        let links = Links::default();
        let other = links.issue("other");
        let own: Vec<_> = (0..=UNUSED_LINKS_MAX).map(|_| links.issue("own")).collect();
        assert_eq!(follow(&links, &own[0]), None);
        assert_eq!(follow(&links, &own[1]).as_deref(), Some("own"));
        assert_eq!(follow(&links, &other).as_deref(), Some("other"));
    }
}
