//! What `drain` prints at its end. One node that is named gets a full account, and each of several a brief one.

use std::sync::Arc;

use crate::cli::{ExitStatus, program};
use crate::drain::{Cut, EndedByHand};
use crate::fleet::Ended;
use crate::format::count;
use crate::model::{DrainReport, Outcome};
use crate::report::{self, Format, output};

pub struct Printer {
    pub format: Format,
    pub is_single: bool,
}

impl Printer {
    pub fn print(&self, reports: &[Arc<DrainReport>], text: Vec<String>) -> ExitStatus {
        match self.format {
            Format::Text => output::print(text),
            Format::Json if self.is_single => reports.iter().for_each(output::print_json),
            Format::Json => reports.iter().for_each(output::print_json_line),
        }
        if reports.iter().all(|report| report.outcome == Outcome::Drained) {
            ExitStatus::Done
        } else {
            ExitStatus::PodsLeft
        }
    }

    pub fn print_ended(&self, Ended { drains, was_interrupted }: &Ended) -> ExitStatus {
        let reports: Vec<_> = drains.iter().map(|ended| ended.report.clone()).collect();
        let text = match reports.as_slice() {
            [report] if self.is_single => report::summary(report),
            reports => report::summary_of_several(reports),
        };
        let mut status = self.print(&reports, text);
        for ended in drains.iter().filter(|ended| ended.cut == Some(Cut::CalledOff)) {
            let name = &ended.report.origin.node;
            output::print_error(&format!(
                "called off, as node {name} was uncordoned or restored, {}",
                tally(ended)
            ));
            status = ExitStatus::PodsLeft;
        }
        match drains.as_slice() {
            [ended] if ended.cut == Some(Cut::Interrupted) => output::print_error(&interruption(ended)),
            [_, _, ..] if *was_interrupted => output::print_error(&format!(
                "interrupted; the nodes stay cordoned. Undo that with {} restore on the same nodes",
                program()
            )),
            _ => {}
        }
        status
    }
}

fn interruption(ended: &EndedByHand) -> String {
    let state = match ended.is_cordoned {
        Some(true) => "is cordoned",
        Some(false) => "is not cordoned",
        None => "may be cordoned",
    };
    let (name, tally) = (&ended.report.origin.node, tally(ended));
    format!("interrupted; node {name} {state}, {tally}. Undo its marks with: {} restore {name}", program())
}

fn tally(EndedByHand { report, .. }: &EndedByHand) -> String {
    let deleted = count(report.pods.iter().filter(|pod| pod.deleted_at.is_some()).count(), "pod");
    let kept = report.stragglers().filter(|pod| pod.deleted_at.is_none()).count();
    format!("with {deleted} deleted and {kept} left running")
}
