//! The tools that address the user: `plan` and `ask`. No I/O.

use towline_wire::api::Question;

use super::arguments::{Ask, Plan, Status, Step};
use crate::{Record, ToolResult};

const STEPS_MAX: usize = 50;
const STEP_CHARS_MAX: usize = 300;
const QUESTION_CHARS_MAX: usize = 4000;
const CHOICES_MAX: usize = 9;
const CHOICE_CHARS_MAX: usize = 300;

/// The call itself is the plan: the views show its arguments, and a summary keeps them.
pub(super) fn plan(Plan { steps }: Plan) -> ToolResult {
    if let Err(why) = check_steps(&steps) {
        return ToolResult::error(format!("The plan was not changed: {why}."));
    }
    let completed = steps.iter().filter(|step| matches!(step.status, Status::Completed)).count();
    ToolResult::done(format!("The user sees the plan, with {completed} of {} completed.", steps.len()))
}

/// Also gives what is to be recorded.
pub(super) fn ask(ask: Ask, is_unattended: bool) -> (ToolResult, Option<Record>) {
    if is_unattended {
        let text = "Nobody can answer, since this run is unattended. Decide for yourself, go on, and say in your \
                    report what you chose.";
        return (ToolResult::done(text.into()), None);
    }
    match checked_question(ask) {
        Ok(question) => {
            let text = "The user has been asked, with any choices numbered from 1. The answer will come as their next message.";
            (ToolResult::done(text.into()), Some(Record::Asked(question)))
        }
        Err(why) => (ToolResult::error(format!("Nothing was asked: {why}.")), None),
    }
}

fn check_steps(steps: &[Step]) -> Result<(), String> {
    if steps.len() > STEPS_MAX {
        return Err(format!("it can have {STEPS_MAX} steps at most"));
    }
    (1..)
        .zip(steps)
        .try_for_each(|(number, step)| checked_text(&format!("step {number}"), &step.text, STEP_CHARS_MAX).map(drop))
}

fn checked_question(Ask { question, choices }: Ask) -> Result<Question, String> {
    let choices = choices.unwrap_or_default();
    if choices.len() > CHOICES_MAX {
        return Err(format!("a question can have {CHOICES_MAX} choices at most"));
    }
    let choice =
        |(number, text): (u32, String)| checked_text(&format!("choice {number}"), &one_line(&text), CHOICE_CHARS_MAX);
    Ok(Question {
        text: checked_text("the question", &question.replace("\r\n", "\n"), QUESTION_CHARS_MAX)?,
        choices: (1..).zip(choices).map(choice).collect::<Result<_, _>>()?,
    })
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn checked_text(name: &str, text: &str, chars_max: usize) -> Result<String, String> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(format!("{name} is empty")),
        text if text.chars().count() > chars_max => Err(format!("{name} has over {chars_max} characters")),
        text => Ok(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn refusal((result, record): (ToolResult, Option<Record>)) -> String {
        assert!(result.is_error && record.is_none(), "{result:?} {record:?}");
        result.text
    }

    #[test]
    fn a_plan_is_taken_or_refused_whole() {
        let step = |text: &str| json!({"text": text, "status": "in_progress"});
        let planned = |steps: Vec<Value>| (plan(from_value(json!({"steps": steps})).unwrap()), None);
        assert!(planned(Vec::new()).0.text.contains("0 of 0"));
        assert!(planned(vec![step(&"é".repeat(STEP_CHARS_MAX)); STEPS_MAX]).0.text.contains("0 of 50"));
        assert!(refusal(planned(vec![step("a"); STEPS_MAX + 1])).contains("50 steps"));
        assert!(refusal(planned(vec![step("a"), step(" ")])).contains("step 2 is empty"));
        assert!(refusal(planned(vec![step(&"a".repeat(STEP_CHARS_MAX + 1))])).contains("300 characters"));
    }

    #[test]
    fn a_question_is_recorded_only_if_it_is_sound_and_someone_can_answer() {
        let asked = |arguments, is_unattended| ask(from_value(arguments).unwrap(), is_unattended);
        let sound = json!({"question": " Which?\r\nSay.", "choices": ["a ", "b"]});
        let Some(Record::Asked(question)) = asked(sound.clone(), false).1 else { panic!("nothing is recorded") };
        assert_eq!(question, Question { text: "Which?\nSay.".into(), choices: vec!["a".into(), "b".into()] });
        assert!(asked(sound, true).1.is_none());
        assert!(refusal(asked(json!({"question": ""}), false)).contains("the question is empty"));
        assert!(refusal(asked(json!({"question": "?", "choices": vec!["a"; 10]}), false)).contains("9 choices"));
    }
}
