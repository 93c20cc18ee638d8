extern crate synctest_macros as synctest;

#[synctest::test]
struct NotAFunction;

#[synctest::test]
fn takes_a_parameter(attempts: u32) {}

fn main() {}
