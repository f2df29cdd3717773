//! Jobs, a volume and slow stoppers, played by small scripts that note what becomes of them.

use crate::judge;
use crate::support::outage::{Handler, Harm, Outage};

/// How long the client goes on after the machine has gone.
const AFTERMATH: f64 = 20.0;

pub fn jobs() {
    println!("  notice  handler        failed requests  pods killed  work lost  StatefulSet back");
    for window in [30.0, 120.0] {
        let handlers = [
            (None, "none"),
            (Some(Handler::Kubectl), "kubectl drain"),
            (Some(Handler::LastCall), "last-call"),
        ];
        let [_, kubectl, ours] = handlers.map(|(handler, name)| {
            let harm = Outage::prepare().play(handler, window, false, AFTERMATH);
            show(window, name, &harm);
            harm
        });
        let columns = |harm: &Harm| [harm.failed_requests(), harm.pods_killed, harm.work_lost];
        let worse =
            columns(&ours).into_iter().zip(columns(&kubectl)).filter(|(ours, theirs)| ours > theirs).count();
        judge("counts that are worse than kubectl's", worse as f64, worse == 0, "none");
        let back = ours.store_is_back.unwrap_or(f64::INFINITY);
        judge("seconds until the StatefulSet is back", back, back.is_finite(), "it comes back");
        let wrong = ours.outages.symmetric_difference(&ours.foreseen_outages).count();
        println!("  left with no Ready pod: {:?}; audit foresaw {:?}", ours.outages, ours.foreseen_outages);
        judge("workloads that audit was wrong about", wrong as f64, wrong == 0, "none");
        if window > 30.0 {
            judge("failed requests", ours.failed_requests() as f64, ours.failed_requests() == 0, "none");
        }
    }
}

fn show(window: f64, handler: &str, harm: &Harm) {
    let sent: usize = harm.requests.values().map(|tally| tally.sent).sum();
    let failed = format!("{} of {sent}", harm.failed_requests());
    let back = harm.store_is_back.map_or("never".into(), |seconds| format!("{seconds:.1} s"));
    let by_service: Vec<_> =
        harm.requests.iter().map(|(service, tally)| format!("{service} {}", tally.failed)).collect();
    println!(
        "  {window:4} s  {handler:13}  {failed:>15}  {:11}  {:7} s  {back:>16}   ({})",
        harm.pods_killed,
        harm.work_lost,
        by_service.join(", "),
    );
}
