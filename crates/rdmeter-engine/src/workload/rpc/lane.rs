//! The requests of one queue, and which of them a response answers.

use cqwait::SendWindow;

use crate::workload::payload::STAMPS;

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// When it should have been posted, and when it was.
    pub due: u64,
    pub posted: u64,
    pub is_timed: bool,
    pub is_marked: bool,
}

pub struct Lane {
    pub window: SendWindow,
    /// The last requests by their number, round and round, until they are answered.
    requests: Vec<Option<Request>>,
    posted: u64,
    /// All before this one are answered or given up.
    oldest: u64,
}

impl Lane {
    pub fn new(window: SendWindow, depth: u32, lossy: bool) -> Self {
        let len = if lossy { STAMPS as usize } else { depth as usize };
        Self { window, requests: vec![None; len], posted: 0, oldest: 0 }
    }

    /// The number of the next request.
    #[inline]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    #[inline]
    pub fn in_flight(&self) -> u64 {
        self.posted - self.oldest
    }

    #[inline]
    fn at(&mut self, number: u64) -> &mut Option<Request> {
        let len = self.requests.len() as u64;
        &mut self.requests[if len == 1 { 0 } else { (number % len) as usize }]
    }

    #[inline]
    pub fn add(&mut self, request: Request) {
        *self.at(self.posted) = Some(request);
        self.posted += 1;
    }

    /// Where nothing is lost, a response answers the oldest request.
    #[inline]
    pub fn answer_oldest(&mut self) -> Option<Request> {
        let request = self.at(self.oldest).take()?;
        self.oldest += 1;
        Some(request)
    }

    /// Otherwise its stamp says which. Older requests are then given up at once, but if one was
    /// only overtaken, its response still finds it.
    pub fn answer_stamped(&mut self, stamp: u8) -> Option<Request> {
        let place = u64::from(stamp.checked_sub(1)?);
        let request = self.requests.get_mut(place as usize)?.take()?;
        let newer = (self.posted - 1 - place) % STAMPS;
        self.oldest = self.oldest.max(self.posted - newer);
        Some(request)
    }

    /// Gives up on requests that were posted before this time.
    pub fn give_up(&mut self, before: u64) {
        while self.in_flight() > 0
            && self.at(self.oldest).is_none_or(|request| request.posted < before)
        {
            self.oldest += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::payload::stamp_of;

    #[test]
    fn a_loss_holds_no_place_and_a_late_response_counts_once() {
        let mut lane = Lane::new(SendWindow::new(8, 1).unwrap(), 8, true);
        for number in 0..505 {
            lane.add(Request { due: number, posted: number, ..Request::default() });
            if number < 499 {
                lane.answer_stamped(stamp_of(number)).unwrap();
            }
        }
        let mut answer = |number| {
            (lane.answer_stamped(stamp_of(number)).map(|request| request.due), lane.in_flight())
        };
        assert_eq!(answer(502), (Some(502), 2));
        assert_eq!(answer(500), (Some(500), 2));
        assert_eq!(answer(500), (None, 2));
        lane.give_up(504);
        assert_eq!(lane.in_flight(), 1);
        assert!([0, 252, 255].iter().all(|&stamp| lane.answer_stamped(stamp).is_none()));
    }
}
