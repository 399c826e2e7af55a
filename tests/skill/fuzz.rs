//! The reader gives a skill or an error for any bytes.

use jianmu::skill::SkillSet;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::load;

const KEYS: &str = "name description Name always tools allowed-tools tools_entry inputs outputs \
                    required constraints metadata requires os role tree <<";
const PIECES: &str = "\n~\n  ~\r\n~\r~\t~ ~: ~- ~---~...~[~]~{~}~,~\"~'~#~&a ~*a~!!binary ~|~>-~? ~\\~\
                      (~)~é~技~\u{feff}~\u{85}~\u{1b}~<~1e999~-1~.nan~null~true~x~a=b~{type: object}~\
                      {timeout: 1e30}~{a: {type: [int, 3]}}~{env: ['', =], bins: [/]}~{required: 1}";

fn front_matter() -> impl Strategy<Value = Vec<u8>> {
    let key = prop::sample::select(KEYS.split(' ').collect::<Vec<_>>());
    let piece = prop::sample::select(PIECES.split('~').collect::<Vec<_>>());
    let line = (key, prop::collection::vec(piece, 0..5))
        .prop_map(|(key, pieces)| format!("{key}: {}\n", pieces.concat()));
    prop::collection::vec(line, 0..7)
        .prop_map(|lines| format!("---\n{}---\nBody", lines.concat()).into_bytes())
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_reader_never_panics(
        bytes in prop_oneof![9 => front_matter(), 1 => prop::collection::vec(any::<u8>(), 0..60)],
    ) {
        match load(bytes) {
            Ok(skill) => {
                prop_assert!(!skill.name().is_empty());
                let set = SkillSet::from(skill);
                prop_assert_eq!(set.summary().matches("</skill>").count(), 1);
                prop_assert_eq!(set.routing_summary().with_missing().to_string().lines().count(), 1);
            }
            Err(error) => prop_assert!(error.to_string().contains("SKILL.md")),
        }
    }
}
