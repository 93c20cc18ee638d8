//! The format in which values pass between processes.

use proptest::prelude::*;
use std::time::{Duration, SystemTime};
use synctest::__private::protocol::wire::{self, Wire};
use synctest::__private::protocol::{Stage, Status, Totals};

fn status(text: &str, number: u64) -> Status {
    let time = Duration::from_nanos(number);
    Status {
        stage: Stage::Panicked(Some(text.into())),
        totals: Totals {
            skipped: time,
            held: Some((time, text.into())),
            has_chosen: true,
            has_chosen_main: false,
            shortfall: Some(text.into()),
        },
        last_words: text.into(),
        trace: Some(text.into()),
        entropy: Some(number),
        inner_failure: None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_last_whole_status_counts(text in "[0-9:\0\n é]*", number: u64, cut in 1..100_usize) {
        let (first, second, mut file) = (Status::at(Stage::Started), status(&text, number), vec![]);
        first.send(&mut file).unwrap();
        second.send(&mut file).unwrap();
        prop_assert_eq!(Status::last(&file), second);
        prop_assert_eq!(Status::last(&file[..file.len() - cut]), first);
    }

    #[test]
    fn a_calendar_may_be_before_1970(nanos: u64) {
        let span = Duration::from_nanos(nanos);
        for time in [SystemTime::UNIX_EPOCH + span, SystemTime::UNIX_EPOCH - span] {
            prop_assert_eq!(SystemTime::decode(&time.encode()), Some(time));
        }
    }
}

#[test]
fn an_unknown_field_is_skipped() {
    let bytes = [wire::join(&["later", "5:field"]), status("text", 7).encode()].concat();
    assert_eq!(Status::decode(&bytes), Some(status("text", 7)));
}

#[test]
fn a_length_past_the_end_is_no_frame() {
    assert_eq!(wire::split(b"1:a99999999999999999999999999:b"), [b"a"]);
}
