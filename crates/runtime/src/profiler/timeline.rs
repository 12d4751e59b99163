//! The spans of one device, and how pairs of events become their times.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use hip::persist;

use super::{Activity, Route};
use crate::Device;

/// Spans beyond this many on a device are dropped, lest a forgotten profile take all memory.
const MAX_SPANS: usize = 1 << 21;
/// How many spans may be waiting before the events of those that are over are read and destroyed.
const HARVEST_INTERVAL: usize = 1024;
const CLOCK_TRIES: u32 = 4;

/// An event that keeps the time at which the work so far on a stream ends.
pub fn timestamp(stream: &hip::Stream) -> hip::Result<hip::Event> {
    let event = hip::Event::timed(stream.device())?;
    stream.record(&event).map(|()| event)
}

/// What a span is of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    pub name: String,
    pub is_kernel: bool,
    /// Named facts, under the names that XProf looks for.
    pub facts: Vec<(&'static str, String)>,
}

impl From<Activity<'_>> for Subject {
    fn from(activity: Activity) -> Self {
        match activity {
            Activity::Kernel { program, label, kernel, grid: [x, y, z] } => {
                let name = if label.is_empty() { &kernel.symbol } else { label };
                let facts = vec![
                    ("hlo_module", program.into()),
                    ("hlo_op", kernel.symbol.clone()),
                    ("tf_op", format!("{name}:")),
                    ("kernel_details", format!("grid:{x},{y},{z} block:{},1,1", kernel.threads)),
                ];
                Self { name: name.into(), is_kernel: true, facts }
            }
            Activity::Call { program, label, target } => {
                let facts =
                    vec![("hlo_module", program.into()), ("hlo_op", target.into()), ("tf_op", format!("{label}:"))];
                Self { name: target.into(), is_kernel: true, facts }
            }
            Activity::Copy(route, size) => {
                let name = match route {
                    Route::Upload => "MemcpyH2D",
                    Route::Download => "MemcpyD2H",
                    Route::Local => "MemcpyD2D",
                    Route::Peer => "MemcpyP2P",
                };
                let facts = vec![("memcpy_details", format!("size:{size} async:1"))];
                Self { name: name.into(), is_kernel: false, facts }
            }
        }
    }
}

pub struct Span {
    pub subject: usize,
    pub stream: usize,
    /// Since the timeline's origin.
    pub start: Duration,
    pub length: Duration,
}

/// A span whose times are still in its events.
struct Pending {
    subject: usize,
    stream: usize,
    start: hip::Event,
    end: hip::Event,
}

pub struct Timeline {
    pub device: Device,
    /// One moment, by the host's clock and by the device's.
    pub origin: SystemTime,
    /// HIP gives times as `f32` milliseconds, so each is measured from a recent event whose own time is known.
    landmark: (hip::Event, Duration),
    /// The handles of the streams, which spans name by their place here.
    pub streams: Vec<usize>,
    /// Each with the number that spans name it by.
    pub subjects: HashMap<Subject, usize>,
    pub spans: Vec<Span>,
    pending: VecDeque<Pending>,
}

impl Timeline {
    pub fn new(device: &Device) -> hip::Result<Self> {
        // A stream with nothing on it passes an event at once.
        let stream = hip::Stream::new(device.hip())?;
        // The event's time lies between the two readings of the clock, and a busy host may be late for the second.
        let try_once = || -> hip::Result<_> {
            let before = SystemTime::now();
            let event = timestamp(&stream)?;
            event.synchronize()?;
            Ok((before.elapsed().unwrap_or_default(), before, event))
        };
        let closer = |best: (Duration, _, _), _| try_once().map(|next| if next.0 < best.0 { next } else { best });
        let (_, origin, event) = (1..CLOCK_TRIES).try_fold(try_once()?, closer)?;
        let landmark = (event, Duration::ZERO);
        Ok(Self {
            device: device.clone(),
            origin,
            landmark,
            streams: Vec::new(),
            subjects: HashMap::new(),
            spans: Vec::new(),
            pending: VecDeque::new(),
        })
    }

    pub fn push(&mut self, stream: &hip::Stream, activity: Activity, start: hip::Event, end: hip::Event) {
        if self.spans.len() + self.pending.len() >= MAX_SPANS {
            return;
        }
        if !self.streams.contains(&stream.raw()) {
            self.streams.push(stream.raw());
        }
        let stream = self.streams.iter().take_while(|&&known| known != stream.raw()).count();
        let next = self.subjects.len();
        let subject = *self.subjects.entry(activity.into()).or_insert(next);
        self.pending.push_back(Pending { subject, stream, start, end });
        if self.pending.len().is_multiple_of(HARVEST_INTERVAL) {
            self.harvest_while(|oldest| oldest.end.has_passed().unwrap_or(true));
        }
    }

    /// Waits for the work that was recorded, and reads its times.
    pub fn finish(&mut self) {
        self.harvest_while(|_| true);
        if self.spans.len() >= MAX_SPANS {
            tracing::warn!("the profile of {} holds only its first {MAX_SPANS} spans", self.device);
        }
    }

    /// Work that failed has no times, and leaves no span.
    fn harvest_while(&mut self, is_due: impl Fn(&Pending) -> bool) {
        while self.pending.front().is_some_and(&is_due) {
            if let Some(Err(why)) = self.pending.pop_front().map(|oldest| self.harvest(oldest)) {
                tracing::debug!("a span is missing from the profile: {why}");
            }
        }
    }

    fn harvest(&mut self, Pending { subject, stream, start: event, end }: Pending) -> hip::Result<()> {
        const LANDMARK_LIFE: Duration = Duration::from_millis(500);
        persist(|| end.synchronize())?;
        let (landmark, known) = &self.landmark;
        // Another stream's span may have begun before the landmark.
        let after = persist(|| event.since(landmark))?;
        let before = if after.is_zero() { persist(|| landmark.since(&event))? } else { Duration::ZERO };
        let start = (*known + after).saturating_sub(before);
        self.spans.push(Span { subject, stream, start, length: persist(|| end.since(&event))? });
        if after > LANDMARK_LIFE {
            self.landmark = (event, start);
        }
        Ok(())
    }
}
