//! Timelines as an `XSpace`, the protocol buffer that XProf reads and that JAX turns into a Perfetto trace.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use prost::{Message, Oneof};

use super::timeline::{Subject, Timeline};

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
}

#[derive(Message)]
struct Plane {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_names: BTreeMap<i64, Name>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_names: BTreeMap<i64, Name>,
    #[prost(message, repeated, tag = "6")]
    stats: Vec<Stat>,
}

#[derive(Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, optional, tag = "2")]
    offset_ps: Option<i64>,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<Stat>,
}

/// The part that the metadata of events and of stats have in common.
#[derive(Clone, PartialEq, Message)]
struct Name {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Clone, Message)]
struct Stat {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(oneof = "Value", tags = "3, 7")]
    value: Option<Value>,
}

#[derive(Clone, Oneof)]
enum Value {
    #[prost(uint64, tag = "3")]
    Number(u64),
    /// Text, as the ID of a stat's name.
    #[prost(uint64, tag = "7")]
    Text(u64),
}

/// Strings with their IDs, which start at 1.
#[derive(Default)]
struct Names<'a>(BTreeMap<&'a str, i64>);

impl<'a> Names<'a> {
    fn id(&mut self, name: &'a str) -> i64 {
        let next = self.0.len() as i64 + 1;
        *self.0.entry(name).or_insert(next)
    }

    fn text(&mut self, name: &'a str, text: &'a str) -> Stat {
        Stat { name: self.id(name), value: Some(Value::Text(self.id(text) as u64)) }
    }

    fn number(&mut self, name: &'a str, number: u64) -> Stat {
        Stat { name: self.id(name), value: Some(Value::Number(number)) }
    }

    fn into_table(self) -> BTreeMap<i64, Name> {
        self.0.into_iter().map(|(name, id)| (id, Name { id, name: name.into() })).collect()
    }
}

pub(super) fn encode(timelines: &[Timeline]) -> Vec<u8> {
    Space { planes: timelines.iter().map(plane).collect() }.encode_to_vec()
}

fn plane(timeline: &Timeline) -> Plane {
    let mut event_names = Names::default();
    let mut stat_names = Names::default();
    let device = &timeline.device;
    let properties = timeline.device.properties();
    let stats = vec![
        stat_names.text("device_vendor", "AMD"),
        stat_names.text("gpu_device_name", &properties.name),
        stat_names.text("gfx_target", &properties.target),
        stat_names.number("clock_rate", properties.clock_khz.into()),
        stat_names.number("core_count", properties.multiprocessors.into()),
        stat_names.number("memory_size", properties.memory_bytes),
    ];

    let mut subjects: Vec<(&Subject, _)> = timeline.subjects.iter().collect();
    subjects.sort_unstable_by_key(|&(_, index)| index);
    let described: Vec<(i64, Vec<Stat>)> = subjects
        .iter()
        .map(|(subject, _)| {
            let stats = subject.facts.iter().map(|(name, text)| stat_names.text(name, text));
            (event_names.id(&subject.name), stats.collect())
        })
        .collect();

    let picoseconds = |time: Duration| time.as_nanos() as i64 * 1000;
    let timestamp_ns = timeline.origin.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    let lines = (0..timeline.streams.len()).map(|stream| {
        let mut events = Vec::new();
        let mut kinds = Vec::new();
        for span in timeline.spans.iter().filter(|span| span.stream == stream) {
            let (subject, _) = subjects[span.subject];
            let kind = if subject.is_kernel { "Compute" } else { &subject.name };
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
            let (name, stats) = described[span.subject].clone();
            let offset_ps = Some(picoseconds(span.start));
            let duration_ps = picoseconds(span.length);
            events.push(Event { name, offset_ps, duration_ps, stats });
        }
        kinds.sort_unstable();
        let id = stream as i64 + 1;
        Line { id, name: format!("Stream #{id}({})", kinds.join(",")), timestamp_ns, events }
    });
    Plane {
        id: device.id().into(),
        name: format!("/device:GPU:{}", device.id()),
        lines: lines.collect(),
        event_names: event_names.into_table(),
        stat_names: stat_names.into_table(),
        stats,
    }
}
