//! A scripted turn of commands that halts every few steps, so that any agent can be timed from outside.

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
        Self::calling(strides, stride, |reply| reply.bash("true")).await
    }

    /// The same, for an agent whose tool has another name.
    pub async fn calling(strides: usize, stride: usize, call: fn(Reply) -> Reply) -> Self {
        let model = ScriptedModel::start().await;
        model.forget_requests();
        let gates: Vec<_> = (0..=strides).map(|_| Gate::new()).collect();
        for gate in &gates[..strides] {
            model.script(call(Reply::new().pause(gate)));
            (1..stride).for_each(|_| model.script(call(Reply::new())));
        }
        model.script(Reply::new().pause(&gates[strides]).text("Done."));
        Self { model, gates, passed: 0, stride }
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
