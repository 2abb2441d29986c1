//! Estimates the cost of a call whose provider has not reported it.

use crate::counts::Counts;

const BYTES_PER_TOKEN: usize = 4;
/// About what a picture of a megapixel costs.
const PICTURE_TOKENS: usize = 1_600;

/// What is known of a call that the provider has begun to work on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    /// From [`request_bytes`].
    pub request_bytes: usize,
    /// The bytes of text, reasoning and tool calls.
    pub reply_bytes: usize,
    pub reported: Counts,
    /// Whether `reported` was counted after the reply had ended.
    pub is_final: bool,
}

impl Traffic {
    /// The input and the output to charge beyond those reported. Servers that do not count report zeros.
    fn unreported(&self) -> (u64, u64) {
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let completion = self.reported.completion;
        let input = if self.reported.prompt() == 0 { tokens(self.request_bytes) } else { 0 };
        let has_output = self.is_final && completion > 0;
        (input, if has_output { 0 } else { tokens(self.reply_bytes).saturating_sub(completion) })
    }

    pub fn unreported_tokens(&self) -> u64 {
        let (input, output) = self.unreported();
        input + output
    }

    /// What was reported, and an estimate of the rest.
    pub fn estimated(&self) -> Counts {
        let (input, output) = self.unreported();
        self.reported.plus(input, output)
    }
}

/// The size of a request in any format, with each picture counted as the text that costs as much.
pub(crate) fn request_bytes(body: &[u8]) -> usize {
    let Some(text) = str::from_utf8(body).ok().filter(|text| text.contains("base64")) else { return body.len() };
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=');
    let starts = [";base64,", r#""data":""#, r#""data": ""#].into_iter().flat_map(|mark| text.match_indices(mark));
    let lengths = starts.map(|(at, mark)| body[at + mark.len()..].iter().take_while(|byte| is_base64(byte)).count());
    body.len() - lengths.map(|length| length.saturating_sub(PICTURE_TOKENS * BYTES_PER_TOKEN)).sum::<usize>()
}
