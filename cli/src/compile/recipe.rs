//! How a kernel was built, as the log records it: each compiler and its flags.

use crate::distinct::distinct;

/// Flags whose value is a path. Those differ between two checkouts, and do not belong in a log that is shared.
const TAKE_A_PATH: [&str; 11] = [
    "-I",
    "-L",
    "-B",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-isysroot",
    "--sysroot",
    "--gcc-toolchain",
    "--remap-path-prefix",
    "-ffile-prefix-map",
];
/// It must fit in a record of the log.
const MAX_LENGTH: usize = 480;

/// Keeps only the last part of an absolute path, which is all of `flag` or follows its `=`.
fn without_folders(flag: &str) -> String {
    let start = if flag.starts_with('/') { Some(0) } else { flag.find("=/").map(|at| at + 1) };
    match start.zip(flag.rsplit_once('/')) {
        Some((start, (_, file))) => format!("{}{file}", &flag[..start]),
        None => flag.into(),
    }
}

pub fn describe(compiler: &str, flags: &[String]) -> String {
    let mut words = vec![compiler.to_owned()];
    let mut flags = flags.iter();
    while let Some(flag) = flags.next() {
        if TAKE_A_PATH.contains(&flag.as_str()) {
            flags.next();
        } else if !TAKE_A_PATH.iter().any(|start| flag.starts_with(start)) {
            words.push(without_folders(flag));
        }
    }
    words.join(" ")
}

/// The recipes of a unit's files, each once, in the characters that a log can hold.
pub fn join<'a>(recipes: impl Iterator<Item = &'a str>) -> String {
    let whole = distinct(recipes).join("; ");
    let text: String = whole.chars().map(|c| if matches!(c, ' '..='~') { c } else { '?' }).collect();
    if text == whole && text.len() <= MAX_LENGTH {
        return text;
    }
    // So that a change in what is left out still shows.
    let checksum = baremeter_protocol::wire::CRC32.checksum(whole.as_bytes());
    format!("{} ...{checksum:08x}", &text[..text.len().min(MAX_LENGTH)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_left_out() {
        let flags = "-O2 -I/home/me/a -I b -include /home/me/config.h -Cprofile-use=/home/me/x.prof -DN=3";
        let flags: Vec<String> = flags.split(' ').map(String::from).collect();
        assert_eq!(describe("gcc 12", &flags), "gcc 12 -O2 -include config.h -Cprofile-use=x.prof -DN=3");
    }

    #[test]
    fn long_recipes_that_differ_only_at_their_ends_still_differ() {
        let [one, other] =
            ["1", "2"].map(|end| join([format!("{}{end}", "-Dx ".repeat(900)).as_str()].into_iter()));
        assert!(one != other && one.len() < MAX_LENGTH + 20);
        assert_eq!(join(["a", "b", "a"].into_iter()), "a; b");
    }
}
