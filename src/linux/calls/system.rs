//! The calls that ask about the time, the machine and the process. They give the same answers in every run.

use super::Answer;
use crate::linux::{NANOSECONDS, Process, Ram, files::MAX_DESCRIPTORS};
use baremeter_protocol::process::{Protection, STACK};
use syscalls::Errno;

/// The start of the year 2020, at which every program starts.
pub const EPOCH: u64 = 1_577_836_800;
pub const SS_DISABLE: u64 = 2;

const CLOCK_REALTIME: u32 = 0;
const CLOCK_REALTIME_COARSE: u32 = 5;
const TIMER_ABSTIME: u64 = 1;
const RLIMIT_STACK: u32 = 3;
const RLIMIT_NOFILE: u32 = 7;
const PR_SET_NAME: u32 = 15;
const PR_SVE_GET_VL: u32 = 51;
/// In `struct utsname`.
const NAME_SIZE: usize = 65;

impl<R: Ram> Process<'_, R> {
    pub(super) fn zero(&mut self, address: u64, count: u64) -> Answer {
        self.space.check(address, count, Protection::WRITE)?;
        self.space.store.zero(address..address + count);
        Ok(0)
    }

    pub(super) fn zero_unless_null(&mut self, address: u64, count: u64) -> Answer {
        if address == 0 { Ok(0) } else { self.zero(address, count) }
    }

    pub(super) fn write_unless_null<const N: usize>(&mut self, address: u64, words: [u64; N]) -> Answer {
        if address != 0 {
            self.space.write_words(address, words)?;
        }
        Ok(0)
    }

    pub(super) fn time(&mut self, clock: u64, buffer: u64) -> Answer {
        let start = if matches!(clock as u32, CLOCK_REALTIME | CLOCK_REALTIME_COARSE) { EPOCH } else { 0 };
        let now = self.read_clock();
        self.space.write_words(buffer, [start + now / NANOSECONDS, now % NANOSECONDS]).and(Ok(0))
    }

    pub(super) fn time_of_day(&mut self, buffer: u64) -> Answer {
        let now = self.read_clock();
        self.write_unless_null(buffer, [EPOCH + now / NANOSECONDS, now % NANOSECONDS / 1000])
    }

    /// In hundredths of a second, all of them spent in the program.
    pub(super) fn process_times(&mut self, buffer: u64) -> Answer {
        let ticks = self.read_clock() / (NANOSECONDS / 100);
        self.write_unless_null(buffer, [ticks, 0, 0, 0]).and(Ok(ticks))
    }

    pub(super) fn resource_usage(&mut self, buffer: u64) -> Answer {
        let now = self.read_clock();
        let mut words = [0; 18];
        words[0] = now / NANOSECONDS;
        words[1] = now % NANOSECONDS / 1000;
        self.space.write_words(buffer, words).and(Ok(0))
    }

    /// It only moves the clock on.
    pub(super) fn sleep(&mut self, flags: u64, duration: u64) -> Answer {
        let [seconds, nanoseconds] = self.space.read_words(duration)?;
        if flags & TIMER_ABSTIME == 0 {
            self.clock =
                self.clock.saturating_add(seconds.saturating_mul(NANOSECONDS)).saturating_add(nanoseconds);
        }
        Ok(0)
    }

    pub(super) fn random_bytes(&mut self, buffer: u64, count: u64) -> Answer {
        self.space.check(buffer, count, Protection::WRITE)?;
        let mut bytes = [0; 256];
        for done in (0..count).step_by(bytes.len()) {
            let piece = &mut bytes[..(count - done).min(256) as usize];
            self.fill_with_random(piece);
            self.space.store.write(buffer + done, piece);
        }
        Ok(count)
    }

    pub(super) fn system_name(&mut self, buffer: u64) -> Answer {
        let names = ["Linux", "baremeter", "6.1.0", "#1", "aarch64", ""].map(|name| {
            let mut field = [0; NAME_SIZE];
            field[..name.len()].copy_from_slice(name.as_bytes());
            field
        });
        self.space.write(buffer, names.as_flattened()).and(Ok(0))
    }

    /// The RAM that it claims is the same on every machine, since `qsort` and others choose their method by it.
    pub(super) fn system_information(&mut self, buffer: u64) -> Answer {
        const RAM: u64 = 4 << 30;
        let mut words = [0; 14];
        words[4] = RAM;
        words[5] = RAM; // freeram
        words[10] = 1; // procs
        words[13] = 1; // mem_unit
        self.space.write_words(buffer, words).and(Ok(0))
    }

    /// A new limit changes nothing.
    pub(super) fn limit(&mut self, resource: u64, buffer: u64) -> Answer {
        let limit = match resource as u32 {
            RLIMIT_STACK => STACK.end - STACK.start,
            RLIMIT_NOFILE => MAX_DESCRIPTORS as u64,
            _ => u64::MAX,
        };
        self.write_unless_null(buffer, [limit; 2])
    }

    pub(super) fn process_control(&mut self, option: u64) -> Answer {
        match option as u32 {
            PR_SET_NAME => Ok(0),
            PR_SVE_GET_VL => self.features.vector_length.ok_or(Errno::EINVAL),
            _ => Err(Errno::EINVAL),
        }
    }
}
