use futures_util::future::join_all;
use serde_json::json;
use tempfile::TempDir;
use towline_model::ModelError;
use towline_settings::DataFolder;
use towline_testkit::{ChatGpt as StandIn, Gate, ScriptedModel, until};
use towline_wire::api::{ChatgptCallback, NewChatgptAttempt};

use super::*;

struct Rig {
    openai: StandIn,
    store: Store,
    sealer: Arc<Sealer>,
    _model: ScriptedModel,
    _folder: TempDir,
}

fn owner() -> IsOwner {
    let owner = Caller { id: towline_store::OWNER, grants: None, forwarded: false, revoked: Default::default() };
    owner.require_owner("").unwrap()
}

impl Rig {
    async fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = DataFolder::new(scratch.path()).unwrap();
        let store = Store::open(&folder.store().unwrap()).await.unwrap();
        let sealer = Arc::new(Sealer::load(&folder, &store, "deployment", "owner").await.unwrap());
        let model = ScriptedModel::start().await;
        Self { openai: StandIn::start(&model).await, store, sealer, _model: model, _folder: scratch }
    }

    /// A server that has just started on the store.
    fn server(&self) -> ChatGpt {
        ChatGpt::new(self.store.clone(), self.sealer.clone(), Some(&self.openai.url().parse().unwrap()))
    }

    /// `alter` is given the query with which the browser comes back.
    async fn sign_in_with(&self, new_account: bool, alter: impl Fn(String) -> String) -> Result<ChatgptStatus> {
        let mut asked = NewChatgptAttempt::default();
        asked.port = 1455;
        asked.new_account = Some(new_account);
        let attempt = self.server().begin(owner(), asked).await?;
        let back = Url::parse(&self.openai.approve(&attempt.url).await).unwrap();
        let callback = ChatgptCallback { ticket: attempt.ticket, query: alter(back.query().unwrap().into()) };
        self.server().finish(owner(), callback).await
    }

    async fn sign_in(&self) -> Result<ChatgptStatus> {
        self.sign_in_with(false, |query| query).await
    }

    async fn token(&self) -> String {
        self.server().renewer.access_token(None).await.unwrap()
    }
}

#[tokio::test]
async fn one_registration_serves_every_sign_in_of_an_account() {
    let rig = Rig::new().await;
    let spoiled = rig.sign_in_with(false, |query| query.replace("code=", "code=x")).await;
    assert!(spoiled.unwrap_err().message.contains("invalid_grant"));
    rig.openai.set_allows_plan(false);
    assert!(rig.sign_in().await.unwrap_err().message.contains("not allowed to use the plan"));
    rig.openai.set_allows_plan(true);
    let status = rig.sign_in().await.unwrap();
    assert_eq!(status.email.as_deref(), Some("ada@example.com"));
    assert_eq!(status.models, ["chatgpt/scripted", "chatgpt/scripted-mini"]);

    assert!(rig.server().sign_out(owner()).await.unwrap().revoked);
    assert!(!rig.server().status(owner()).await.unwrap().signed_in);
    assert_eq!(rig.openai.live_sessions(), 0);
    rig.sign_in().await.unwrap();
    assert_eq!(rig.openai.registrations(), 1);

    rig.openai.set_claim("sub", json!("someone else"));
    assert!(rig.sign_in().await.unwrap_err().message.contains("--new-account"));
    assert!(rig.server().status(owner()).await.unwrap().signed_in);
    rig.sign_in_with(true, |query| query).await.unwrap();
    assert_eq!((rig.openai.registrations(), rig.openai.live_sessions()), (2, 1));
}

#[tokio::test]
async fn an_answer_that_is_not_for_this_attempt_signs_no_one_in() {
    let rig = Rig::new().await;
    for (from, to, cause) in [
        ("state=", "state=x", "another attempt"),
        ("client_id=", "other=", "did not complete"),
        ("code=", "error=access_denied&code=", "declined"),
    ] {
        let refusal = rig.sign_in_with(true, |query| query.replace(from, to)).await.unwrap_err();
        assert!(refusal.message.contains(cause), "{}", refusal.message);
    }
    for (claim, value, cause) in [
        ("exp", json!(1), "has expired"),
        ("nonce", json!("old"), "another attempt"),
        ("aud", json!(["a", "b"]), "another app"),
        ("iss", json!("https://other.test"), "another issuer"),
    ] {
        rig.openai.set_claim(claim, value);
        let refusal = rig.sign_in().await.unwrap_err();
        assert!(refusal.message.contains(cause), "{}", refusal.message);
    }
    rig.openai.spoil_signatures();
    assert!(rig.sign_in().await.unwrap_err().message.contains("not signed by OpenAI"));
    assert!(!rig.server().status(owner()).await.unwrap().signed_in);
    assert_eq!(rig.openai.live_sessions(), 0);
}

#[tokio::test]
async fn of_many_calls_on_several_replicas_one_renews() {
    let rig = Rig::new().await;
    rig.sign_in().await.unwrap();
    let replicas = [(); 3].map(|()| Renewer::clone(&rig.server().renewer)).map(|mut replica| {
        replica.has_peers = true;
        replica
    });
    for round in 1..=2 {
        let stale = rig.token().await;
        let calls = replicas.iter().cycle().take(9).map(|replica| replica.access_token(Some(&stale)));
        let tokens = join_all(calls).await;
        let fresh = rig.token().await;
        assert!(fresh != stale && tokens.iter().all(|token| token.as_ref() == Ok(&fresh)));
        assert_eq!(rig.openai.renewals(), round);
    }
}

#[tokio::test]
async fn a_renewal_outlives_its_caller_and_a_sign_out_in_its_midst_ends_it() {
    let rig = Rig::new().await;
    rig.sign_in().await.unwrap();
    let server = rig.server();
    for signs_out in [false, true] {
        let stale = rig.token().await;
        let gate = Gate::new();
        rig.openai.pause_renewals(&gate);
        tokio::select! {
            _ = server.renewer.access_token(Some(&stale)) => panic!("the renewal did not wait"),
            () = gate.reached() => {}
        }
        if signs_out {
            server.sign_out(owner()).await.unwrap();
            gate.open();
            until("the new tokens to be revoked", async || (rig.openai.live_sessions() == 0).then_some(())).await;
        } else {
            gate.open();
            until("the new token", async || (rig.token().await != stale).then_some(())).await;
        }
    }
    assert!(!server.status(owner()).await.unwrap().signed_in);
}

#[tokio::test]
async fn an_outage_keeps_the_sign_in_and_a_disconnection_ends_it() {
    let rig = Rig::new().await;
    // Within the margin, so that every use renews it.
    rig.openai.set_token_seconds(59);
    rig.sign_in().await.unwrap();
    let token = rig.token().await;
    assert_eq!(rig.openai.renewals(), 2);

    rig.openai.set_down(true);
    let renewer = rig.server().renewer;
    assert_eq!(renewer.access_token(None).await.as_ref(), Ok(&token));
    assert!(matches!(renewer.access_token(Some(&token)).await, Err(ModelError::Transient { .. })));
    rig.openai.set_down(false);
    assert_ne!(rig.token().await, token);

    rig.openai.disconnect();
    let error = renewer.access_token(None).await.unwrap_err();
    assert!(matches!(&error, ModelError::Fatal(advice) if advice.contains("towline login openai")), "{error}");
    assert!(!rig.server().status(owner()).await.unwrap().signed_in);
}
