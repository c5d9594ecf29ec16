//! What an emulated machine prints on its console.

use crate::sandbox::Report;

/// Each result is a line `result NAME TEXT`.
pub struct Console(pub String);

impl Console {
    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        let start = format!("result {name} ");
        let mut lines = self.0.lines();
        match lines.find_map(|line| line.split_once(&start)) {
            Some((_, text)) => text.trim(),
            None => panic!("no {name} in\n{}", self.0),
        }
    }

    #[track_caller]
    pub fn report(&self, name: &str) -> Report {
        match serde_json::from_str(self.text(name)) {
            Ok(json) => Report(json),
            Err(error) => panic!("{name}: {error} in\n{}", self.0),
        }
    }
}
