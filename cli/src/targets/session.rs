//! The client of the firmware's prompt: a command out, its checked reply back, and the log that they
//! add up to. `docs/link.md` describes what goes over the line.

use super::{
    Link, MachineSpec, TargetOptions, Transcript,
    answer::{self, Answer, is_at_prompt, last_words},
    meter::InstructionMeter,
    qemu::Launch,
};
use crate::{log::Log, process};
use anyhow::{Result, anyhow};
use baremeter_protocol::failure::Failure;
use baremeter_protocol::{
    again::LastRun,
    bad,
    command::Command,
    editor::{CANCEL, MAX_LINE},
    input::BadInput,
    link::{self, HEARTBEAT},
};
use indicatif::ProgressBar;
use std::{
    path::Path,
    time::{Duration, Instant},
};

/// A running board answers at once, so only one that is still talking gets the whole time-out.
const SILENCE: Duration = Duration::from_secs(5);
/// Longer than the pauses of U-Boot's countdown, which a key from us would stop.
const BOOT_PAUSE: Duration = Duration::from_millis(2500);
pub(super) const MOMENT: Duration = Duration::from_millis(100);
const ATTEMPTS: usize = 4;

/// Why we did not wait for an answer.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Cause {
    #[error("timed out: no answer in {0:?}, so the kernel is endless or needs a longer --timeout")]
    TimedOut(Duration),
    #[error("the run was ended by a signal")]
    Signal,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The firmware understood, and said no.
    #[error("{0}")]
    Refused(BadInput),
    #[error("{0}")]
    Stopped(String),
    /// We stopped waiting. `next` says what became of the target.
    #[error("{cause}{next}")]
    GaveUp { cause: Cause, next: &'static str },
    /// The same, and the firmware has stopped the kernel and is ready again.
    #[error("{cause}; {failure}")]
    KernelStopped { cause: Cause, failure: Failure },
    #[error("the target restarted in the middle of a command; is a watchdog running?")]
    Restarted,
    #[error("the firmware's reply is damaged: the line has lost or changed characters")]
    Damaged,
    #[error("the line loses or changes characters: a command did not arrive whole in {ATTEMPTS} tries")]
    Garbled,
    #[error(
        "the board runs another version of baremeter than this one; flash it again with `baremeter flash`"
    )]
    OtherVersion,
    #[error(transparent)]
    Link(#[from] anyhow::Error),
}

pub struct Session {
    pub link: Link,
    pub(super) timeout: Duration,
    /// What QEMU was started with, if it is ours to start again.
    pub(super) qemu: Option<(TargetOptions, MachineSpec)>,
    /// What the firmware is sure to remember.
    last_run: LastRun,
    /// Its message says how far the firmware has got.
    pub progress: ProgressBar,
}

impl Session {
    /// Gets to the prompt of the target. `log` is where to save what it says.
    pub fn open(target: &TargetOptions, spec: MachineSpec, log: Option<&Path>) -> Result<Self> {
        let timeout = target.timeout.for_answer();
        let transcript = Transcript::new(log);
        let Some(port) = &target.port.port else {
            let link = Link::to_qemu(Launch::for_target(target, &spec)?, timeout, transcript)?;
            return Ok(Self { qemu: Some((target.clone(), spec)), ..Self::after_boot(link, timeout)? });
        };
        let mut session = Self::new(Link::to_board(port, &target.port, timeout, transcript)?, timeout);
        match session.find_prompt() {
            Ok(()) => session.ask_version()?,
            Err(_) if session.link.reset(timeout)? => {
                session.link.received.clear();
                session.wait_for_boot()?;
            }
            Err(error) => return Err(session.keep_log_of(error.into()).into()),
        }
        Ok(session)
    }

    fn new(link: Link, timeout: Duration) -> Self {
        Self { link, timeout, qemu: None, last_run: LastRun::default(), progress: ProgressBar::hidden() }
    }

    /// Waits for a firmware that is starting to reach its prompt.
    pub fn after_boot(link: Link, timeout: Duration) -> Result<Self> {
        let mut session = Self::new(link, timeout);
        session.wait_for_boot()?;
        Ok(session)
    }

    fn wait_for_boot(&mut self) -> Result<(), Error> {
        let received = self.receive(None).map_err(|error| self.keep_log_of(error))?;
        match last_words(&received) {
            Some(words) => Err(self.keep_log_of(Error::Stopped(words))),
            None => self.ask_version(),
        }
    }

    /// What the target said is the evidence for any error but the user's own.
    fn keep_log_of(&mut self, error: Error) -> Error {
        if !matches!(error, Error::Refused(_) | Error::OtherVersion) {
            self.link.transcript.keep().ok();
        }
        error
    }

