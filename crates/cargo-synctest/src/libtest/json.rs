//! libtest's `json` format, which editors read.

use super::{Arguments, Finished, Totals, Verdict};
use serde_json::{Value, json};

pub fn word(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "ok",
        Verdict::Failed(_) => "failed",
        Verdict::Ignored(_) => "ignored",
    }
}

pub fn opening(tests: usize, shuffle_seed: Option<u64>) -> String {
    line(json!({
        "type": "suite", "event": "started", "test_count": tests, "shuffle_seed": shuffle_seed,
    }))
}

pub fn event(name: &str, event: &str) -> String {
    line(json!({ "type": "test", "event": event, "name": name }))
}

pub fn finished(test: &Finished, arguments: &Arguments) -> String {
    let shown =
        !test.output.is_empty() && (test.verdict != Verdict::Passed || arguments.show_output);
    line(json!({
        "type": "test",
        "event": word(&test.verdict),
        "name": test.name,
        "exec_time": arguments.report_time.then_some(test.real.as_secs_f64()),
        "stdout": shown.then(|| String::from_utf8_lossy(&test.output)),
        "message": if let Verdict::Ignored(reason) = &test.verdict { reason } else { &None },
    }))
}

pub fn closing(totals: &Totals) -> String {
    line(json!({
        "type": "suite",
        "event": if totals.failed == 0 { "ok" } else { "failed" },
        "passed": totals.passed,
        "failed": totals.failed,
        "ignored": totals.ignored,
        "measured": 0,
        "filtered_out": totals.filtered_out,
        "exec_time": totals.real.as_secs_f64(),
    }))
}

/// libtest leaves out a field that has no value.
fn line(mut event: Value) -> String {
    if let Some(fields) = event.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    format!("{event}\n")
}
