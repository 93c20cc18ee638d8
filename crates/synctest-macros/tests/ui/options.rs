extern crate synctest_macros as synctest;

#[synctest::test(sead = 7)]
fn unknown_option() {}

#[synctest::test(seed = "seven")]
fn seed_in_words() {}

#[synctest::test(seed = -1)]
fn negative_seed() {}

#[synctest::test(seed = SEED)]
fn not_a_literal() {}

#[synctest::test(seed = 1, seed = 2)]
fn given_twice() {}

#[synctest::test(schedules)]
fn no_value() {}

#[synctest::test(schedules = 0)]
fn no_schedules() {}

#[synctest::test(time_limit = 60)]
fn no_unit() {}

#[synctest::test(start = "2017-02-30T10:00:00Z")]
fn no_such_day() {}

#[synctest::test(clock = "paused")]
fn no_such_clock() {}

#[synctest::test(trace = "timeline.png")]
fn no_such_format() {}

fn main() {}
