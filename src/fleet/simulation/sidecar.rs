//! One process: the shipped protocol, run as `driver.rs` and `Fleet` run it.

use std::{collections::VecDeque, mem, time::Duration};

use super::{
    agenda::{MS, Micros, SECOND, Task},
    cache::{self, Cache, Fetch, ROWS, Request, SHAPES, Shared},
    judge::{Excuse, Read, Row, Write},
    world::Outside,
};
use crate::{
    fleet::{
        event::Event,
        protocol::{Action, MAX_CATCH_UP, Protocol, Records, Reply, Settings, Uptime},
    },
    policy::{Step, Strength, Tag},
};

/// The promises' own figures, each with 1% for the clocks.
const CUT_OFF_AFTER: Micros = 990 * MS;
pub(crate) const WINDOW: Micros = 253 * MS;
const KILL_EXCUSES: Micros = 10 * SECOND;

/// A process takes the slot of the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub slot: usize,
    pub started: Micros,
}

pub(crate) enum Input {
    Wake,
    Synced(Option<Box<Reply>>),
    Listened(Option<Records>),
    Reported(bool),
    Read(Box<Read>),
    FoundInL2(Row, Shared),
    Fetched(Box<Fetch>),
    /// The origin's answer to a write.
    Committed(Write),
}

/// A bit for each of [`SHAPES`] that is cached.
#[derive(Clone, Copy)]
pub(crate) struct Routes(pub u8);

impl Routes {
    fn has(self, row: Row) -> bool {
        self.0 >> (row % SHAPES.len()) & 1 == 1
    }

    fn shapes(self) -> Vec<String> {
        (0..SHAPES.len()).filter(|row| self.has(*row)).map(|row| SHAPES[row].into()).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// It takes no more writes.
    Draining,
    Leaving,
}

struct Waiting {
    write: Write,
    serial: u64,
    since: Micros,
}

pub(crate) struct Sidecar {
    pub address: Address,
    protocol: Protocol,
    /// The protocol's name for it, once it has made a call.
    id: u64,
    /// Nanoseconds on its clock for each true microsecond.
    clock_speed: u64,
    wake_at: Micros,
    phase: Phase,
    routes: Routes,
    reload: Option<(u64, Routes)>,
    cache: Cache,
    catching_up: Vec<Request>,

    at_origin: Vec<Write>,
    waiting: VecDeque<Waiting>,
    /// The last version of each row that it has answered a write with.
    written: [u64; ROWS],
    /// Answered writes that don't bind the others yet.
    excused: Vec<Write>,

    heard_at: Micros,
    frozen_until: Micros,
    /// When it has sent its next sync, it begins a write to this row and freezes for this long.
    pub freeze_in_sync: Option<(Row, Micros)>,
    /// From a fault of its own link, or from its start, until the fleet knows of it again.
    alone_until: Micros,
}

impl Sidecar {
    pub(crate) fn start(
        outside: &mut Outside,
        slot: usize,
        settings: Settings,
        routes: Routes,
    ) -> Self {
        let agenda = &mut outside.agenda;
        let address = Address { slot, started: agenda.now };
        let mut protocol = Protocol::new(settings, agenda.random.u64(..), Box::new(drop));
        protocol.start(routes.shapes());
        agenda.add(agenda.now, Task::Deliver(address, Input::Wake));
        Self {
            address,
            protocol,
            id: 0,
            clock_speed: agenda.random.u64(995..=1005),
            wake_at: agenda.now,
            phase: Phase::Serving,
            routes,
            reload: None,
            cache: Cache::new(address),
            catching_up: Vec::new(),
            at_origin: Vec::new(),
            waiting: VecDeque::new(),
            written: [0; ROWS],
            excused: Vec::new(),
            heard_at: agenda.now,
            frozen_until: 0,
            freeze_in_sync: None,
            alone_until: Micros::MAX,
        }
    }

    pub(crate) fn is_frozen(&self, now: Micros) -> bool {
        now < self.frozen_until
    }

    fn takes_writes(&self, now: Micros) -> bool {
        self.phase == Phase::Serving && !self.is_frozen(now)
    }

    /// Whether it serves from its cache, and has answered every write that is a second old.
    pub(crate) fn is_well(&self, now: Micros) -> bool {
        self.protocol.state().is_current(self.uptime(now))
            && self.waiting.front().is_none_or(|waiting| now < waiting.since + SECOND)
    }

