//! Child processes and the scratch folder. Neither outlives us: not after an error, a time-out or
//! a signal, and on Linux the children not even after SIGKILL.

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::{
    sys::signal::{self, Signal},
    unistd::Pid,
};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus, Stdio},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;

struct Owned {
    scratch: Option<TempDir>,
    children: Vec<Weak<Mutex<process::Child>>>,
    last_steps: Vec<Box<dyn FnOnce() + Send>>,
}

static OWNED: Mutex<Owned> =
    Mutex::new(Owned { scratch: None, children: Vec::new(), last_steps: Vec::new() });
static WAS_SIGNALLED: AtomicBool = AtomicBool::new(false);
static KERNELS_RUNNING: AtomicUsize = AtomicUsize::new(0);

/// The exit status after a signal.
pub const SIGNALLED: u8 = 130;
/// How long the firmware has to stop a kernel, clean up after it and say where it was.
pub const TIME_TO_STOP: Duration = Duration::from_secs(4);
/// How long a child has between being asked to end and being killed.
pub const TIME_TO_END: Duration = Duration::from_millis(200);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks it to end, and kills it after `patience`.
fn end(child: &Mutex<process::Child>, patience: Duration) {
    let mut child = lock(child);
    // Asked first, QEMU puts a terminal that it has been using back as it was.
    if let (Ok(None), Ok(id)) = (child.try_wait(), child.id().try_into().map(Pid::from_raw)) {
        // With everything that it has started, if it leads a process group.
        signal::killpg(id, Signal::SIGTERM).or_else(|_| signal::kill(id, Signal::SIGTERM)).ok();
    }
    let deadline = Instant::now() + patience;
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).ok();
}

impl Owned {
    fn release(&mut self) {
        for child in self.children.drain(..).filter_map(|child| child.upgrade()) {
            end(&child, TIME_TO_END);
        }
        for step in self.last_steps.drain(..) {
            step();
        }
        self.scratch = None;
    }
}

/// Does `work` with signals held off. It must start no process and make no scratch folder.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _held = lock(&OWNED);
    work()
}

/// Has `step` done when the program ends, by itself or by a signal. It must start no process.
pub fn at_the_end(step: impl FnOnce() + Send + 'static) {
    lock(&OWNED).last_steps.push(Box::new(step));
}

pub fn clean_up() {
    lock(&OWNED).release();
}

pub fn was_signalled() -> bool {
    WAS_SIGNALLED.load(SeqCst)
}

/// Does `wait`, which watches [`was_signalled`]. A signal leaves it time to stop the kernel that it
/// waits for, so that a board is left ready.
pub fn while_a_kernel_runs<T>(wait: impl FnOnce() -> T) -> T {
    KERNELS_RUNNING.fetch_add(1, SeqCst);
    let result = wait();
    KERNELS_RUNNING.fetch_sub(1, SeqCst);
    result
}

pub fn clean_up_on_signals() -> Result<()> {
    baremeter_setup::commands::run_builds_with(run_to_end);
    Ok(ctrlc::set_handler(|| {
        WAS_SIGNALLED.store(true, SeqCst);
        if KERNELS_RUNNING.load(SeqCst) > 0 {
            thread::sleep(TIME_TO_STOP + Duration::from_secs(1)); // `main` usually ends well before.
        }
        // The lock is held to the end, so nothing new starts, and `main` reports no error of its own.
        let mut owned = lock(&OWNED);
        owned.release();
        process::exit(SIGNALLED.into());
    })?)
}

/// A new, empty folder that only this run uses.
pub fn scratch() -> Result<PathBuf> {
    const NO_FOLDER: &str = "cannot make a temporary folder; see TMPDIR";
    let mut owned = lock(&OWNED);
    let root = match &mut owned.scratch {
        Some(root) => root,
        empty => empty.insert(TempDir::with_prefix("baremeter-").context(NO_FOLDER)?),
    };
    Ok(TempDir::new_in(root).context(NO_FOLDER)?.keep())
}

/// Writes a file in a [`scratch`] folder, and returns its path.
pub fn write_scratch(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> Result<PathBuf> {
    let path = folder.join(name);
    fs_err::write(&path, bytes).context("cannot write a temporary file; see TMPDIR")?;
    Ok(path)
}

/// Runs a compiler or the like to its end. A signal ends it, with all that it has started.
pub fn run_to_end(command: &mut Command) -> std::io::Result<ExitStatus> {
    let child = Child::spawn(command.process_group(0).stdin(Stdio::null()))?;
    Ok(child.wait(Duration::MAX).expect("the wait has no limit"))
}

/// Lets the process of this command, and no other that is started meanwhile, inherit a descriptor.
/// It must stay open until then.
#[allow(unsafe_code, reason = "the flag can only be cleared in the child")]
pub fn pass_on(command: &mut Command, descriptor: &impl AsRawFd) {
    let number = descriptor.as_raw_fd();
    // SAFETY: the closure makes one system call, on a descriptor that is open, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            Ok(fcntl(BorrowedFd::borrow_raw(number), FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)
        });
    }
}

/// A process that ends when this is dropped.
pub struct Child(Arc<Mutex<process::Child>>);

impl Child {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        #[cfg(target_os = "linux")]
        #[allow(unsafe_code, reason = "the parent-death signal can only be set in the child")]
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe {
            use nix::sys::prctl;
            command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        baremeter_setup::commands::show(command);
        let mut owned = lock(&OWNED);
        let child = Arc::new(Mutex::new(command.spawn()?));
        owned.children.retain(|old| old.strong_count() > 0);
        owned.children.push(Arc::downgrade(&child));
        Ok(Self(child))
    }

    pub fn id(&self) -> u32 {
        lock(&self.0).id()
    }

    pub fn end(&self, patience: Duration) {
        end(&self.0, patience);
    }

    /// Its exit status, if it has ended.
    pub fn status(&self) -> Option<ExitStatus> {
        lock(&self.0).try_wait().ok().flatten()
    }

    /// Its exit status, if it ends within `patience`.
    pub fn wait(&self, patience: Duration) -> Option<ExitStatus> {
        let started = Instant::now();
        while self.status().is_none() && started.elapsed() < patience {
            thread::sleep(Duration::from_millis(1));
        }
        self.status()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end(TIME_TO_END);
    }
}
