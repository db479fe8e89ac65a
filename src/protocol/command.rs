//! The console's commands: a line in, a typed command out.

use crate::{
    kernels::Kernel,
    protocol::{
        input::{BadInput, first_word, number},
        request::{Program, Request},
    },
};
use alloc::{string::String, vec::Vec};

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
    Echo { text: String, file: Option<String> },
    Bind { source: String, directory: String },
    Exec(Request),
    Window { counter: String, open: bool },
    Rdpmc(String),
    Run(Vec<Request>),
    List,
    Events(usize),
    Doctor,
    Begin,
    End,
    Reboot,
    Exit,
}

/// Splits a line into words and the target of its `>`. Quotes keep spaces and `>` in a word.
pub(super) fn split(line: &str) -> Result<(Vec<String>, Option<String>), BadInput> {
    let (mut words, mut word, mut quote, mut arrow) = (Vec::<String>::new(), None::<String>, None, None);
    for c in line.chars().chain([' ']) {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '>') => {
                words.extend(word.take());
                if arrow.replace(words.len()).is_some() {
                    return Err(bad!("a line may have only one `>`"));
                }
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    match (quote, arrow) {
        (Some(open), _) => Err(bad!("the quote {open} is never closed")),
        (None, Some(at)) if at + 1 != words.len() => Err(bad!("`>` needs one file after it")),
        (None, _) => {
            let file = arrow.and_then(|_| words.pop());
            // The manual page prints its shell's prompt before some commands, and people paste it.
            if words.first().is_some_and(|word| word == "%") {
                words.remove(0);
            }
            Ok((words, file))
        }
    }
}

fn requests(text: &str) -> Result<Vec<Request>, BadInput> {
    let (first, _) = first_word(text);
    if !first.is_empty() && !first.contains('=') {
        return Ok(alloc::vec![text.parse()?]);
    }
    let mut suite: Vec<_> = Kernel::suite().map(|kernel| Request::new(Program::BuiltIn(kernel))).collect();
    suite.iter_mut().try_for_each(|request| request.set_words(text))?;
    Ok(suite)
}

/// What follows `exec`, unless some of it is only for `run`.
pub(super) fn exec_words(words: &[&str]) -> Result<String, BadInput> {
    match words.iter().find(|word| word.starts_with("events=") || word.starts_with("repeat=")) {
        Some(word) => Err(bad!("exec runs once under the counters as they are; {word} is for run")),
        None => Ok(words.join(" ")),
    }
}

impl Command {
    pub fn parse(line: &str) -> Result<Self, BadInput> {
        let (words, file) = split(line)?;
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
            ["exec", ref rest @ ..] if !rest.is_empty() => Self::Exec(exec_words(rest)?.parse()?),
            [verb @ ("mmap" | "munmap"), path] => Self::Window { counter: path.into(), open: verb == "mmap" },
            ["rdpmc", path] => Self::Rdpmc(path.into()),
            ["run", ref rest @ ..] => Self::Run(requests(&rest.join(" "))?),
            ["list"] => Self::List,
            ["events"] => Self::Events(0),
            ["events", core] => Self::Events(number(core)?),
            ["doctor"] => Self::Doctor,
            ["begin"] => Self::Begin,
            ["end"] => Self::End,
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_redirection_needs_no_spaces_and_quotes_hide_it() {
        assert_eq!(
            split("echo 'a > b'>/dev/x"),
            Ok((vec!["echo".into(), "a > b".into()], Some("/dev/x".into())))
        );
    }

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
            assert_eq!(Command::parse(line).err(), Some(bad!("{error}")));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_line_gives_a_command_or_a_one_line_error(line in "(run|exec|echo|ls|stores|lines|core|events|[ =@:,'>éK0-9]){0,14}") {
            let error = Command::parse(&line).err();
            prop_assert!(error.is_none_or(|error| !error.0.is_empty() && !error.0.contains('\n')));
        }
    }
}
