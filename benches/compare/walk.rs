//! A scripted turn of commands that halts every few steps, so that any agent can be timed from outside.

use std::time::{Duration, Instant};

use towline_testkit::{Gate, Reply, ScriptedModel};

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
        let model = ScriptedModel::start().await;
        model.forget_requests();
        let gates: Vec<_> = (0..=strides).map(|_| Gate::new()).collect();
        for gate in &gates[..strides] {
            model.script(Reply::new().pause(gate).bash("true"));
            (1..stride).for_each(|_| model.script(Reply::new().bash("true")));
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

    pub fn finish(&self) {
        self.gates.iter().for_each(Gate::open);
    }
}
