//! Everything that the firmware can be told to do. A person or the host writes a [`Command`] as a line, and the
//! firmware reads the line back into one.

use crate::{
    input::{BadInput, first_word, number},
    plan::{Plan, TOGETHER},
    transfer::UploadHeader,
    words::{Quoted, Words, split},
};
use alloc::{boxed::Box, string::String, vec::Vec};
use core::{fmt, str::FromStr};

/// What the firmware prints when it is ready for a line.
pub const PROMPT: &str = "pmc% ";
/// Starts the reply to a command that was refused.
pub const ERROR: &str = "error: ";

/// Each command's usage, and what it does.
pub const HELP: &[(&str, &str)] = &[
    ("ls [DIR]", "list files; the counters are under /dev"),
    ("cat FILE", "read a counter, a control file, ctrdesc or rdpmc"),
    (
        "echo TEXT > FILE",
        "write one; a ctl file takes reset, [no]user, [no]os,\n[no]systemwide, set EVENT, enable and disable",
    ),
    ("bind '#ε' DIR", "show the counters at DIR too"),
    (
        "exec KERNEL [NAME=VALUE...]",
        "run a kernel once, cold, under the counters as they are;\nNAME is core, el or the kernel's parameter",
    ),
    ("mmap CTR", "open a counter's user-access window"),
    ("munmap CTR", "close it"),
    ("rdpmc CTR", "read a counter with an mrs at EL0"),
    (
        "run [KERNEL] [NAME=VALUE...]",
        "measure a kernel, or the L1D suite; NAME is as for exec,\nor cache, warmup, memory, repeat or events; the word\n`together` runs it on all of core=LIST at once",
    ),
    ("list", "the built-in kernels"),
    ("events [CORE]", "what a core can count, and why not"),
    ("doctor", "each core's known-answer checks"),
    ("begin", "start a log that spans several commands"),
    ("built TEXT", "record in it how the next kernels were compiled"),
    ("end", "end it"),
    ("reserve SIZES...", "start an upload of a kernel; docs/link.md has the details"),
    ("piece OFFSET BASE64", "send its bytes at that offset"),
    ("stream", "send them as binary frames"),
    ("fetch OFFSET", "take them from the initrd"),
    ("report OFFSET", "what the last Linux program wrote and mapped, in Base64"),
    ("version", "of the firmware, and of its link to the host"),
    ("reboot", "reset the system through PSCI"),
    ("exit", "leave QEMU, or power off through PSCI"),
    ("help", "this text"),
];

pub enum Command {
    Nothing,
    Help,
    Ls(String),
    Cat(String),
    Echo {
        text: String,
        file: Option<String>,
    },
    Bind {
        source: String,
        directory: String,
    },
    Exec(Box<Plan>),
    Window {
        counter: String,
        open: bool,
    },
    Rdpmc(String),
    /// Arm's L1D suite, with these `NAME=VALUE` words.
    Suite(String),
    Run(Box<Plan>),
    List,
    Events(usize),
    Doctor,
    Begin,
    /// Has the open log record the compilers and flags of the results that follow.
    Built(String),
    End,
    /// Starts an upload. Its bytes follow in one of the next three ways.
    Reserve(UploadHeader),
    /// Deflated bytes, in Base64.
    Piece {
        offset: u32,
        text: String,
    },
    /// Deflated bytes follow as binary frames.
    Stream,
    /// The bytes lie in the initrd, not deflated.
    Fetch {
        offset: u64,
    },
    /// Asks for the next piece of the last program's [`Report`](crate::process::Report) and output.
    Report {
        offset: u64,
    },
    Version,
    Reboot,
    Exit,
}

/// Reads what follows `run`, which names no kernel if it is for the suite.
fn read_run(words: &[&str]) -> Result<Command, BadInput> {
    let text = words.join(" ");
    let (first, _) = first_word(&text);
    if first.is_empty() || first == TOGETHER || first.contains('=') {
        return Ok(Command::Suite(text));
    }
    Ok(Command::Run(Box::new(text.parse()?)))
}

fn read_exec(words: &[&str]) -> Result<Command, BadInput> {
    match words
        .iter()
        .find(|word| ["events=", "repeat=", "period="].iter().any(|name| word.starts_with(name)))
    {
        Some(word) => Err(bad!("exec runs once under the counters as they are; {word} is for run")),
        None => Ok(Command::Exec(Box::new(words.join(" ").parse()?))),
    }
}

impl FromStr for Command {
    type Err = BadInput;

