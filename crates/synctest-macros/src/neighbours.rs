//! The other attributes of a test function.

use syn::Attribute;
use syn::parse::Parser;

/// What another attribute means to this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The built-in `#[test]`.
    Test,
    /// It adds `#[test]` to the functions that it writes, whatever else is on them.
    Framework,
    /// It holds a lock against other tests, which works only in the process that they share.
    Lock,
    /// The built-in `#[ignore]`.
    Ignore,
    Other,
}

impl Role {
    pub fn of(attribute: &Attribute) -> Self {
        let segments = attribute.path().segments.iter();
        let path: Vec<_> = segments.map(|segment| segment.ident.to_string()).collect();
        match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["test"] | ["core" | "std", "prelude", _, "test"] => Self::Test,
            ["synctest", "test"] => Self::Other,
            [.., "test" | "test_case" | "test_matrix"] => Self::Framework,
            [.., "serial" | "parallel"] => Self::Lock,
            ["ignore"] => Self::Ignore,
            _ => Self::Other,
        }
    }
}

/// The attributes that stand directly ahead of this one in the source file.
///
/// A `#[test]` there has already been expanded, and leaves no mark on the function. Adding another
/// would run the test twice, and only the source tells. If it cannot be read, the list is empty.
pub fn expanded_ahead() -> Vec<Attribute> {
    let here = proc_macro::Span::call_site();
    let Some(source) = here.local_file().and_then(|path| std::fs::read_to_string(path).ok()) else {
        return Vec::new();
    };
    let mut lines: Vec<&str> = source.lines().take(here.line()).collect();
    let start_of_line: String =
        lines.pop().unwrap_or_default().chars().take(here.column().saturating_sub(1)).collect();
    lines.push(&start_of_line);

    // The longest text that ends here and is nothing but attributes.
    let starts = (0..lines.len()).rev().filter(|&line| lines[line].trim_start().starts_with("#["));
    let parse = |start: usize| Attribute::parse_outer.parse_str(&lines[start..].join("\n")).ok();
    starts.map_while(parse).last().unwrap_or_default()
}
