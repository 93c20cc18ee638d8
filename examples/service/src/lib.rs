//! A stock-level service and its client, with the timeouts they would have in production.
//! Neither knows of synctest. Their tests are in `tests/`.

pub mod client;
pub mod server;

// The manual's snippets run from here, because one of them needs an HTTP server and client.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/recipes.md")]
struct Recipes;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/bubbles.md")]
struct Bubbles;
