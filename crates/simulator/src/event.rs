//! Events: names for points of streams.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::device::Device;
use crate::error::{Result, ensure, error};
use crate::stream::{Point, Stream};

pub struct Event {
    pub device: &'static Device,
    timed: bool,
    latest: Mutex<Option<Record>>,
}

#[derive(Clone)]
struct Record {
    point: Point,
    time: Arc<OnceLock<Instant>>,
}

impl Event {
    pub fn new(device: &'static Device, timed: bool) -> Self {
        Self { device, timed, latest: Mutex::default() }
    }

    pub fn record(&self, stream: &Arc<Stream>) -> Result<()> {
        let (own, other) = (self.device, stream.device);
        ensure!(own == other, InvalidHandle, "an event of {own} cannot be recorded on a stream of {other}");
        let time = Arc::new(OnceLock::new());
        let stamp = time.clone();
        let point = stream.submit(move || {
            stamp.get_or_init(Instant::now);
            Ok(())
        });
        *self.latest.lock() = Some(Record { point, time });
        Ok(())
    }

    /// As in HIP, this holds the event's lock, so every other use of the event blocks until it has passed.
    pub fn synchronize(&self) -> Result<()> {
        let latest = self.latest.lock();
        latest.as_ref().map_or(Ok(()), |record| record.point.synchronize())
    }

    /// `None` until it is recorded, when there is nothing to wait for.
    pub fn point(&self) -> Option<Point> {
        self.latest.lock().as_ref().map(|record| record.point.clone())
    }

    pub fn milliseconds_since(&self, start: &Event) -> Result<f32> {
        ensure!(self.device == start.device, InvalidHandle, "the events are of {} and {}", start.device, self.device);
        let (start, stop) = (start.time(), self.time());
        let (start, stop) = (start?, stop?);
        Ok(((stop - start).as_secs_f32() - (start - stop).as_secs_f32()) * 1e3)
    }

    fn time(&self) -> Result<Instant> {
        ensure!(self.timed, InvalidHandle, "the event was created with hipEventDisableTiming");
        let record = self.latest.lock().clone().ok_or_else(|| error!(InvalidHandle, "the event was never recorded"))?;
        record.point.query()?;
        record.time.get().copied().ok_or_else(|| error!(NotReady, "the event has not passed"))
    }
}
