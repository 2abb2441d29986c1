//! One HTTP exchange with a model, and its time limits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt};
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use tokio::time::{Instant, timeout, timeout_at};

use crate::decoder::Decoder;
use crate::endpoint::Endpoint;
use crate::estimate::{self, Traffic};
use crate::failure::Failure;
use crate::price::Tariff;
use crate::target::Target;
use crate::{
    Event, Format, Message, ModelError, ModelId, Models, Providers, Request, anthropic, fallback, openai, responses,
};

/// Silence for this long is a stall. Some models think for minutes before their first byte.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(300);
/// Ends a stream that sends keep-alives for ever.
const STREAM_TIME_MAX: Duration = Duration::from_secs(2 * 60 * 60);
/// The wait for what normally follows at once: usage and `[DONE]` after a finish reason, the body's end after those,
/// and the body of an error.
const TRAILER_WAIT_MAX: Duration = Duration::from_secs(2);
/// How much of an error's body is read.
const ERROR_BODY_BYTES_MAX: usize = 64 << 10;

/// One attempt to get a reply. Dropping it cuts the HTTP call.
pub struct Call {
    events: BoxStream<'static, Result<Event, ModelError>>,
    traffic: SharedTraffic,
    tariff: Tariff,
    lost_reasoning: Arc<AtomicBool>,
}

/// Written by the stream of events, and read by the call that owns it.
#[derive(Clone, Default)]
struct SharedTraffic(Arc<Mutex<Traffic>>);

impl SharedTraffic {
    fn get(&self) -> Traffic {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, traffic: Traffic) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = traffic;
    }
}

impl Models {
    /// Serializes the request. It is sent when the call is first polled.
    pub fn call(&self, providers: &Providers, model: &ModelId, request: &Request<'_>) -> Call {
        let endpoint = match providers.endpoint(model) {
            Ok(endpoint) => endpoint,
            Err(error) => return Call::failed(ModelError::Fatal(error.to_string())),
        };
        let mut headers = HeaderMap::new();
        let target = Target::new(model, &endpoint, &providers.added_models);
        let body = match target.format {
            Format::Messages => {
                headers.extend(anthropic::headers(&target));
                anthropic::body(&target, request)
            }
            Format::ChatCompletions => openai::body(&target, request),
            Format::Responses => responses::body(&target, request),
        };
        Call::new(self.clone(), endpoint, target, headers, body, request.messages)
    }
}

impl Call {
    /// The next event. The last is [`Event::Done`] or an error. Cancel-safe.
    pub async fn next(&mut self) -> Result<Event, ModelError> {
        self.events.next().await.unwrap_or_else(|| Err(ModelError::Fatal("the model call has already ended".into())))
    }

    /// What the call has cost so far, as budgets count: what the provider has reported, and an estimate of the rest.
    pub fn budget_tokens(&self) -> u64 {
        self.tariff.usage(&self.traffic.get().estimated()).budget_tokens()
    }

    /// The same in billionths of a US dollar. `None` if the model's price is unknown.
    pub fn nanodollars(&self) -> Option<u64> {
        self.tariff.nanodollars(&self.traffic.get().estimated())
    }

    /// Whether the provider refused the history's reasoning, so that the request was sent again without it.
    pub fn lost_reasoning(&self) -> bool {
        self.lost_reasoning.load(Ordering::Relaxed)
    }

    fn failed(error: ModelError) -> Self {
        Self {
            events: stream::iter([Err(error)]).boxed(),
            traffic: SharedTraffic::default(),
            tariff: Tariff::Unknown,
            lost_reasoning: Arc::default(),
        }
    }

