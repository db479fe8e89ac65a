//! Sends each system call to its code. A bad pointer or size gives an errno, as it does on Linux.

mod descriptors;
mod memory;
mod paths;
mod status;
mod system;

use super::{End, Process, Ram, Registers, load::USER};
use alloc::{format, string::String};
use syscalls::{Errno, aarch64::Sysno};

/// What a call returns.
type Answer = Result<u64, Errno>;

/// That of the program, and of its one thread.
const PROCESS_ID: u64 = 2;
/// So many of the calls that are not provided are remembered.
const MAX_REFUSED: usize = 64;

const CLONE_THREAD: u64 = 0x1_0000;
const FUTEX_WAIT: u64 = 0;
const FUTEX_WAIT_BITSET: u64 = 9;
const SIGABRT: u64 = 6;

fn failed(cause: impl Into<String>) -> Option<End> {
    Some(End::Failed(cause.into()))
}

impl<R: Ram> Process<'_, R> {
    /// Carries out the call that the registers ask for, and puts its answer in `x0`.
    pub fn system_call(&mut self, registers: &mut Registers) -> Result<(), End> {
        let arguments = *registers.x.first_chunk().expect("there are more than six registers");
        let number = registers.x[8] as u32;
        let call = Sysno::new(number as usize);
        if let Some(end) = call.and_then(|call| self.end_by(call, arguments)) {
            return Err(end);
        }
        let answer = call.map_or(Err(Errno::ENOSYS), |call| self.answer(call, arguments));
        if answer == Err(Errno::ENOSYS) && self.refusals.calls.len() < MAX_REFUSED {
            self.refusals.calls.insert(number.try_into().unwrap_or(u16::MAX));
        }
        self.refusals.memory = self.space.refused_at;
        registers.x[0] = answer.unwrap_or_else(|errno| i64::from(-errno.into_raw()) as u64);
        Ok(())
    }

    /// How the program ends, if this call ends it.
    fn end_by(&mut self, call: Sysno, [a, b, c, d, ..]: [u64; 6]) -> Option<End> {
        let one_thread =
            |what| failed(format!("it starts {what}, and only one thread of one process can be counted"));
        let by_clone =
            |flags: u64| one_thread(if flags & CLONE_THREAD != 0 { "a thread" } else { "a process" });
        let by_signal = |signal: u64| match signal as u32 as u64 {
            0 => None,
            SIGABRT => failed("it aborted (SIGABRT)"),
            signal => failed(format!("it raised signal {signal}, and no signal is delivered")),
        };
        match call {
            Sysno::exit | Sysno::exit_group => Some(End::Exited(a as u8)),
            Sysno::clone => by_clone(a),
            Sysno::clone3 => by_clone(self.space.read_words::<1>(a).ok()?[0]),
            Sysno::execve | Sysno::execveat => one_thread("another program"),
            Sysno::kill | Sysno::tkill if [0, PROCESS_ID].contains(&a) => by_signal(b),
            Sysno::tgkill if b == PROCESS_ID => by_signal(c),
            Sysno::futex if d == 0 && self.futex(a, b, c) == Err(Errno::ETIMEDOUT) => {
                failed("it waits for a lock or a thread, and there is no other thread to end the wait")
            }
            _ => None,
        }
    }

    /// A wait that nobody could end has timed out at once.
    fn futex(&mut self, address: u64, operation: u64, expected: u64) -> Answer {
        if !matches!(operation & 0x7f, FUTEX_WAIT | FUTEX_WAIT_BITSET) {
            return Ok(0);
        }
        let mut word = [0; 4];
        self.space.read(address, &mut word)?;
        Err(if u32::from_le_bytes(word) == expected as u32 { Errno::ETIMEDOUT } else { Errno::EAGAIN })
    }

    fn answer(&mut self, call: Sysno, [a, b, c, d, e, f]: [u64; 6]) -> Answer {
        use Sysno::*;
        match call {
            brk => Ok(self.set_break(a)),
            mmap => self.map(a, b, c, d, e, f),
            munmap => self.unmap(a, b),
            mremap => self.remap(a, b, c, d),
            mprotect => self.protect(a, b, c),
            madvise => self.advise(a, b, c),

            read => self.read(a, b, c, None),
            write => self.write(a, b, c, None),
            pread64 => self.read(a, b, c, Some(d)),
            pwrite64 => self.write(a, b, c, Some(d)),
            readv => self.in_pieces(Self::read, a, b, c),
            writev => self.in_pieces(Self::write, a, b, c),
            lseek => self.seek(a, b, c),
            ftruncate => self.truncate(a, b),
            close => self.close(a),
            dup => self.duplicate(a, 0),
            dup3 => self.duplicate_to(a, b),
            fcntl => self.control(a, b, c),
            ppoll => self.poll(a, b),
            // Nothing is a terminal.
            ioctl => self.files.descriptor(a).and(Err(Errno::ENOTTY)),
            // Files have no owner, mode, time or lock that could change, and are never written out.
            fsync | fdatasync | fchmod | fchown | flock | fadvise64 => self.files.descriptor(a).and(Ok(0)),
            fchmodat | fchownat | faccessat | faccessat2 => self.existing(a, b).and(Ok(0)),
            utimensat => Ok(0),

            openat => self.open(a, b, c),
            mkdirat => self.make_folder(a, b),
            unlinkat => self.remove(a, b),
            renameat | renameat2 => self.rename(a, b, c, d),
            readlinkat => self.read_link(a, b, c, d),
            getcwd => self.working_folder(a, b),
            chdir => self.change_folder(a),
            getdents64 => self.list_folder(a, b, c),
            fstat => self.status(a, None, b),
            fstatat => self.status(a, Some(b), c),
            statx => self.extended_status(a, b, e),

            clock_gettime => self.time(a, b),
            clock_getres => self.write_unless_null(b, [0, 1]),
            gettimeofday => self.time_of_day(a),
            times => self.process_times(a),
            getrusage => self.resource_usage(b),
            nanosleep => self.sleep(0, a),
            clock_nanosleep => self.sleep(b, c),
            getrandom => self.random_bytes(a, b),
            uname => self.system_name(a),
            sysinfo => self.system_information(a),
            prlimit64 => self.limit(b, d),
            getrlimit => self.limit(a, b),
            prctl => self.process_control(a),
            // There is one core, and it is number 0.
            sched_getaffinity if b < 8 => Err(Errno::EINVAL),
            sched_getaffinity => self.space.write_words(c, [1]).and(Ok(8)),
            getcpu => self.zero_unless_null(a, 4).and(self.zero_unless_null(b, 4)),
            rseq => self.zero_unless_null(a, 8),
            futex => self.futex(a, b, c),
            getpid | gettid | set_tid_address => Ok(PROCESS_ID),
            getppid => Ok(1),
            getuid | geteuid | getgid | getegid => Ok(USER),
            umask => Ok(0o22),
            kill | tkill | tgkill => Err(Errno::ESRCH),
            // No signal is delivered, so each has its default action, none is blocked, and none has a stack.
            rt_sigaction => self.zero_unless_null(c, 32),
            rt_sigprocmask => self.zero_unless_null(c, 8),
            sigaltstack => self.write_unless_null(b, [0, system::SS_DISABLE, 0]),
            // What these ask for holds already.
            set_robust_list | sched_yield | sched_setaffinity | mlock | munlock | mlockall | munlockall
            | msync => Ok(0),
            clone3 => Err(Errno::EFAULT),
            _ => Err(Errno::ENOSYS),
        }
    }
}
