//! What a command tells the program that it starts.

use super::pairs;
use std::path::PathBuf;
use synctest_options::Options;

/// How to set up the ambient bubble, and where to report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    /// The name of the test or program.
    pub name: String,
    /// Each option's name and text. A later one replaces an earlier one.
    pub options: Vec<(String, String)>,
    /// The library to preload.
    pub library: PathBuf,
    /// The file that takes the bubble's [`Status`](super::Status).
    pub status: PathBuf,
    /// The file that takes its notices.
    pub notices: PathBuf,
    /// The executable that the orders are for. Any other is a wrapper, and passes them on.
    pub only: Option<PathBuf>,
    /// Whether the process runs one test. Any other program may be a server.
    pub is_test: bool,
}

impl Orders {
    /// The contents of the orders' file.
    pub fn encode(&self) -> Vec<u8> {
        let mut file = Vec::new();
        pairs::push(&mut file, if self.is_test { "test" } else { "program" }, &self.name);
        pairs::push(&mut file, "library", &self.library);
        pairs::push(&mut file, "status", &self.status);
        pairs::push(&mut file, "notices", &self.notices);
        if let Some(only) = &self.only {
            pairs::push(&mut file, "only", only);
        }
        for (name, text) in &self.options {
            pairs::push(&mut file, name, text);
        }
        file
    }

    pub(super) fn decode(file: &[u8]) -> Self {
        let mut orders = Self::default();
        for (key, value) in pairs::parse(file) {
            let text = || value.to_string_lossy().into_owned();
            match key {
                "test" | "program" => (orders.name, orders.is_test) = (text(), key == "test"),
                "library" => orders.library = value.into(),
                "status" => orders.status = value.into(),
                "notices" => orders.notices = value.into(),
                "only" => orders.only = Some(value.into()),
                _ if Options::NAMES.contains(&key) => orders.options.push((key.into(), text())),
                _ => {}
            }
        }
        orders
    }

    pub(super) fn parse_options(&self) -> Result<Options, String> {
        let mut options = Options::default();
        for (name, text) in &self.options {
            options.set(name, text).map_err(|why| format!("invalid {name} {text:?}: {why}"))?;
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_survive_their_file() {
        let orders = Orders {
            name: "a = \"b\"\nc".into(),
            options: vec![("seed".into(), "7".into()), ("trace".into(), "/a b/c.svg".into())],
            library: "/library".into(),
            status: "/status".into(),
            notices: "/notices".into(),
            only: Some("/only".into()),
            is_test: true,
        };
        assert_eq!(Orders::decode(&orders.encode()), orders);
    }
}
