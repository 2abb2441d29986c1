//! A scripted turn of commands that halts every few steps, so that any agent can be timed from outside.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use towline_testkit::{Gate, Reply, ScriptedModel};

use crate::sampling::settle;

pub struct Walk {
    pub model: ScriptedModel,
    /// The last holds the closing words.
    gates: Vec<Gate>,
    passed: usize,
    stride: usize,
}

impl Walk {
    /// A turn of `strides * stride` steps that run `true`.
    pub async fn new(strides: usize, stride: usize) -> Self {
        let (walk, replies) = Self::unscripted(strides, stride, |reply| reply.bash("true")).await;
        replies.into_iter().for_each(|reply| walk.model.script(reply));
        walk
    }

    /// With the calls that `call` adds to replies. A request with no tools, such as for a title, is no step.
    pub async fn of(strides: usize, stride: usize, call: impl FnMut(Reply) -> Reply) -> Self {
        let (walk, replies) = Self::unscripted(strides, stride, call).await;
        let replies = Mutex::new(replies.into_iter());
        walk.model.otherwise(move |heard| {
            let step = heard.has_tools().then(|| replies.lock().ok()?.next());
            step.flatten().unwrap_or_else(|| Reply::new().text("ok"))
        });
        walk
    }

    async fn unscripted(strides: usize, stride: usize, mut call: impl FnMut(Reply) -> Reply) -> (Self, Vec<Reply>) {
        let model = ScriptedModel::start().await;
        let mut replies = Vec::new();
        model.forget_requests();
        let gates: Vec<_> = (0..=strides).map(|_| Gate::new()).collect();
        for gate in &gates[..strides] {
            replies.push(call(Reply::new().pause(gate)));
            replies.extend((1..stride).map(|_| call(Reply::new())));
        }
        replies.push(Reply::new().pause(&gates[strides]).text("Done."));
        (Self { model, gates, passed: 0, stride }, replies)
    }

    /// Waits for the agent's first request.
    pub async fn begun(&self) {
        self.gates[0].reached().await;
    }

    /// Lets the agent take one stride, and gives the time of a step: from a reply to the next request.
    pub async fn stride(&mut self) -> Duration {
        let began = Instant::now();
        self.gates[self.passed].open();
        self.passed += 1;
        self.gates[self.passed].reached().await;
        began.elapsed() / self.stride as u32
    }

    pub async fn settled_stride(&mut self) -> Duration {
        settle().await;
        self.stride().await
    }

    pub fn finish(&self) {
        self.gates.iter().for_each(Gate::open);
    }
}
