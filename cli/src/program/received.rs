//! What comes back from a program besides its counts: its output, and where its code was.

use super::Executable;
use crate::{
    files,
    places::{DebugInfo, Instruction, Place},
    report::progress,
    targets::Session,
};
use anyhow::{Context, Result, bail};
use baremeter_protocol::{
    input::Size,
    process::{MAX_OUTPUT, PIE_ADDRESS, REPORT_PIECE, Report},
};
use std::{
    io::{self, Write},
    path::Path,
};

#[derive(Clone)]
pub struct Received {
    pub report: Report,
    /// What has been kept of standard output and of standard error.
    output: [Vec<u8>; 2],
}

impl Received {
    /// Asks the firmware for that of the program which has just run.
    pub fn fetch(session: &mut Session, executable: &Executable) -> Result<Self> {
        let mut bytes = Vec::new();
        let bar = progress("Receiving output", 0);
        let kept = |report: &Report| {
            [0, 1].map(|stream| report.written[stream].min(executable.output_limits[stream].into()) as usize)
        };
        loop {
            let piece = session.report_from(bytes.len() as u64)?;
            bytes.extend(&piece);
            let decoded = Report::decode(&bytes);
            if let Some((report, rest)) = &decoded {
                bar.set_length(kept(report).iter().sum::<usize>() as u64);
                bar.set_position(rest.len() as u64);
            }
            if piece.len() < REPORT_PIECE {
                let damaged = "the firmware's report of the program is damaged";
                let (report, rest) = decoded.context(damaged)?;
                let output = rest.split_at_checked(kept(&report)[0]).context(damaged)?;
                return Ok(Self { output: [output.0.into(), output.1.into()], report });
            }
        }
    }
}

/// Passes on what the programs of one command have written.
pub struct Outputs<'a> {
    /// That of `--output`.
    file: Option<&'a Path>,
    saved: Option<Vec<u8>>,
    is_cut: bool,
}

impl<'a> Outputs<'a> {
    pub fn new(file: Option<&'a Path>) -> Self {
        Self { file, saved: None, is_cut: false }
    }

    pub fn add(&mut self, Received { report, output }: &Received) {
        for (stream, name) in ["standard output", "standard error"].into_iter().enumerate() {
            let bytes = &output[stream];
            let lost = report.written[stream] - bytes.len() as u64;
            if stream == 0 && self.file.is_some() {
                self.saved.get_or_insert_default().extend(bytes);
                self.is_cut |= lost > 0;
                continue;
            }
            // A closed standard error is no reason to lose the counts.
            io::stderr().write_all(bytes).ok();
            if bytes.last().is_some_and(|&last| last != b'\n') {
                tell!("");
            }
            if lost > 0 {
                let cure = if stream == 0 { "; --output saves more" } else { "" };
                tell!("note: {lost} more bytes of its {name} are not shown{cure}");
            }
        }
    }

    /// Writes the file, if any program has run.
    pub fn finish(self) -> Result<()> {
        let Some((path, bytes)) = self.file.zip(self.saved) else { return Ok(()) };
        files::write(path, bytes)?;
        if self.is_cut {
            bail!(
                "{} is cut short: only {} of a program's output can be kept",
                path.display(),
                Size(MAX_OUTPUT.into())
            );
        }
        Ok(())
    }
}

impl Executable {
    /// The place of each instruction, by the address at which it ran. It gets the address that it was linked for.
    pub fn places(&self, report: &Report, instructions: &[Instruction]) -> Vec<Place> {
        self.chains(report, instructions).into_iter().filter_map(|mut chain| chain.pop()).collect()
    }

    /// The same with the functions that it is inlined in, as [`DebugInfo::chain`] gives them.
    pub fn chains(&self, report: &Report, instructions: &[Instruction]) -> Vec<Vec<Place>> {
        let without_source =
            |at: Instruction, name: &str| vec![Place { instruction: Some(at), ..Place::named(name) }];
        let mut chains: Vec<_> =
            instructions.iter().map(|&at| without_source(at, DebugInfo::UNKNOWN)).collect();
        for (content, file) in (0..).zip(&self.files) {
            let linked = |at: &Instruction| {
                let place = report.file_place(at.address).filter(|place| place.content == content)?;
                Some(Instruction { address: file.address_of(place.offset)?, ..*at })
            };
            let own: Vec<(usize, Instruction)> = instructions
                .iter()
                .enumerate()
                .filter_map(|(index, at)| Some((index, linked(at)?)))
                .collect();
            if own.is_empty() {
                continue;
            }
            let found =
                DebugInfo::with(&file.bytes, |info| own.iter().map(|&(_, at)| info.chain(at)).collect());
            // A program runs without its sections, so they may be missing or damaged.
            let found: Vec<Vec<Place>> = found.unwrap_or_default();
            let mut found = found.into_iter();
            let name = format!("[{}]", file.file_name());
            for &(index, at) in &own {
                let known = found.next().filter(|chain| chain[0].function != DebugInfo::UNKNOWN);
                chains[index] = known.unwrap_or_else(|| without_source(at, &name));
            }
        }
        chains
    }

    /// The program's own file, and how far from its linked addresses it is loaded.
    pub fn main_file(&self) -> (&[u8], u64) {
        let file = &self.files[0];
        (&file.bytes, if file.is_position_independent { PIE_ADDRESS } else { 0 })
    }

    /// Where it failed, and unless that is a line of source, the nearest caller that has one.
    pub fn place_of_failure(&self, report: &Report) -> Option<String> {
        let frames: Vec<Instruction> =
            report.backtrace.iter().map(|&address| Instruction { address, opcode: 0 }).collect();
        let places = self.places(report, &frames);
        let describe = |place: &Place| match (&place.file, place.line) {
            (Some(file), Some(line)) => format!("{} ({}:{line})", place.function, file.display()),
            _ => place.function.clone(),
        };
        let (first, callers) = places.split_first()?;
        let is_other = |place: &&Place| place.function != first.function && !place.function.starts_with('[');
        let caller =
            callers.iter().find(|place| place.is_users_line()).or_else(|| callers.iter().find(is_other));
        Some(match caller.filter(|_| !first.is_users_line()) {
            Some(caller) => format!("{}, called from {}", describe(first), describe(caller)),
            None => describe(first),
        })
    }
}
