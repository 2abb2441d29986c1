//! The page's files, and the headers that confine it.

pub struct Asset {
    pub path: &'static str,
    pub text: &'static str,
}

impl Asset {
    pub fn content_type(&self) -> &'static str {
        match self.path.rsplit_once('.') {
            Some((_, "js")) => "text/javascript; charset=utf-8",
            Some((_, "css")) => "text/css; charset=utf-8",
            Some((_, "svg")) => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        }
    }
}

macro_rules! assets {
    ($($name:literal)*) => {
        &[
            Asset { path: "/", text: include_str!("../assets/index.html") },
            $(Asset { path: concat!("/console/", $name), text: include_str!(concat!("../assets/", $name)) }),*
        ]
    };
}

pub const ASSETS: &[Asset] = assets! {
    "icon.svg" "main.js"
    "style/attachments.css" "style/base.css" "style/chat.css" "style/checkpoints.css" "style/layout.css"
    "style/panes.css" "style/review.css"
    "ui/dialog.js" "ui/dom.js" "ui/format.js" "ui/usage.js"
    "server/api.js" "server/attachments.js" "server/checkpoints.js" "server/feed.js" "server/hmac.js" "server/http.js"
    "server/outbox.js" "server/provider.js" "server/render.js" "server/session.js" "server/tree.js"
    "server/account-stream.js" "server/agents.js" "server/storage.js"
    "app/account.js" "app/attention.js" "app/list-row.js" "app/short-id.js"
    "app/agent.js" "app/attempts.js" "app/disk.js" "app/header.js" "app/list.js" "app/model.js" "app/origin.js"
    "app/orphans.js" "app/pull-request.js" "app/sign-in.js" "app/start.js" "app/take-home.js"
    "chat/apply-patch.js" "chat/attachment.js" "chat/banner.js" "chat/composer.js" "chat/draft.js" "chat/plan.js"
    "chat/conversation.js" "chat/draft-storage.js" "chat/jobs.js" "chat/terminal.js"
    "chat/question.js" "chat/row.js" "chat/tool.js" "chat/transcript.js" "chat/waiting.js"
    "panes/changes.js" "panes/files.js" "panes/folder.js" "panes/listing.js" "panes/patch.js" "panes/transfers.js"
    "panes/uploads.js" "panes/viewer.js" "server/bytes.js" "server/file-transfers.js" "server/raw-files.js"
    "review/anchor.js" "review/card.js" "review/commenting.js" "review/comments.js" "review/counts.js" "review/diff.js"
    "review/file.js" "review/layout.js" "review/message.js" "review/parse.js" "review/place.js"
    "review/rows.js" "review/selection.js" "review/send.js" "review/since.js" "review/tree.js"
    "checkpoints/actions.js" "checkpoints/pane.js" "checkpoints/step.js" "checkpoints/transcript-steps.js"
};

/// For every answer of the console's. Trusted Types leave the page one way to turn text into HTML, in `render.js`.
pub const HEADERS: &[(&str, &str)] = &[
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types rendered",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    // The files change with the executable, and one answer holds a secret.
    ("cache-control", "no-store"),
];