    /// Refuses a firmware whose link is not this program's. The question has no seal, so that any version
    /// reads it, and is asked again in case the line has damaged the answer.
    fn ask_version(&mut self) -> Result<(), Error> {
        let ours = format!(" link {}", link::VERSION);
        for _ in 0..ATTEMPTS {
            self.link.transcript.is_paused = true;
            let received = self.enter(&Command::Version.to_string()).and_then(|()| self.receive(None));
            self.link.transcript.is_paused = false;
            if String::from_utf8_lossy(&received?)
                .lines()
                .any(|line| line.trim_end_matches(['\r', '\0']).ends_with(&ours))
            {
                return Ok(());
            }
        }
        Err(Error::OtherVersion)
    }

    /// Gets a fresh prompt from a board in any state, and drops what it had said before.
    pub(super) fn find_prompt(&mut self) -> Result<()> {
        let link = &mut self.link;
        let started = Instant::now();
        link.settle(MOMENT, MOMENT)?;
        let is_talking = |received: &[u8]| !received.is_empty() && !answer::may_be_whole(received);
        while is_talking(&link.received) && started.elapsed() < self.timeout {
            let before = link.received.len();
            if !link.wait(BOOT_PAUSE.min(self.timeout), |received| received.len() > before)? {
                break;
            }
        }
        let deadline = Instant::now() + SILENCE.min(self.timeout.saturating_sub(started.elapsed()));
        loop {
            let before = link.received.len();
            link.send(&[CANCEL])?;
            if link.wait(5 * MOMENT, |received| is_at_prompt(&received[before..]))? {
                link.settle(MOMENT / 2, self.timeout)?;
                link.received.clear();
                return Ok(());
            }
            if Instant::now() >= deadline {
                let cure = "boot the firmware, with `baremeter flash` if need be";
                return Err(last_words(&link.received)
                    .map_or_else(|| link.diagnose("baremeter", cure), |words| anyhow!("{words}")));
            }
        }
    }

    /// Everything up to the end of an answer, or why we have stopped waiting for it. Each heartbeat
    /// starts `patience` again.
    fn try_receive(
        &mut self,
        is_sealed: bool,
        patience: Duration,
        minds_signals: bool,
    ) -> Result<Result<Vec<u8>, Cause>, Error> {
        let mut last_heartbeat = Instant::now();
        let mut last_byte = Instant::now();
        loop {
            let received = &self.link.received;
            let before = self.link.received.len();
            let is_whole =
                if is_sealed { answer::has_receipt_and_prompt(received) } else { is_at_prompt(received) };
            if is_whole || (answer::may_be_whole(received) && last_byte.elapsed() > 5 * MOMENT) {
                return Ok(Ok(std::mem::take(&mut self.link.received)));
            }
            if minds_signals && process::was_signalled() {
                return Ok(Err(Cause::Signal));
            }
            if last_heartbeat.elapsed() > patience {
                return Ok(Err(Cause::TimedOut(patience)));
            }
            if let Some(words) = self.link.meter().and_then(InstructionMeter::news) {
                self.progress.set_message(words);
            }
            match self.link.poll() {
                Ok(true) => {
                    last_byte = Instant::now();
                    if let Some(words) = answer::progress(&self.link.received) {
                        self.progress.set_message(words);
                    }
                }
                Ok(false) => {}
                Err(error) => {
                    return Err(last_words(&self.link.received).map_or(error.into(), Error::Stopped));
                }
            }
            if self.link.received[before..].contains(&HEARTBEAT) {
                last_heartbeat = Instant::now();
            }
        }
    }

    /// The answer to the line with this seal. If it is too long in coming, the kernel is stopped.
    fn receive(&mut self, seal: Option<&str>) -> Result<Vec<u8>, Error> {
        let Some(seal) = seal else {
            return self.try_receive(false, self.timeout, false)?.map_err(|cause| self.give_up(cause));
        };
        let emulated = self.qemu.as_ref().filter(|_| !self.runs_in_real_time());
        let patience = emulated.map_or(self.timeout, |(target, _)| target.timeout.for_emulated_sample());
        if let Some(meter) = self.link.meter() {
            meter.restart();
        }
        let cause = match process::while_a_kernel_runs(|| self.try_receive(true, patience, true))? {
            Ok(received) => return Ok(received),
            Err(cause) => cause,
        };
        self.link.send(&[CANCEL])?;
        let received =
            self.try_receive(true, process::TIME_TO_STOP, false)?.map_err(|_| self.give_up(cause))?;
        let failure = match answer::sealed(&received, seal) {
            Answer::Refused(text) => Some(Failure::new(text)),
            _ => self.link.transcript.reader.failure().cloned(),
        };
        // With no failure, it had just finished by itself.
        Err(failure
            .map_or(Error::GaveUp { cause, next: "" }, |failure| Error::KernelStopped { cause, failure }))
    }

    /// The last resort for a target that does not answer.
    fn give_up(&mut self, cause: Cause) -> Error {
        let next = match cause {
            _ if self.link.qemu().is_some() => "",
            Cause::Signal => "; the kernel did not stop, so reset the board",
            Cause::TimedOut(_) => match self.link.reset(self.timeout) {
                Ok(true) => "; the board has been reset",
                Ok(false) => "; reset the board, or give --reset-cmd",
                Err(error) => return error.into(),
            },
        };
        Error::GaveUp { cause, next }
    }

