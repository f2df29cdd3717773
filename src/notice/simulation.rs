//! The notice of a game day, read from the Node's annotation.

use std::time::Duration;

use crate::clock::{Moment, Skew};
use crate::model::{Due, Listing, Notice, Observation, Simulation};

/// An annotation that is further than this from its time starts nothing, as nobody is watching any more.
const FRESH_FOR: Duration = Duration::from_secs(30);

/// `skew` is that of the API server's clock.
pub fn read(annotation: Option<&str>, skew: Skew) -> Observation {
    let listing = annotation.map(|text| listing(text, skew, Moment::now()));
    Observation::now(Simulation::SOURCE, Ok(listing.unwrap_or_default()))
}

fn listing(text: &str, skew: Skew, now: Moment) -> Listing {
    let remark =
        |why: &str| vec![format!("the annotation {} starts nothing, as {why}", Simulation::ANNOTATION)];
    let simulation: Simulation = match serde_json::from_str(text) {
        Ok(simulation) => simulation,
        Err(error) => {
            return Listing { remarks: remark(&format!("it is malformed: {error}")), ..Listing::default() };
        }
    };
    let Simulation { kind, requested_at, deadline } = simulation;
    let window = Duration::try_from(deadline.duration_since(requested_at));
    if !window.is_ok_and(|window| !window.is_zero() && window <= Simulation::MAX_WINDOW) {
        return Listing {
            remarks: remark("its deadline is not within a day of its request"),
            ..Listing::default()
        };
    }
    if skew.to_ours(requested_at).duration_since(now.wall()).unsigned_abs() > FRESH_FOR {
        // A restarted agent goes on with one that it has on record.
        return Listing {
            unclear: vec![simulation.id()],
            remarks: remark("it is stale"),
            ..Listing::default()
        };
    }
    let notice = Notice::new(simulation.id(), kind, Due::At(deadline), "simulated by last-call simulate");
    Listing { skew, ..Listing::of([notice]) }
}
