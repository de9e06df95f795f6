//! Single values: reading them from text, writing them as text, and moving them between types without loss.

pub mod array;
mod arrow_types;
pub mod cast;
pub mod extended;
pub mod extension;
pub mod infer;
pub mod json;
pub mod legacy;
pub mod number;
pub(crate) mod parse;
pub mod pattern;
pub mod text;
pub mod time;

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