    fn from_str(line: &str) -> Result<Self, BadInput> {
        let Words { words, file } = split(line)?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        Ok(match words[..] {
            ["echo", ref text @ ..] => Self::Echo { text: text.join(" "), file },
            _ if file.is_some() => return Err(bad!("only echo can write to a file")),
            [] => Self::Nothing,
            ["help"] => Self::Help,
            ["ls"] => Self::Ls("/".into()),
            ["ls", path] => Self::Ls(path.into()),
            ["cat", path] => Self::Cat(path.into()),
            ["bind", source, directory] => Self::Bind { source: source.into(), directory: directory.into() },
            ["exec", ref rest @ ..] if !rest.is_empty() => read_exec(rest)?,
            [verb @ ("mmap" | "munmap"), path] => Self::Window { counter: path.into(), open: verb == "mmap" },
            ["rdpmc", path] => Self::Rdpmc(path.into()),
            ["run", ref rest @ ..] => read_run(rest)?,
            ["list"] => Self::List,
            ["events"] => Self::Events(0),
            ["events", core] => Self::Events(number(core)?),
            ["doctor"] => Self::Doctor,
            ["begin"] => Self::Begin,
            ["end"] => Self::End,
            ["reserve", code, data, zeros, heap, data_address, crc] => Self::Reserve(UploadHeader {
                code: number(code)?,
                data: number(data)?,
                zeros: number(zeros)?,
                heap: number(heap)?,
                data_address: number(data_address)?,
                crc: number(crc)?,
            }),
            ["piece", offset, text] => Self::Piece { offset: number(offset)?, text: text.into() },
            ["built", recipe] => Self::Built(recipe.into()),
            ["stream"] => Self::Stream,
            ["fetch", offset] => Self::Fetch { offset: number(offset)? },
            ["report", offset] => Self::Report { offset: number(offset)? },
            ["version"] => Self::Version,
            ["reboot"] => Self::Reboot,
            ["exit"] => Self::Exit,
            [verb, ..] => {
                let verbs = HELP.iter().map(|(usage, _)| first_word(usage).0);
                return Err(match HELP.iter().find(|(usage, _)| first_word(usage).0 == verb) {
                    Some((usage, _)) => bad!("usage: {usage}"),
                    None => BadInput::unknown("command", verb, verbs),
                });
            }
        })
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nothing => Ok(()),
            Self::Help => f.write_str("help"),
            Self::Ls(path) => write!(f, "ls {}", Quoted(path)),
            Self::Cat(path) => write!(f, "cat {}", Quoted(path)),
            Self::Echo { text, file: None } => write!(f, "echo {}", Quoted(text)),
            Self::Echo { text, file: Some(path) } => write!(f, "echo {} > {}", Quoted(text), Quoted(path)),
            Self::Bind { source, directory } => write!(f, "bind {} {}", Quoted(source), Quoted(directory)),
            Self::Window { counter, open } => {
                write!(f, "{} {}", if *open { "mmap" } else { "munmap" }, Quoted(counter))
            }
            Self::Rdpmc(counter) => write!(f, "rdpmc {}", Quoted(counter)),
            Self::Suite(options) => write!(f, "run {options}"),
            Self::Run(plan) => write!(f, "run {plan}"),
            Self::Exec(plan) => {
                write!(
                    f,
                    "exec {}",
                    Plan { events: Vec::new(), sets: Vec::new(), repeat: None, ..Plan::clone(plan) }
                )
            }
            Self::List => f.write_str("list"),
            Self::Events(core) => write!(f, "events {core}"),
            Self::Doctor => f.write_str("doctor"),
            Self::Begin => f.write_str("begin"),
            Self::End => f.write_str("end"),
            Self::Reboot => f.write_str("reboot"),
            Self::Exit => f.write_str("exit"),
            Self::Reserve(UploadHeader { code, data, zeros, heap, data_address, crc }) => {
                write!(f, "reserve {code} {data} {zeros} {heap} {data_address:#x} {crc:#x}")
            }
            Self::Piece { offset, text } => write!(f, "piece {offset} {}", Quoted(text)),
            Self::Built(recipe) => write!(f, "built {}", Quoted(recipe)),
            Self::Stream => f.write_str("stream"),
            Self::Fetch { offset } => write!(f, "fetch {offset}"),
            Self::Report { offset } => write!(f, "report {offset}"),
            Self::Version => f.write_str("version"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const WORD: &str = "(stores|f@64|lines=3|x0=1|el=0|core=all|core=2,0|together|x1=rank|\\+|warmup=2|setup=g@4|events=\\{r1,r2\\}|/dev/x|'a b'|\"'\"|>|é|[0-9]{1,3})";
    const VERB: &str =
        "(run|exec|echo|ls|cat|bind|mmap|rdpmc|events|reserve|piece|stream|fetch|built|version|% run)";

    #[test]
    fn a_wrong_line_says_what_is_wrong() {
        for (line, error) in [
            ("cat", "usage: cat FILE"),
            ("rdpcm x", "no command named rdpcm; did you mean rdpmc?"),
            ("echo 1 >", "`>` needs one file after it"),
            ("ls > x", "only echo can write to a file"),
            ("bind '#ε /dev", "the quote ' is never closed"),
            ("exec stores line=3", "no parameter named line; did you mean lines?"),
        ] {
            assert_eq!(line.parse::<Command>().err(), Some(bad!("{error}")));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 6000, ..crate::seeded(256) })]

        #[test]
        fn whatever_is_a_command_is_written_so_that_it_reads_back(verb in VERB, words in prop::collection::vec(WORD, 0..7)) {
            match format!("{verb} {}", words.join(" ")).parse::<Command>() {
                Ok(Command::Suite(_)) => {}
                Ok(command) => prop_assert_eq!(command.to_string().parse::<Command>().map(|again| again.to_string()), Ok(command.to_string())),
                Err(error) => prop_assert!(!error.0.is_empty() && !error.0.contains('\n')),
            }
        }

        #[test]
        fn any_line_gives_a_command_or_a_one_line_error(line in "(run|exec|echo|ls|stores|lines|core|events|[ =@:,'>éK0-9]){0,14}") {
            let error = line.parse::<Command>().err();
            prop_assert!(error.is_none_or(|error| !error.0.is_empty() && !error.0.contains('\n')));
        }
    }
}