    fn new(
        models: Models,
        endpoint: Endpoint,
        target: Target,
        headers: HeaderMap,
        body: Vec<u8>,
        history: &[Message<'_>],
    ) -> Self {
        let decoder = Decoder::new(target.format, anthropic::shows_updates(&target), history);
        let request_bytes = estimate::request_bytes(&body);
        let tariff = target.tariff();
        let shared = SharedTraffic::default();
        let traffic = shared.clone();
        let lost_reasoning = Arc::<AtomicBool>::default();
        let lost = lost_reasoning.clone();
        let events = async move {
            let mut endpoint = endpoint;
            traffic.set(decoder.traffic(request_bytes));
            let sent =
                timeout(SILENCE_MAX, send_with_fallback(&models, &mut endpoint, headers, body.into(), &lost)).await;
            let response = sent.unwrap_or(Err(Failure::Stalled(SILENCE_MAX))).map_err(|why| {
                if !why.may_be_billed() {
                    traffic.set(Traffic::default());
                }
                why.explain(&endpoint)
            })?;
            let deadline = Instant::now() + STREAM_TIME_MAX;
            let answer = Answer {
                endpoint,
                target,
                response,
                decoder,
                request_bytes,
                traffic,
                deadline,
                stopped: None,
                end: None,
            };
            Ok(stream::unfold(Some(answer), async |answer| Some(answer?.advance().await)))
        };
        Self { events: events.try_flatten_stream().fuse().boxed(), traffic: shared, tariff, lost_reasoning }
    }
}

async fn send_with_fallback(
    models: &Models,
    endpoint: &mut Endpoint,
    headers: HeaderMap,
    mut body: Bytes,
    lost_reasoning: &AtomicBool,
) -> Result<Response, Failure> {
    loop {
        let sent = send(models, endpoint, headers.clone(), body.clone()).await;
        let Err(Failure::Status { status: 400, body: error, .. }) = &sent else { return sent };
        let Some(reduced) = fallback::without_refused(&body, error) else { return sent };
        lost_reasoning.fetch_or(fallback::refuses_reasoning(error), Ordering::Relaxed);
        body = reduced.into();
    }
}

/// A plan's token may be rejected before it expires, and is then renewed once.
async fn send(models: &Models, to: &mut Endpoint, headers: HeaderMap, body: Bytes) -> Result<Response, Failure> {
    let Some(token) = to.authorize(None).await.map_err(Failure::SignIn)? else {
        return post(models, to, headers, body).await;
    };
    match post(models, to, headers.clone(), body.clone()).await {
        Err(Failure::Status { status: 401, .. }) => to.authorize(Some(&token)).await.map_err(Failure::SignIn)?,
        sent => return sent,
    };
    post(models, to, headers, body).await
}

async fn post(models: &Models, endpoint: &Endpoint, headers: HeaderMap, body: Bytes) -> Result<Response, Failure> {
    let headers = endpoint.with_credentials(headers);
    let client = models.client(endpoint).await.map_err(Failure::NoClient)?;
    let request = client.post(endpoint.url.clone()).header(CONTENT_TYPE, "application/json").headers(headers);
    let response = request.body(body).send().await.map_err(Failure::Transport)?;
    if response.status().is_success() {
        return Ok(response);
    }
    let status = response.status().as_u16();
    let retry_after = retry_after(response.headers());
    Err(Failure::Status { status, retry_after, body: error_body(response).await })
}

pub(crate) async fn error_body(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    let deadline = Instant::now() + TRAILER_WAIT_MAX;
    while body.len() < ERROR_BODY_BYTES_MAX
        && let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await
    {
        body.extend(chunk.iter().take(ERROR_BODY_BYTES_MAX - body.len()));
    }
    body
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds = |name| Duration::try_from_secs_f64(text(name)?.parse().ok()?).ok();
    let date = || httpdate::parse_http_date(text("retry-after")?).ok();
    (seconds("retry-after-ms").map(|wait| wait / 1000))
        .or_else(|| seconds("retry-after"))
        .or_else(|| Some(date()?.duration_since(SystemTime::now()).unwrap_or_default()))
}

/// A successful response that is being read.
struct Answer {
    endpoint: Endpoint,
    target: Target,
    response: Response,
    decoder: Decoder,
    request_bytes: usize,
    traffic: SharedTraffic,
    deadline: Instant,
    /// When the reply last grew, once it has a finish reason. Some servers give one with every chunk.
    stopped: Option<Instant>,
    /// Held back until the events that came before it are out.
    end: Option<Result<(), Failure>>,
}

impl Answer {
    async fn advance(mut self) -> (Result<Event, ModelError>, Option<Self>) {
        let end = loop {
            if let Some(event) = self.decoder.next_event() {
                return (Ok(event), Some(self));
            }
            if let Some(end) = self.end.take() {
                break end;
            }
            self.end = self.read().await;
            self.traffic.set(self.decoder.traffic(self.request_bytes));
        };
        let mut reply = end.map(|()| self.decoder.into_reply(&self.target.tariff()));
        if let Ok(reply) = &mut reply {
            self.target.sign(&mut reply.parts);
            // A connection is kept only if its body was read to the end, which the caller need not wait for.
            let mut response = self.response;
            tokio::spawn(timeout(TRAILER_WAIT_MAX, async move { while let Ok(Some(_)) = response.chunk().await {} }));
        }
        (reply.map(Event::Done).map_err(|why| why.explain(&self.endpoint)), None)
    }

    /// Decodes one more piece of the body, and says how the stream ended if it has.
    async fn read(&mut self) -> Option<Result<(), Failure>> {
        let now = Instant::now();
        if now >= self.deadline {
            return Some(Err(Failure::Endless(STREAM_TIME_MAX)));
        }
        let patience = self.stopped.map_or(now + SILENCE_MAX, |stopped| stopped + TRAILER_WAIT_MAX);
        let why = match timeout_at(patience, self.response.chunk()).await {
            Ok(Ok(Some(chunk))) => {
                let size = self.decoder.reply_bytes();
                let fed = self.decoder.feed(&chunk);
                if self.decoder.has_stopped() && (self.stopped.is_none() || self.decoder.reply_bytes() > size) {
                    self.stopped = Some(Instant::now());
                }
                return (fed.is_err() || self.decoder.is_over()).then_some(fed);
            }
            Ok(Ok(None)) => Failure::Cut,
            Ok(Err(error)) => Failure::Transport(error),
            Err(_) => Failure::Stalled(SILENCE_MAX),
        };
        Some(self.decoder.end(why))
    }
}
