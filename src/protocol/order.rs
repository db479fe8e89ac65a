//! Everything that the firmware can be told to do. The host writes an [`Order`] as a line, and the
//! firmware reads the line back into one. It holds a [`Command`], to which no variant may be added.

use super::{
    command::{Command, exec_words, split},
    input::{BadInput, number},
    plan::{Plan, TOGETHER},
    transfer::Shape,
};
use alloc::{string::String, vec::Vec};
use core::{fmt, str::FromStr};

pub enum Order {
    Version,
    /// Arm's L1D suite, with these `NAME=VALUE` words.
    Suite(String),
    Run(Plan),
    Exec(Plan),
    /// Starts an upload. Its bytes follow in one of the next three ways.
    Reserve(Shape),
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
    /// Has the open log record the compilers and flags of the results that follow.
    Built(String),
    /// Never `Run` or `Exec`, when it is read.
    Basic(Command),
}

impl From<Command> for Order {
    fn from(command: Command) -> Self {
        Self::Basic(command)
    }
}

impl FromStr for Order {
    type Err = BadInput;

    fn from_str(line: &str) -> Result<Self, BadInput> {
        let (words, file) = split(line)?;
        let words: Vec<&str> = words.iter().map(String::as_str).filter(|_| file.is_none()).collect();
        Ok(match words[..] {
            ["version"] => Self::Version,
            ["run", kernel, ..]
                if kernel
                    .split(' ')
                    .next()
                    .is_some_and(|word| !word.is_empty() && word != TOGETHER && !word.contains('=')) =>
            {
                Self::Run(words[1..].join(" ").parse()?)
            }
            ["run", ref options @ ..] => Self::Suite(options.join(" ")),
            ["exec", _, ..] => Self::Exec(exec_words(&words[1..])?.parse()?),
            ["reserve", code, data, zeros, heap, data_address, crc] => Self::Reserve(Shape {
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
            _ => Self::Basic(Command::parse(line)?),
        })
    }
}

/// A word that [`split`] reads back, whatever it holds.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "'{}'", self.0.replace('\'', "'\"'\"'"))
    }
}

fn write_command(command: &Command, f: &mut fmt::Formatter) -> fmt::Result {
    match command {
        Command::Nothing => Ok(()),
        Command::Help => f.write_str("help"),
        Command::Ls(path) => write!(f, "ls {}", Quoted(path)),
        Command::Cat(path) => write!(f, "cat {}", Quoted(path)),
        Command::Echo { text, file: None } => write!(f, "echo {}", Quoted(text)),
        Command::Echo { text, file: Some(path) } => write!(f, "echo {} > {}", Quoted(text), Quoted(path)),
        Command::Bind { source, directory } => write!(f, "bind {} {}", Quoted(source), Quoted(directory)),
        Command::Window { counter, open } => {
            write!(f, "{} {}", if *open { "mmap" } else { "munmap" }, Quoted(counter))
        }
        Command::Rdpmc(counter) => write!(f, "rdpmc {}", Quoted(counter)),
        Command::Exec(_) | Command::Run(_) => unreachable!("they are orders of their own"),
        Command::List => f.write_str("list"),
        Command::Events(core) => write!(f, "events {core}"),
        Command::Doctor => f.write_str("doctor"),
        Command::Begin => f.write_str("begin"),
        Command::End => f.write_str("end"),
        Command::Reboot => f.write_str("reboot"),
        Command::Exit => f.write_str("exit"),
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Version => f.write_str("version"),
            Self::Suite(options) => write!(f, "run {options}"),
            Self::Run(plan) => write!(f, "run {plan}"),
            Self::Exec(plan) => {
                let mut plan = plan.clone();
                (plan.request.events, plan.sets, plan.request.repeat) = (Vec::new(), Vec::new(), None);
                write!(f, "exec {plan}")
            }
            Self::Reserve(Shape { code, data, zeros, heap, data_address, crc }) => {
                write!(f, "reserve {code} {data} {zeros} {heap} {data_address:#x} {crc:#x}")
            }
            Self::Piece { offset, text } => write!(f, "piece {offset} {}", Quoted(text)),
            Self::Built(recipe) => write!(f, "built {}", Quoted(recipe)),
            Self::Stream => f.write_str("stream"),
            Self::Fetch { offset } => write!(f, "fetch {offset}"),
            Self::Basic(command) => write_command(command, f),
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

    proptest! {
        #![proptest_config(ProptestConfig { cases: 6000, ..crate::seeded() })]

        #[test]
        fn whatever_is_an_order_is_written_so_that_it_reads_back(verb in VERB, words in prop::collection::vec(WORD, 0..7)) {
            match format!("{verb} {}", words.join(" ")).parse::<Order>() {
                Ok(Order::Suite(_)) => {}
                Ok(order) => prop_assert_eq!(order.to_string().parse::<Order>().map(|again| again.to_string()), Ok(order.to_string())),
                Err(error) => prop_assert!(!error.0.is_empty() && !error.0.contains('\n')),
            }
        }
    }
}
