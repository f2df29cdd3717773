//! Progress for the person who typed the command: a live view on a terminal, plain lines in a pipe.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use console::{Term, style};
use indicatif::{ProgressBar, ProgressStyle};
use tracing::Level;

use super::live_view::LiveView;
use super::log::News;
use super::text::{escape_control, wrap};
use crate::clock::Moment;
use crate::format::span;
use crate::progress::{Progress, Sink};

const FRAME: Duration = Duration::from_millis(200);
/// A reader that has stalled must not keep the command from ending.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Terminal {
    screen: Arc<Screen>,
    /// Which of several nodes its progress is about.
    node: Option<String>,
    news: News,
}

/// Draws on a thread of its own, so that a suspended terminal or a full pipe cannot hold up a delete.
struct Screen {
    /// The time of the first progress, which is after any question has been answered.
    start: OnceLock<Moment>,
    level: Level,
    /// `None` in a pipe.
    live_view: Option<Arc<Mutex<LiveView>>>,
    lines: Option<mpsc::Sender<String>>,
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Terminal {
    pub fn new(level: Level) -> Self {
        Self { screen: Arc::new(Screen::new(level)), node: None, news: News::default() }
    }

    /// The same terminal, for one more of several nodes.
    pub fn of_node(&self, node: &str) -> Self {
        if let Some(live_view) = &self.screen.live_view {
            *live_view.lock().unwrap_or_else(PoisonError::into_inner).nodes.get_or_insert(0) += 1;
        }
        Self { screen: self.screen.clone(), node: Some(node.into()), news: News::default() }
    }
}

impl Screen {
    fn new(level: Level) -> Self {
        let live = Term::stderr().is_term() && !std::env::var("TERM").is_ok_and(|term| term == "dumb");
        let live_view = live.then(Arc::<Mutex<LiveView>>::default);
        let ((lines, queued), (ending, ended)) = (mpsc::channel(), mpsc::channel());
        let shown = live_view.clone();
        std::thread::spawn(move || {
            match shown {
                Some(live_view) => draw(&live_view, &queued),
                None => queued
                    .iter()
                    .for_each(|line| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()))),
            }
            ending.send(()).ok();
        });
        Self { start: OnceLock::new(), level, live_view, lines: Some(lines), ended: Mutex::new(ended) }
    }
}

fn draw(live_view: &Mutex<LiveView>, queued: &mpsc::Receiver<String>) {
    let canvas = ProgressBar::new_spinner();
    canvas.set_style(
        ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
    );
    loop {
        match queued.recv_timeout(FRAME) {
            Ok(line) => canvas.suspend(|| writeln!(std::io::stderr(), "{line}").ok()),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return canvas.finish_and_clear(),
        };
        let width = usize::from(Term::stderr().size().1);
        let lines = live_view.lock().unwrap_or_else(PoisonError::into_inner).lines(Moment::now(), width);
        if !lines.is_empty() || !canvas.message().is_empty() {
            canvas.set_message(lines.join("\n"));
        }
    }
}

impl Sink for Terminal {
    fn take(&mut self, progress: &Progress) {
        let Screen { start, level, live_view, lines, .. } = &*self.screen;
        if let Some(live_view) = live_view {
            let node = self.node.as_deref().unwrap_or_default();
            live_view.lock().unwrap_or_else(PoisonError::into_inner).take(node, progress);
        }
        let start = start.get_or_init(Moment::now);
        let is_warning = progress.level() <= Level::WARN;
        // The result goes to stdout. The live view shows the pods, and of several nodes all that goes well.
        let shown_elsewhere =
            matches!(progress, Progress::DrainEnded(_) | Progress::Rehearsed(..) | Progress::NodeRestored)
                || (live_view.is_some() && (progress.pod().is_some() || self.node.is_some()) && !is_warning);
        let sentence =
            self.news.sentence(progress).filter(|_| !shown_elsewhere && progress.level() <= *level);
        let (Some(mut sentence), Some(lines)) = (sentence, lines) else { return };
        if let Some(node) = &self.node {
            sentence = format!("{}: {sentence}", escape_control(node));
        }
        let time = format!("{:>6}  ", span(Moment::now().since(*start)));
        let warning =
            if is_warning { style("warning: ").yellow().for_stderr().to_string() } else { String::new() };
        let lead = format!("{}{warning}", style(time).dim().for_stderr());
        lines
            .send(if live_view.is_some() { wrap(&lead, &sentence).join("\n") } else { lead + &sentence })
            .ok();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.lines = None;
        self.ended.get_mut().unwrap_or_else(PoisonError::into_inner).recv_timeout(FLUSH_TIMEOUT).ok();
    }
}
