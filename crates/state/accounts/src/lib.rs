//! Who may ask what: accounts, their grants and their browsers' sessions, and the encryption of their secrets.

mod accounts;
mod caller;
mod chatgpt;
mod github_token;
mod sealer;
mod sessions;

pub use accounts::Accounts;
pub use caller::{Caller, IsOwner, new_token};
pub use chatgpt::ChatGpt;
pub use github_token::{GitHubTokens, sign_in};
pub use sealer::Sealer;
pub use sessions::{Session, Sessions};