    pub(crate) fn is_alone(&self, now: Micros) -> bool {
        now < self.alone_until
    }

    pub(crate) fn set_alone(&mut self) {
        self.alone_until = Micros::MAX;
    }

    pub(crate) fn freeze(&mut self, until: Micros) {
        self.frozen_until = self.frozen_until.max(until);
    }

    pub(crate) fn drain(&mut self) {
        if self.phase == Phase::Serving {
            self.phase = Phase::Draining;
        }
    }

    pub(crate) fn reload(&mut self, outside: &mut Outside, routes: Routes) {
        // A sidecar does one reload at a time.
        if self.reload.is_none() && self.takes_writes(outside.agenda.now) {
            let number = self.protocol.reload(self.uptime(outside.agenda.now), routes.shapes());
            self.reload = Some((number, routes));
            self.drive(outside);
        }
    }

    /// Writes that it takes with it bind after ten seconds. But if it had been cut off for so long
    /// that Redis doesn't list it, it is a writer that never comes back, and they never do.
    pub(crate) fn kill(self, outside: &mut Outside) {
        let is_listed = outside.network.primary.has_member(self.id);
        let waiting = self.waiting.iter().map(|waiting| waiting.write);
        for write in waiting.chain(self.at_origin).chain(self.excused) {
            outside.judge.excuse(write, if is_listed { Excuse::Killed } else { Excuse::CutOff });
            if is_listed {
                let from = outside.agenda.now.max(outside.two_primaries_until);
                outside.agenda.add(from + KILL_EXCUSES, Task::Bind(write));
            }
        }
    }

    pub(crate) fn write(&mut self, outside: &mut Outside, row: Row) {
        if !self.takes_writes(outside.agenda.now) {
            return;
        }
        let write = outside.judge.commit(row);
        self.at_origin.push(write);
        let longest = if outside.agenda.one_in(8) { 300 * MS } else { 5 * MS };
        let at = outside.agenda.within(0..longest);
        outside.agenda.add(at, Task::Deliver(self.address, Input::Committed(write)));
    }

    pub(crate) fn read(&mut self, outside: &mut Outside, read: Read) {
        let request = Request { read, arrived: outside.agenda.now, own: self.written[read.row] };
        if self.routes.has(read.row) {
            self.admit(outside, request);
        } else {
            self.cache.pass(outside, request);
        }
    }

    pub(crate) fn take(&mut self, outside: &mut Outside, input: Input) {
        let now = outside.agenda.now;
        if self.is_frozen(now) {
            // What has piled up is handled in any order.
            let at = self.frozen_until + outside.agenda.random.u64(..300);
            return outside.agenda.add(at, Task::Deliver(self.address, input));
        }
        let (uptime, index) = (self.uptime(now), self.protocol.index());
        match input {
            Input::Read(read) => return self.read(outside, *read),
            Input::FoundInL2(row, found) => return self.cache.on_l2(outside, index, row, found),
            Input::Fetched(fetch) => return self.cache.on_fetched(outside, index, *fetch),
            Input::Wake if now < self.wake_at => return,
            Input::Wake => self.wake_at = Micros::MAX,
            Input::Committed(write) => self.purge(outside, write),
            Input::Listened(records) => self.protocol.on_listen(uptime, records),
            Input::Reported(was_taken) => self.protocol.on_report(uptime, was_taken),
            Input::Synced(reply) => {
                let has_reply = reply.is_some();
                self.protocol.on_sync(uptime, reply.map(|reply| *reply));
                if has_reply {
                    self.note_contact(outside);
                }
            }
        }
        self.drive(outside);
    }

    fn uptime(&self, at: Micros) -> Uptime {
        Duration::from_nanos((at - self.address.started) * self.clock_speed)
    }

    /// As `Fleet::catch_up`.
    fn admit(&mut self, outside: &mut Outside, request: Request) {
        let (now, arrived) = (self.uptime(outside.agenda.now), self.uptime(request.arrived));
        let (state, index) = (self.protocol.state(), self.protocol.index());
        if state.is_current(arrived) {
            self.cache.look(outside, index, request);
        } else if state.is_stuck(now) || now >= arrived + MAX_CATCH_UP {
            self.cache.fetch_alone(outside, index, request);
        } else {
            self.catching_up.push(request);
        }
    }

