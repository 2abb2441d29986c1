//! The results, each judged against its target.

use std::time::Duration;

use bytesize::ByteSize;

#[derive(Clone, Copy)]
pub enum Figure {
    Time(Duration),
    Bytes(u64),
    BytesPerSecond(u64),
    PerSecond(f64),
}

impl Figure {
    fn number(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Bytes(bytes) | Self::BytesPerSecond(bytes) => bytes as f64,
            Self::PerSecond(rate) => rate,
        }
    }

    fn text(self) -> String {
        match self {
            Self::Time(time) => format!("{time:.2?}"),
            Self::Bytes(bytes) => ByteSize(bytes).to_string(),
            Self::BytesPerSecond(bytes) => format!("{}/s", ByteSize(bytes)),
            Self::PerSecond(rate) => format!("{rate:.0}/s"),
        }
    }
}

/// What Towline's figure, divided by the baseline's, must be.
#[derive(Clone, Copy)]
pub enum Target {
    /// At most that.
    OneIn(u32),
    AtMost(f64),
    AtLeast(f64),
}

pub struct Line {
    /// Measure, Towline, baseline, ratio, target.
    cells: [String; 5],
    met: bool,
}

impl Line {
    pub fn ratio(measure: &str, ours: Figure, (baseline, theirs): (&str, Figure), target: Target) -> Self {
        let ratio = ours.number() / theirs.number();
        let (target, met) = match target {
            Target::OneIn(parts) => {
                let most = 1.0 / f64::from(parts);
                (format!("≤ {most:.3} (1/{parts})"), ratio <= most)
            }
            Target::AtMost(most) => (format!("≤ {most}"), ratio <= most),
            Target::AtLeast(least) => (format!("≥ {least}"), ratio >= least),
        };
        let baseline = format!("{} ({baseline})", theirs.text());
        Self { cells: [measure.into(), ours.text(), baseline, format!("{ratio:.3}"), target], met }
    }

    pub fn times(measure: &str, ours: Duration, (baseline, theirs): (&str, Duration), target: Target) -> Self {
        Self::ratio(measure, Figure::Time(ours), (baseline, Figure::Time(theirs)), target)
    }

    /// Towline may take `most` longer than the baseline.
    pub fn added(measure: &str, ours: Duration, (baseline, theirs): (&str, Duration), most: Duration) -> Self {
        let baseline = format!("{theirs:.2?} ({baseline})");
        let target = format!("≤ {most:?} more");
        let cells = [measure.into(), format!("{ours:.2?}"), baseline, String::new(), target];
        Self { cells, met: ours <= theirs + most }
    }

    pub fn memory(measure: &str, bytes: u64, most: u64) -> Self {
        Self::absolute(measure, ByteSize(bytes).to_string(), format!("≤ {}", ByteSize(most)), bytes <= most)
    }

    pub fn none(measure: &str, count: usize) -> Self {
        Self::absolute(measure, count.to_string(), "0".into(), count == 0)
    }

    fn absolute(measure: &str, ours: String, target: String, met: bool) -> Self {
        Self { cells: [measure.into(), ours, String::new(), String::new(), target], met }
    }
}

pub const HEAD: &str = "| measure | Towline | baseline | ratio | target | result |\n|---|--:|---|--:|---|---|";

pub fn print(lines: &[Line]) {
    for Line { cells, met } in lines {
        println!("| {} | {} |", cells.join(" | "), if *met { "met" } else { "**missed**" });
    }
}
