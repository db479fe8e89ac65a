//! `console`: passes lines to the firmware's prompt, and its replies back.

use super::Conclusion;
use crate::{
    files, report,
    targets::{Error, MachineSpec, Session, TargetOptions},
};
use anyhow::Result;
use baremeter_protocol::{
    bad,
    command::{Command, ERROR, PROMPT},
    editor::MAX_LINE,
};
use std::{
    io::{self, BufRead, IsTerminal, Read},
    path::PathBuf,
};

#[derive(clap::Args)]
pub struct Options {
    /// Save the UART log
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    target: TargetOptions,
}

/// The next line; of an endless one, only enough to show that it is too long.
fn next_line(input: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    if input.take(2 * MAX_LINE as u64).read_until(b'\n', &mut line)? == 2 * MAX_LINE && !line.ends_with(b"\n")
    {
        input.skip_until(b'\n')?;
    }
    Ok((!line.is_empty()).then(|| encoding_rs::UTF_8.decode(&line).0.trim_end_matches(['\r', '\n']).into()))
}

pub fn run(options: &Options) -> Result<Conclusion> {
    let mut inputs = options.target.inputs();
    inputs.push("/dev/stdin".into());
    files::keep_apart(options.log.as_deref().as_slice(), &inputs)?;
    let spec = MachineSpec { counts_harness: true, ..MachineSpec::cores(4) };
    let mut session = Session::open(&options.target, spec, options.log.as_deref())?;
    session.link.transcript.keep()?;
    let mut input = io::stdin().lock();
    let mut outcome = Conclusion::Passed;
    let is_interactive = input.is_terminal();
    if is_interactive {
        let log = session.describe()?;
        tell!(
            "{}\n{} cores. Type help for the commands; exit or Ctrl-D leaves.",
            report::source_line(log.source),
            log.cores.len()
        );
    }
    'lines: loop {
        if is_interactive {
            baremeter_setup::tell_partly(format_args!("{PROMPT}"));
        }
        let Some(line) = next_line(&mut input)? else { break };
        // A lone CR ends a line too, as it does on the UART.
        for line in line.replace('\t', " ").split('\r') {
            let reply = match line.parse().ok() {
                // `exit` leaves the console, and a board running.
                Some(Command::Exit) => break 'lines,
                Some(Command::Stream) => {
                    Err(Error::Refused(bad!("stream takes binary frames, which only a program can send")))
                }
                order => session.send_line(line, order.as_ref()),
            };
            match reply {
                Ok(reply) => files::print(reply)?,
                Err(refusal @ Error::Refused(_)) => {
                    tell!("{ERROR}{refusal}");
                    outcome = Conclusion::Refused;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(if is_interactive { Conclusion::Passed } else { outcome })
}
