//! Finding the checkpoint at which a command began to fail, by binary search.

use futures_util::TryStreamExt;
use towline_wire::api::{AgentId, Checkpoint, Slug};
use towline_wire::channel::{Exec, ExecOutput};
use towline_wire::endpoint::Attach;

use crate::{Client, Container, Error, Result};

/// How much of the end of a command's output is kept.
const OUTPUT_BYTES_MAX: usize = 16 << 10;
/// As a shell reports a program that it cannot find.
const NOT_STARTED: u32 = 127;

/// One run of the command, in a copy of one checkpoint's files.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    pub checkpoint: Checkpoint,
    pub has_started: bool,
    /// 127 if the program could not be started.
    pub exit_code: u32,
    /// The last 16 KiB of stdout and stderr together.
    pub output: Vec<u8>,
}

impl Trial {
    pub fn passed(&self) -> bool {
        self.exit_code == 0
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Bisection {
    /// It passes at one checkpoint and fails at the next.
    Found { last_passing: u64, first_failing: Trial },
    /// It fails at the oldest checkpoint as well as at the newest.
    FailsAtFirst(Trial),
    /// It passes at the newest checkpoint, so there is nothing to look for.
    PassesAtLast(Trial),
}

impl Client {
    /// Searches the checkpoints of the present conversation, up to the files as they are now. `tried` hears of each run.
    ///
    /// If the command broke more than once, this finds one of the breaks.
    pub async fn bisect(&self, id: AgentId, exec: &Exec, mut tried: impl FnMut(&Trial)) -> Result<Bisection> {
        self.save_checkpoint(id).await?;
        let mut checkpoints = self.checkpoints(id).await?;
        checkpoints.retain(|checkpoint| checkpoint.in_conversation);
        search(&checkpoints, async |checkpoint| {
            let container = self.connect().await?.attach(&Attach::at(id, checkpoint.number)).await?;
            let trial = run(&container, exec, checkpoint.clone()).await;
            // Waited for, so that the next copy does not count against the account's sandboxes together with this one.
            container.stop().await;
            trial.inspect(&mut tried)
        })
        .await
    }
}

async fn search(
    checkpoints: &[Checkpoint],
    mut try_at: impl AsyncFnMut(&Checkpoint) -> Result<Trial>,
) -> Result<Bisection> {
    let none = || Slug::InvalidRequest.because("the agent has no checkpoint");
    let mut failing = try_at(checkpoints.last().ok_or_else(none)?).await?;
    if failing.passed() {
        return Ok(Bisection::PassesAtLast(failing));
    }
    let mut bad = checkpoints.len() - 1;
    let first = if bad == 0 { failing.clone() } else { try_at(&checkpoints[0]).await? };
    if !first.passed() {
        return Ok(Bisection::FailsAtFirst(first));
    }
    let mut good = 0;
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        let trial = try_at(&checkpoints[middle]).await?;
        if trial.passed() {
            good = middle;
        } else {
            bad = middle;
            failing = trial;
        }
    }
    Ok(Bisection::Found { last_passing: checkpoints[good].number, first_failing: failing })
}

async fn run(container: &Container, exec: &Exec, checkpoint: Checkpoint) -> Result<Trial> {
    // The process's input is dropped here, so a program that reads stdin finds it empty.
    let mut pieces = match container.exec(exec).await.map(|process| process.output) {
        // A step may have deleted the program, and that is a break like any other.
        Err(Error::Failed(failure)) if failure.kind().as_deref() == Some("command") => {
            return Ok(Trial {
                checkpoint,
                has_started: false,
                exit_code: NOT_STARTED,
                output: failure.to_string().into(),
            });
        }
        pieces => pieces?,
    };
    let mut output = Vec::new();
    while let Some(piece) = pieces.try_next().await? {
        match piece {
            ExecOutput::Stdout(bytes) | ExecOutput::Stderr(bytes) => {
                output.extend_from_slice(&bytes);
                output.drain(..output.len().saturating_sub(OUTPUT_BYTES_MAX));
            }
            ExecOutput::Exited(exit_code) => return Ok(Trial { checkpoint, has_started: true, exit_code, output }),
            ExecOutput::Failed(failure) => return Err(failure.into()),
        }
    }
    Err(Error::Ended)
}

#[tokio::test]
async fn every_break_is_found_in_a_logarithmic_number_of_runs() {
    for count in 1..=33u64 {
        // Numbers have gaps after a rewind or a thinning.
        let numbered = |index| {
            let mut checkpoint = Checkpoint::default();
            checkpoint.number = index * 3;
            checkpoint
        };
        let checkpoints: Vec<_> = (0..count).map(numbered).collect();
        for broken in 0..=count {
            let mut runs = 0;
            let found = search(&checkpoints, async |checkpoint| {
                runs += 1;
                let exit_code = (checkpoint.number >= broken * 3).into();
                Ok(Trial { checkpoint: checkpoint.clone(), has_started: true, exit_code, output: Vec::new() })
            });
            match found.await.unwrap() {
                Bisection::PassesAtLast(_) => assert_eq!(broken, count),
                Bisection::FailsAtFirst(trial) => assert_eq!((broken, trial.checkpoint.number), (0, 0)),
                Bisection::Found { last_passing, first_failing } => {
                    assert_eq!((last_passing + 3, first_failing.checkpoint.number), (broken * 3, broken * 3));
                }
            }
            assert!(runs <= 2 + count.next_power_of_two().ilog2(), "{runs} runs for {count}");
        }
    }
}
