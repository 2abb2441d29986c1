//! Single HTTP requests to one repository of a registry: the login, and what each refusal means.
//!
//! `oci-client` could send them, but it hides `Retry-After` and the status of a failed login, which retries need.

use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use oci_client::Reference;
use oci_client::errors::{OciEnvelope, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Client, Method, Proxy, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use towline_runtime::causes;
use url::Url;

use crate::error::quoted;
use crate::login::Login;
use crate::manifest::DOCUMENT_BYTES_MAX;
use crate::retry::{Attempt, Failure, retry_after};
use crate::tap::Tap;
use crate::{Access, Error, Result, blocking, lock};

/// For a login, a token, a manifest, or the start of a blob.
const ANSWER_WAIT: Duration = Duration::from_secs(30);
/// For the next bytes of a blob.
const SILENCE_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct Session {
    pub reference: Reference,
    client: Client,
    /// Ends in `/v2/NAME/`.
    base: Url,
    login: Login,
    /// What requests to the registry carry, once it has asked for a login.
    credentials: Mutex<RegistryAuth>,
    tap: Option<Tap>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl Session {
    pub async fn open(reference: Reference, access: &Access) -> Result<Session> {
        let tap = match &access.proxy {
            Some(proxy) => Some(Tap::open(proxy).await?),
            None => None,
        };
        let host = reference.resolve_registry();
        let scheme = if is_loopback(host) { "http" } else { "https" };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{}/", reference.repository()))
            .map_err(|cause| Error::Invalid(format!("{host:?} cannot be a registry's address: {cause}")))?;
        let stored_logins = access.stored_logins;
        // Both a credential helper and the reading of the system's CA store block.
        let prepared = blocking(move || {
            let client = client(tap.as_ref()).map_err(|fault| Error::Unavailable(quoted(causes(&fault))))?;
            let login = if stored_logins { Login::stored(reference.registry()) } else { Login::none() };
            Ok(Session { reference, client, base, login, credentials: RegistryAuth::Anonymous.into(), tap })
        });
        let late = |_| Error::Unavailable("Docker's credential helper did not answer in time".into());
        tokio::time::timeout(ANSWER_WAIT, prepared).await.map_err(late)?
    }

    /// A successful response for a path such as `manifests/latest`. It logs in when asked to, as when a token expires.
    pub async fn request(&self, method: Method, path: &str, headers: &HeaderMap) -> Attempt<Response> {
        let to = |url: &str| self.client.request(method.clone(), url).headers(headers.clone());
        let to_registry = || authorized(to(&format!("{}{path}", self.base)), &lock(&self.credentials));
        self.in_time(async {
            let mut response = self.send(to_registry()).await?;
            // A host that the registry redirects to has no say in where the login goes.
            if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == self.base.origin() {
                let credentials = self.log_in(response.headers()).await?;
                *lock(&self.credentials) = credentials;
                response = self.send(to_registry()).await?;
            }
            // A redirect to another host in plain HTTP loses the proxy's password. A request of its own has it.
            if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
                response = self.send(to(response.url().as_str())).await?;
            }
            self.successful(response).await
        })
        .await
    }

    /// It stops once the body is too long for a document.
    pub async fn body(&self, mut response: Response) -> Attempt<Vec<u8>> {
        self.in_time(async {
            let mut body = Vec::new();
            while body.len() as u64 <= DOCUMENT_BYTES_MAX
                && let Some(piece) = response.chunk().await.map_err(|fault| self.broken(fault))?
            {
                body.extend(piece);
            }
            Ok(body)
        })
        .await
    }

    pub fn explain(&self, cause: &str) -> String {
        format!("cannot pull {}: {cause}", self.reference)
    }

    /// A request or a body that failed on its way.
    pub fn broken(&self, fault: reqwest::Error) -> Failure {
        let is_permanent = fault.is_builder() || fault.is_redirect();
        // The URL of a blob may hold a signature.
        let cause = self.explain(&quoted(causes(&fault.without_url())));
        match self.tap.as_ref().and_then(Tap::take_refusal) {
            Some(refusal) => refusal,
            None if is_permanent || cause.contains("invalid peer certificate") => Error::Unavailable(cause).into(),
            None => Failure::transient(cause),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Attempt<Response> {
        request.send().await.map_err(|fault| self.broken(fault))
    }

    async fn in_time<T>(&self, step: impl Future<Output = Attempt<T>>) -> Attempt<T> {
        let late = |_| Failure::transient(self.explain("the registry did not answer in time"));
        tokio::time::timeout(ANSWER_WAIT, step).await.map_err(late)?
    }

    /// Gets a token if the challenge names a token service. Otherwise the registry takes the password itself.
    async fn log_in(&self, challenged: &HeaderMap) -> Attempt<RegistryAuth> {
        let headers = challenged.get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
        let mut challenges = headers.flat_map(|header| http_auth::parse_challenges(header).unwrap_or_default());
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |wanted: &str| {
            let (_, value) = bearer.as_ref()?.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        let Some(realm) = parameter("realm") else { return Ok(self.login.auth.clone()) };
        let mut query = vec![("scope", format!("repository:{}:pull", self.reference.repository()))];
        query.extend(parameter("service").map(|service| ("service", service)));

        let response = self.send(authorized(self.client.get(realm).query(&query), &self.login.auth)).await?;
        let body = self.body(self.successful(response).await?).await?;
        let token = serde_json::from_slice(&body).ok().and_then(|it: Token| it.token.or(it.access_token));
        match token.filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic())) {
            Some(token) => Ok(RegistryAuth::Bearer(token)),
            None => Err(Error::Unavailable(self.explain("the registry gave no token that is fit for a header")).into()),
        }
    }

    async fn successful(&self, response: Response) -> Attempt<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = retry_after(response.headers());
        let body = self.body(response).await.unwrap_or_default();
        let error = serde_json::from_slice(&body).ok().and_then(|it: OciEnvelope| it.errors.into_iter().next());
        let words = quoted(error.as_ref().map_or(String::from_utf8_lossy(&body), |error| (&error.message).into()));
        let answered = self.explain(format!("the registry answered {status}: {words}").trim_end_matches([':', ' ']));
        let denied = |words: &str| Error::Denied(self.explain(&format!("{words}; {}", self.login.remedy)));
        Err(Failure::Permanent(match (status.as_u16(), error.map(|error| error.code)) {
            (408 | 429 | 500 | 502.., _) => return Err(Failure::Transient { cause: answered, retry_after }),
            (401, _) => denied("the registry wants a login"),
            (_, Some(OciErrorCode::Denied | OciErrorCode::Unauthorized)) => denied(&words),
            (403, _) => Error::Denied(self.explain(&words)),
            (404, _) | (_, Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown)) => {
                Error::NotFound(self.explain("the registry has no such image: check the name and the tag"))
            }
            _ => Error::Unavailable(answered),
        }))
    }
}

fn client(tap: Option<&Tap>) -> reqwest::Result<Client> {
    let client = towline_http::client().read_timeout(SILENCE_WAIT);
    match tap {
        Some(tap) => client.proxy(Proxy::all(&tap.url)?).build(),
        None => client.build(),
    }
}

fn authorized(request: RequestBuilder, credentials: &RegistryAuth) -> RequestBuilder {
    match credentials {
        RegistryAuth::Anonymous => request,
        RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
        RegistryAuth::Bearer(token) => request.bearer_auth(token),
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
