//! Prints the findings of `taillight doctor`.

use std::io;

use taillight_capture::doctor::{Finding, Status};
use taillight_present::Screen;
use taillight_present::data::Rows;

pub fn print(screen: &mut Screen, findings: &[Finding]) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all_complete(findings);
    }
    for Finding {
        name,
        status,
        finding,
        remedy,
    } in findings
    {
        let mark = match status {
            Status::Good => "ok",
            Status::Limited => "!",
            Status::Unknown => "?",
        };
        screen.line(&format!("{mark:<3}{name:<15} {finding}"))?;
        if let Some(remedy) = remedy {
            screen.heading(&format!("{:<19}$ {remedy}", ""))?;
        }
    }
    Ok(())
}
