//! The answers of `last-call check`.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    /// No drain would work, or a step that was asked for would not.
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub question: String,
    pub verdict: Verdict,
    pub answer: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(question: impl Into<String>, answer: impl Into<String>) -> Self {
        Self { question: question.into(), verdict: Verdict::Ok, answer: answer.into(), remedy: None }
    }

    pub fn bad(
        verdict: Verdict,
        question: impl Into<String>,
        answer: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { verdict, remedy: Some(remedy.into()), ..Self::ok(question, answer) }
    }
}
