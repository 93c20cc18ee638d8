//! The `#[synctest::test]` attribute.