    /// Types a line and ends it, until its echo shows that all of it has arrived.
    pub(super) fn enter(&mut self, line: &str) -> Result<(), Error> {
        for _ in 0..ATTEMPTS {
            if self.link.type_text(line, self.timeout)? && self.link.end_line(self.timeout)? {
                return Ok(());
            }
            self.link.received.clear();
            self.find_prompt()?;
        }
        Err(Error::Garbled)
    }

    fn exchange(&mut self, line: &str) -> Result<Answer, Error> {
        let seal = link::seal(line);
        self.enter(&format!("{line}{seal}"))?;
        Ok(answer::sealed(&self.receive(Some(&seal))?, &seal))
    }

    fn reply_to(&mut self, line: &str) -> Result<String, Error> {
        if line.len() > MAX_LINE {
            return Err(Error::Refused(bad!("the line is longer than {MAX_LINE} bytes")));
        }
        if line.contains(char::is_control) {
            return Err(Error::Refused(bad!("the line has a control character")));
        }
        for _ in 0..ATTEMPTS {
            return match self.exchange(line)? {
                Answer::Garbled => continue,
                Answer::Done(reply) => Ok(reply),
                Answer::Refused(why) => Err(Error::Refused(BadInput(why))),
                Answer::Damaged => Err(Error::Damaged),
                Answer::Restarted => Err(Error::Restarted),
                Answer::Stopped(words) => Err(Error::Stopped(words)),
            };
        }
        Err(Error::Garbled)
    }

    /// Types only what has changed since the last `run`.
    fn reply_to_run(&mut self, line: &str) -> Result<String, Error> {
        // After an error we cannot tell what the firmware remembers, so nothing is kept until it has answered.
        let short = std::mem::take(&mut self.last_run).shorten(line);
        let reply = self.reply_to(short.as_deref().unwrap_or(line))?;
        self.last_run.note(line);
        Ok(reply)
    }

    /// Sends a command, and returns the reply.
    pub fn send_command(&mut self, command: impl Into<Command>) -> Result<String, Error> {
        let command = command.into();
        self.send_line(&command.to_string(), Some(&command))
    }

    /// Sends a line as it is. `command` is what it means, if it means anything.
    pub fn send_line(&mut self, line: &str, command: Option<&Command>) -> Result<String, Error> {
        let was_paused = self.link.transcript.is_paused;
        self.link.transcript.is_paused |= matches!(command, Some(Command::Piece { .. }));
        let reply = match command {
            Some(Command::Reboot) => self.reboot(line).map(|()| String::new()),
            Some(Command::Run(_)) => self.reply_to_run(line),
            _ => {
                self.last_run = LastRun::default();
                self.reply_to(line)
            }
        };
        self.link.transcript.is_paused = was_paused;
        reply.map_err(|error| self.keep_log_of(error))
    }

    fn reboot(&mut self, line: &str) -> Result<(), Error> {
        match (self.reply_to(line), &self.qemu) {
            (Err(Error::Restarted), _) => self.ask_version(),
            // QEMU ends where it would reset, so that the model starts afresh too.
            (Err(Error::Link(_)), Some((target, spec))) => {
                let transcript = std::mem::take(&mut self.link.transcript);
                self.link = Link::to_qemu(Launch::for_target(target, spec)?, self.timeout, transcript)?;
                self.wait_for_boot()
            }
            (Err(Error::GaveUp { cause: Cause::TimedOut(limit), .. }), _) => {
                Err(anyhow!("timed out: the board has not booted baremeter again in {limit:?}").into())
            }
            (other, _) => other.map(drop),
        }
    }

    /// The log of whatever `work` has the firmware do.
    pub fn record(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<Log> {
        self.send_command(Command::Begin)?;
        if let Err(error) = work(self) {
            if let Some(Error::KernelStopped { .. }) = error.downcast_ref() {
                self.send_command(Command::End)?; // So that the board's next user finds no log open.
            }
            return Err(error);
        }
        self.send_command(Command::End)?;
        self.log()
    }

    /// A log with no result, which says what the cores are.
    pub fn describe(&mut self) -> Result<Log> {
        self.record(|_| Ok(()))
    }

    /// The last log that the firmware has written.
    pub fn log(&mut self) -> Result<Log> {
        self.link.transcript.keep()?;
        self.link.transcript.reader.finish().map_err(|damage| anyhow!("the UART log, {damage}"))
    }

    /// Whether its time is that of a real machine: a board, or the host of a KVM guest.
    pub fn runs_in_real_time(&self) -> bool {
        self.qemu.as_ref().is_none_or(|(target, _)| target.kvm)
    }

    /// Whether the open log already holds a failure, after which there is no point in going on.
    pub fn has_failed(&self) -> bool {
        self.link.transcript.reader.has_failed()
    }
}