    fn purge(&mut self, outside: &mut Outside, write: Write) {
        let now = outside.agenda.now;
        self.at_origin.retain(|other| (other.row, other.version) != (write.row, write.version));
        let (shapes, is_complete) = self.protocol.cached_shapes(self.uptime(now));
        if is_complete && !shapes.contains(SHAPES[write.row % SHAPES.len()]) {
            return self.answer(outside, write, false);
        }
        let [tag, scope] = cache::tags(write.row);
        let mut tags = vec![tag];
        if outside.agenda.random.f64() < outside.large_writes {
            tags.extend((0..160).map(|_| Tag(outside.agenda.random.u64(1..))));
        }
        let steps = |tag| [Step::purge(Strength::Hard, tag), Step::Within(tag, scope)];
        let event = Event::new(0, tags.into_iter().flat_map(steps).collect());
        let serial = self.protocol.publish(self.uptime(now), event, true);
        self.waiting.push_back(Waiting { write, serial, since: now });
    }

    /// The excuse rests on the faults and on true time, and not on what the protocol believes.
    fn answer(&mut self, outside: &mut Outside, write: Write, is_queued: bool) {
        let now = outside.agenda.now;
        self.written[write.row] = write.version.max(self.written[write.row]);
        let is_cut_off = is_queued && self.is_alone(now) && now >= self.heard_at + CUT_OFF_AFTER;
        let excuse = match now < outside.two_primaries_until {
            true => Some(Excuse::TwoPrimaries),
            false => is_cut_off.then_some(Excuse::CutOff),
        };
        if let Some(excuse) = excuse {
            outside.judge.excuse(write, excuse);
            self.excused.push(write);
        } else {
            outside.judge.bind(write);
        }
        outside.read_back(write.row);
    }

    fn note_contact(&mut self, outside: &mut Outside) {
        let now = outside.agenda.now;
        self.heard_at = now;
        let is_mended = now >= outside.network.links[self.address.slot].until
            && now >= outside.two_primaries_until;
        if is_mended && self.protocol.queued() == 0 {
            self.alone_until = self.alone_until.min(now + WINDOW);
            for write in self.excused.drain(..) {
                outside.agenda.add(now + WINDOW, Task::Bind(write));
            }
        }
    }

    /// Wakes those who wait, makes the calls that are due, and sets the timer.
    fn drive(&mut self, outside: &mut Outside) {
        let (now, uptime) = (outside.agenda.now, self.uptime(outside.agenda.now));
        let is_idle = self.at_origin.is_empty() && self.waiting.is_empty();
        if self.phase == Phase::Draining && is_idle && self.protocol.queued() == 0 {
            self.phase = Phase::Leaving;
            self.protocol.leave();
        }
        while let Some(action) = self.protocol.poll(uptime) {
            if let Action::Sync(call) = &action {
                self.id = call.sidecar;
                if let Some((row, length)) = self.freeze_in_sync.take() {
                    self.write(outside, row);
                    self.freeze(now + length);
                }
            }
            outside.network.send(&mut outside.agenda, self.address, action);
        }

        let progress = self.protocol.progress();
        let answerable = progress.applied.max(progress.released);
        while let Some(waiting) = self.waiting.pop_front_if(|it| it.serial <= answerable) {
            outside.waits.iter_mut().for_each(|waits| waits.push(now - waiting.since));
            self.answer(outside, waiting.write, waiting.serial > progress.applied);
        }
        if let Some((_, routes)) = self.reload.take_if(|(number, _)| *number <= progress.reloads) {
            self.routes = routes;
        }
        let state = self.protocol.state();
        if state.is_current(uptime) || state.is_stuck(uptime) {
            mem::take(&mut self.catching_up).into_iter().for_each(|it| self.admit(outside, it));
        }

        // Tokio's timers fire on whole milliseconds.
        let due = self.protocol.next_wake(uptime).as_nanos() as u64;
        let wake_at = self.address.started + due.div_ceil(self.clock_speed).next_multiple_of(MS);
        if wake_at < self.wake_at {
            self.wake_at = wake_at;
            outside.agenda.add(wake_at, Task::Deliver(self.address, Input::Wake));
        }
    }
}
