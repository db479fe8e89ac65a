//! Turns settings into the options of `run`, and the options of a command line into settings.

use super::file::{ARGUMENTS, CPU, FAIL_ON, KERNEL, PARAMETER, Setting, SuiteFile};
use crate::commands::run::Options;
use baremeter_protocol::input::{BadInput, assignment};
use clap::{
    Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, error::ContextKind, parser::ValueSource,
};
use std::{any::TypeId, path::PathBuf};

/// These say which suite to run, so they are no settings of one.
const NOT_SETTINGS: [&str; 3] = ["suite", "shard", "help"];

/// All that was given on the command line, as text. It adds no option, and must come before those that do.
#[derive(Clone, Default)]
pub struct CommandLineText(ArgMatches);

impl FromArgMatches for CommandLineText {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl Args for CommandLineText {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

/// The parser of `run`'s options.
pub struct Parser(Command);

fn takes_a_path(option: &Arg) -> bool {
    option.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

/// A suite is run from its own folder, so a path on the command line must not depend on ours.
fn anchored(option: &Arg, value: &str) -> String {
    let is_path = match option.get_long() {
        Some("qemu") => value.contains('/'),
        Some(CPU | "port") => std::path::Path::new(value).exists(),
        _ => takes_a_path(option) && value != "-",
    };
    let whole = std::path::absolute(value).ok().filter(|_| is_path);
    whole.map_or(value.into(), |path| path.to_string_lossy().into())
}

/// `--cpu A,B`, unless that is one file's name, or one of QEMU's cores with its properties, as in `max,pmu=off`.
pub fn split_cpus(list: &str) -> Vec<&str> {
    let is_one = std::path::Path::new(list).is_file() || list.contains('=');
    if is_one { vec![list] } else { list.split(',').map(str::trim).collect() }
}

impl Parser {
    pub fn new() -> Self {
        let mut command = Options::augment_args(Command::new("run").no_binary_name(true));
        command.build();
        Self(command)
    }

    pub fn keys(&self) -> Vec<String> {
        self.0
            .get_arguments()
            .filter_map(Arg::get_long)
            .filter(|key| !NOT_SETTINGS.contains(key))
            .map(String::from)
            .collect()
    }

    fn option(&self, key: &str) -> Option<&Arg> {
        self.0.get_arguments().find(|option| option.get_long() == Some(key))
    }

    /// Whether the setting's values name files that are read.
    pub fn names_inputs(&self, setting: &Setting) -> bool {
        self.option(&setting.key).is_some_and(takes_a_path)
            && !["log", "junit", "html", "output", "qemu"].contains(&setting.key.as_str())
    }

    /// The options that the user has given, which replace the file's.
    pub fn settings_of(&self, CommandLineText(matches): &CommandLineText) -> Result<Vec<Setting>, BadInput> {
        let mut settings = Vec::new();
        for option in self.0.get_arguments() {
            let Some(key) = option.get_long().or(option.is_last_set().then_some(ARGUMENTS)) else { continue };
            let id = option.get_id().as_str();
            if NOT_SETTINGS.contains(&key)
                || matches!(matches.value_source(id), None | Some(ValueSource::DefaultValue))
            {
                continue;
            }
            let given: Vec<_> =
                matches.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()).collect();
            let setting = |name, values| Setting { key: key.into(), name, values, line: None };
            match key {
                PARAMETER => {
                    for word in &given {
                        let (name, value) = assignment(word)?;
                        settings.push(setting(Some(name.to_lowercase()), vec![value.into()]));
                    }
                }
                CPU => settings.push(setting(
                    None,
                    split_cpus(&given[0]).iter().map(|cpu| anchored(option, cpu)).collect(),
                )),
                _ => {
                    settings.push(setting(None, given.iter().map(|value| anchored(option, value)).collect()));
                }
            }
        }
        Ok(settings)
    }

    fn words_of(&self, setting: &Setting) -> Result<Vec<String>, &'static str> {
        let Setting { key, values, .. } = setting;
        let Some(option) = self.option(key) else { return Ok(Vec::new()) };
        Ok(match (option.get_action(), &values[..]) {
            (ArgAction::SetTrue, [value]) if value == "true" => vec![format!("--{key}")],
            (ArgAction::SetTrue, [value]) if value == "false" => Vec::new(),
            (ArgAction::SetTrue, _) => return Err("expected true or false"),
            (ArgAction::Append, _) | (_, [_]) => {
                values.iter().map(|value| format!("--{key}={value}")).collect()
            }
            _ if matches!(key.as_str(), "cflags" | "rustflags") => {
                let words =
                    shlex::try_join(values.iter().map(String::as_str)).map_err(|_| "a flag has a NUL")?;
                vec![format!("--{key}={words}")]
            }
            _ if matches!(key.as_str(), "core" | "host-cpu") => vec![format!("--{key}={}", values.join(","))],
            _ => return Err("expected one value"),
        })
    }

    /// Leaves out the settings that have a treatment of their own. `line` is blamed if no setting can be.
    pub fn options(
        &mut self,
        file: &SuiteFile,
        settings: &[Setting],
        line: Option<usize>,
    ) -> Result<Options, BadInput> {
        let mut words = Vec::new();
        for setting in settings
            .iter()
            .filter(|setting| ![PARAMETER, CPU, KERNEL, FAIL_ON].contains(&setting.key.as_str()))
        {
            words.extend(
                self.words_of(setting)
                    .map_err(|why| file.at(setting.line, format_args!("{}: {why}", setting.key)))?,
            );
        }
        if let Some(arguments) = settings.iter().find(|setting| setting.key == ARGUMENTS) {
            words.push("--".into());
            words.extend(arguments.values.clone());
        }
        let parsed =
            self.0.try_get_matches_from_mut(words).and_then(|matches| Options::from_arg_matches(&matches));
        parsed.map_err(|error| {
            let blamed = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
            let blamed = settings
                .iter()
                .find(|setting| blamed.split(' ').next() == Some(&format!("--{}", setting.key)));
            let text = error.render().to_string();
            let sentences: Vec<&str> =
                text.split("\n\n").next().unwrap_or_default().split_whitespace().skip(1).collect();
            file.at(blamed.map_or(line, |setting| setting.line), sentences.join(" "))
        })
    }
}
