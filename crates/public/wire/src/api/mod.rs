//! The bodies of the HTTP API. Absent values are left out, and times are epoch milliseconds.

mod account;
mod agent;
mod attachment;
mod chatgpt;
mod checkpoint;
mod disk;
mod id;
mod image;
mod inside;
mod message;
mod notification;
mod orphan;
mod pull_request;
mod refusal;
mod transcript;
mod work;

pub use account::{
    Account, AccountGrants, AccountList, CreatedAccount, GithubToken, Grants, NewAccount, ServerInfo, Variables,
};
pub use agent::{
    ATTEMPTS_MAX, Agent, AgentAnswer, AgentChange, AgentList, AgentResult, Attempt, Attention, Author, Check,
    ContextUse, Erased, FailureReason, ModelChange, Mount, Prepare, Progress, Question, Start, Status, TurnFailure,
    Usage,
};
pub use attachment::{
    ATTACHMENT_BYTES_MAX, ATTACHMENTS_MAX, Attachment, AttachmentAnswer, Scaled, check_attachment_count,
};
pub use chatgpt::{
    CHATGPT_CALLBACK_PATH, ChatgptAttempt, ChatgptCallback, ChatgptSignOut, ChatgptStatus, NewChatgptAttempt,
};
pub use checkpoint::{Checkpoint, CheckpointKind, CheckpointList, CheckpointQuery, Fork, ForkOf, Rewind, RewindOnly};
pub use disk::{AgentSize, DiskUsage, Share};
pub use id::{AccountId, AgentId, AttachmentId, RowId, TurnId};
pub use image::{ImageAnswer, ImageInfo, ImageList, Pull, PullEvent};
pub use inside::{CommandLine, EXEC_SECONDS_MAX, ExecRequest, ExecResult};
pub use message::{Delivery, Edit, MESSAGE_UNITS_MAX, Message, Sent, checked_text, decode_body};
pub use notification::{Notification, NotificationData, NotificationKind};
pub use orphan::{Adoption, Orphan, OrphanList};
pub use pull_request::{NewPullRequest, PullRequest, PullRequestAnswer, Pushed};
pub use refusal::{Refusal, Slug};
pub use transcript::{
    Cursor, Delta, Fate, Metadata, Notice, Page, Part, Role, Row, Tail, TextState, ToolOutput, ToolPart, ToolState,
};
pub use work::{Applied, Changes, Delivered, DiffQuery, Diffstat, FileStat, Synced, Unsaved};
