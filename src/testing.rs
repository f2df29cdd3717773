//! What the unit tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases in every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` ask for others.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    ProptestConfig { rng_seed, ..config }
}

/// One of `samples` with pieces cut out, repeated or replaced. It gets far deeper into a parser than noise does.
pub fn mangled(samples: &'static [&'static str]) -> impl Strategy<Value = String> {
    let pieces = prop_oneof![
        "\\PC{0,4}",
        "[0-9]{1,30}",
        r#"[\[\]{}()"',:=/!\\ \n\x00\x1b-]{1,3}"#,
        Just("[".repeat(300)),
        Just("null".to_owned()),
    ];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 0..8_usize, pieces), 0..4);
    (prop::sample::select(samples), edits).prop_map(|(sample, edits)| {
        let mut text: Vec<char> = sample.chars().collect();
        for (at, length, piece) in edits {
            let at = at.index(text.len() + 1);
            text.splice(at..(at + length).min(text.len()), piece.chars());
        }
        text.into_iter().collect()
    })
}
