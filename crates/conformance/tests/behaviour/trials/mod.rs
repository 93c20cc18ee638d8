//! Long trials, run by hand with `--ignored`.

mod redis;
mod rounds;
