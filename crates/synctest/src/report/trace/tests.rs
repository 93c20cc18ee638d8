use super::*;
use crate::event::{
    Event, EventKind, Message, NetAct, NetEvent, ThreadNumber, Wait, Waker, host_lane,
};
use crate::report::samples::{HOUR, MILLI, timeline};
use serde_json::{Value, json};

const HOSTILE: &str = "</text><script>\"a\" & 'b' \\ ]]> \u{1b}[2J\n\u{ffff}";
const HOSTILE_SHOWN: &str = r#"</text><script>"a" & 'b' \ ]]> \u{1b}[2J\n\u{ffff}"#;

fn render(timeline: &Timeline, format: TraceFormat, title: &str) -> String {
    let mut bytes = Vec::new();
    timeline.write(format, title, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn records(timeline: &Timeline, title: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(&render(timeline, TraceFormat::Json, title)).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

/// Every piece of text in the picture, which must be well-formed and hold only plain shapes.
fn picture_texts(timeline: &Timeline, title: &str) -> Vec<String> {
    let svg = render(timeline, TraceFormat::Svg, title);
    let document = roxmltree::Document::parse(&svg).unwrap();
    for node in document.descendants().filter(|node| node.is_element()) {
        let tag = node.tag_name().name();
        assert!(
            ["svg", "title", "style", "marker", "path", "rect", "text"].contains(&tag),
            "{tag}"
        );
    }
    let texts = document.descendants().filter(|node| node.is_text());
    texts.filter_map(|node| Some(node.text()?.to_owned())).collect()
}

fn reply_after_an_hour(name: &str) -> Timeline {
    use EventKind::*;
    let events = [
        (0, 1, Started(0)),
        (0, 0, Blocked(Wait::Futex)),
        (0, 1, Blocked(Wait::Sleep)),
        (HOUR, 1, Jump(HOUR)),
        (HOUR, 1, Woken(Waker::Deadline)),
        (HOUR, 0, Woken(Waker::Thread(1))),
        (HOUR, 1, Blocked(Wait::Read(5))),
        (HOUR, 0, Blocked(Wait::Sleep)),
        (HOUR + MILLI, 0, Jump(MILLI)),
        (HOUR + MILLI, 0, Woken(Waker::Deadline)),
        (HOUR + MILLI, 0, Ended),
    ];
    timeline(&["main", name], &events)
}

/// The costliest events there are: each wait is ended by another thread.
fn ring(threads: ThreadNumber, events: u32) -> Timeline {
    let event = |n: u32| Event {
        at: HOUR + u64::from(n) * 1001,
        thread: (n / 2 + n % 2) % threads,
        kind: match n % 2 {
            0 => EventKind::Blocked(Wait::Futex),
            _ => EventKind::Woken(Waker::Thread(n / 2 % threads)),
        },
    };
    let names = (0..threads).map(|n| (n, format!("connection-worker-{n}"))).collect();
    Timeline { events: (0..events).map(event).collect(), names, ..Timeline::default() }
}

#[test]
fn json_has_each_wait_with_its_waker_and_each_jump() {
    let records = records(&reply_after_an_hour("server"), "test");
    let named = |name: &str| records.iter().find(|record| record["name"] == name).unwrap();
    let wait = named("waits on a lock or channel");
    assert_eq!((&wait["ts"], &wait["dur"]), (&json!(0), &json!(3_600_000_000u64)));
    assert_eq!(wait["args"]["woken by"], "\"server\" #1");
    assert_eq!(named("jump 1ms")["ts"], 3_600_000_000u64);
    assert_eq!(named("waits to read descriptor 5")["args"]["woken by"], "nothing yet");
    assert_eq!(named("wakes")["bind_id"], named("woken")["bind_id"]);
    assert_eq!(named("woken")["tid"], wait["tid"]);
}

#[test]
fn the_picture_labels_an_hour_and_a_millisecond() {
    let texts = picture_texts(&reply_after_an_hour("server"), "test");
    for expected in ["+1h", "+1ms", "1h 1ms", "at 1h, \"main\" #0 is woken by \"server\" #1"] {
        assert!(texts.iter().any(|text| text == expected), "{expected} in {texts:#?}");
    }
}

#[test]
fn names_stay_text_in_both_formats() {
    let timeline = reply_after_an_hour(HOSTILE);
    let label = format!("\"{HOSTILE_SHOWN}\" #1");
    let records = records(&timeline, HOSTILE);
    assert_eq!(records[0]["args"]["name"], HOSTILE_SHOWN);
    assert!(records.iter().any(|record| record["args"]["name"] == label));
    let texts = picture_texts(&timeline, HOSTILE);
    assert!(texts.iter().any(|text| text == HOSTILE_SHOWN));
    assert!(texts.iter().any(|text| text.ends_with(&label)));
}

#[test]
fn any_tail_of_a_timeline_makes_valid_files() {
    let whole = reply_after_an_hour("server");
    for dropped in 1..=whole.events.len() {
        let events = whole.events[dropped..].to_vec();
        let tail = Timeline { events, dropped: dropped as u64, ..whole.clone() };
        let title = &records(&tail, "test")[0]["args"]["name"];
        assert_eq!(*title, format!("test (without its first {dropped} events)"));
        let note = format!("The first {dropped} are left out");
        assert!(picture_texts(&tail, "test").iter().any(|text| text.contains(&note)));
    }
}

#[test]
fn a_long_timeline_stays_within_the_stated_sizes() {
    let timeline = ring(10_000, 100_000);
    assert!(render(&timeline, TraceFormat::Json, "test").len() < 200 * timeline.events.len());
    assert!(render(&timeline, TraceFormat::Svg, "test").len() < 1 << 20);
    let texts = picture_texts(&timeline, "test");
    assert!(texts.iter().any(|text| text.contains("The first 99000 are left out")));
    assert!(texts.iter().any(|text| text.contains("more threads with no events")));
}

#[test]
fn the_ending_picks_the_format() {
    assert_eq!(TraceFormat::of(Path::new("out/a.b.JSON")), Some(TraceFormat::Json));
    assert_eq!(TraceFormat::of(Path::new("a.svg")), Some(TraceFormat::Svg));
    let refusal = Timeline::default().save(Path::new("trace.png"), "test").unwrap_err();
    assert!(refusal.to_string().contains(".json or .svg"));
    assert!(!Path::new("trace.png").exists());
}

/// A request from host 1 to host 2, whose reply is lost.
fn exchange(name: &str) -> Timeline {
    let event = |at, host, act, number| {
        let net = NetEvent { act, other: 3 - host, message: Message::Data, bytes: 64, number };
        (at, host_lane(host), EventKind::Net(net))
    };
    let events = [
        event(0, 1, NetAct::Sent, 7),
        (MILLI, 0, EventKind::Jump(MILLI)),
        event(MILLI, 2, NetAct::Arrived, 7),
        event(MILLI, 2, NetAct::Lost, 8),
        event(MILLI, 2, NetAct::Crashed, 0),
    ];
    let mut timeline = timeline(&[], &events);
    timeline.hosts.all = vec![("app".into(), false), (name.into(), true)];
    timeline
}

#[test]
fn a_packet_is_an_arrow_from_its_sender_to_its_receiver() {
    let records = records(&exchange("db"), "test");
    let named = |name: &str| records.iter().find(|record| record["name"] == name).unwrap();
    let track =
        |name: &str| &records.iter().find(|record| record["args"]["name"] == name).unwrap()["tid"];
    let sent = named("sends 64 bytes to host \"db\"");
    let arrived = named("gets 64 bytes from host \"app\"");
    assert_eq!((&sent["bind_id"], &sent["flow_out"]), (&arrived["bind_id"], &arrived["flow_in"]));
    assert_eq!([&sent["tid"], &arrived["tid"]], [track("host \"app\""), track("host \"db\"")]);

    let svg = render(&exchange("db"), TraceFormat::Svg, "test");
    let document = roxmltree::Document::parse(&svg).unwrap();
    let titled = |class| {
        document
            .descendants()
            .filter(move |node| node.attribute("class") == Some(class) && node.has_children())
    };
    assert_eq!((titled("packet").count(), titled("fault").count()), (1, 2));
}

#[test]
fn the_name_of_a_host_stays_text() {
    let label = format!("host \"{HOSTILE_SHOWN}\"");
    assert!(
        records(&exchange(HOSTILE), "test").iter().any(|record| record["args"]["name"] == label)
    );
    assert!(picture_texts(&exchange(HOSTILE), "test").iter().any(|text| text.ends_with(&label)));
}
