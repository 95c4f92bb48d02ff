//! The times at which stored rows fall due. A batch costs what it adds and what falls due, whatever their order.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

/// A time, and a row's number.
type Timer = (i64, u32);

#[derive(Default)]
pub(crate) struct Timers {
    runs: BinaryHeap<Run>,
    bytes: usize,
}

/// Timers that were added together, latest first. There is at least one.
struct Run(Vec<Timer>);

impl Timers {
    pub fn add(&mut self, mut timers: Vec<Timer>) {
        if !timers.is_empty() {
            timers.sort_by_key(|&(time, _)| time);
            timers.reverse();
            self.bytes += timers.capacity() * size_of::<Timer>();
            self.runs.push(Run(timers));
        }
    }

    /// The rows that are due before `time`, in no order.
    pub fn take_before(&mut self, time: i64) -> Vec<u32> {
        let mut due = Vec::new();
        while let Some(mut run) = self.runs.peek_mut().filter(|run| run.next() < time) {
            let waiting = run.0.partition_point(|&(own, _)| own >= time);
            due.extend(run.0.drain(waiting..).rev().map(|(_, row)| row));
            if waiting == 0 {
                self.bytes -= PeekMut::pop(run).0.capacity() * size_of::<Timer>();
            }
        }
        due
    }

    pub fn next(&self) -> Option<i64> {
        self.runs.peek().map(Run::next)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Run {
    fn next(&self) -> i64 {
        self.0.last().map_or(i64::MIN, |&(time, _)| time)
    }
}

/// The heap's greatest run is the one that is due first.
impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        other.next().cmp(&self.next())
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.next() == other.next()
    }
}

impl Eq for Run {}
