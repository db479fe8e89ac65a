//! Names the kernels of one command. Gates compare results by name, so a name comes from a kernel's
//! signature and its file, and never from its position.

use super::symbols::Function;
use baremeter_protocol::{
    name::{MAX_NAME, is_name_char},
    wire::CRC32,
};
use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

/// A function, and its file as the user wrote it.
pub type Named<'a> = (&'a Path, &'a Function);

/// A name that can go into commands and logs, with room for `suffix`.
pub fn label(text: &str, suffix: &str) -> String {
    let characters = text.chars().map(|c| if is_name_char(c) { c } else { '_' });
    characters.take(MAX_NAME - suffix.len()).chain(suffix.chars()).collect()
}

/// The names that a kernel could have, the shortest first.
fn candidates((path, function): Named) -> [String; 4] {
    let own = function.label();
    let with_file = format!("{}:{own}", path.file_stem().unwrap_or_default().display());
    let with_folder = match path.parent().and_then(Path::file_name) {
        Some(folder) => format!("{}.{with_file}", folder.display()),
        None => with_file.clone(),
    };
    let checksum = CRC32.checksum(format!("{}:{}", path.display(), function.symbol).as_bytes());
    [
        label(&own, ""),
        label(&with_file, ""),
        label(&with_folder, ""),
        label(&with_file, &format!(".{checksum:08x}")),
    ]
}

/// For each kernel, the shortest name that no other could have, and that none of the `built_ins` has.
pub fn distinct(kernels: &[Named], built_ins: &[&str]) -> Vec<String> {
    let all: Vec<[String; 4]> = kernels.iter().map(|&kernel| candidates(kernel)).collect();
    // The last candidate tells a kernel from any other, but not from itself named twice.
    let mut claims: HashMap<&str, HashSet<&str>> = HashMap::new();
    for names in &all {
        for name in names {
            claims.entry(name).or_default().insert(&names[3]);
        }
    }
    let is_free = |name: &&String| claims[name.as_str()].len() == 1 && !built_ins.contains(&name.as_str());
    all.iter().map(|names| names.iter().find(is_free).unwrap_or(&names[3]).clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(kernels: &[(&str, &str)]) -> Vec<String> {
        let function =
            |name: &str| Function { symbol: name.into(), name: name.into(), ..Function::default() };
        let functions: Vec<Function> = kernels.iter().map(|(_, name)| function(name)).collect();
        let paths = kernels.iter().map(|(path, _)| Path::new(path));
        distinct(&paths.zip(&functions).collect::<Vec<_>>(), &["loads"])
    }

    #[test]
    fn namesakes_are_told_apart_by_their_files_in_any_order() {
        let mut kernels = [("a/k.c", "f"), ("b/k.c", "f"), ("j.c", "f"), ("j.c", "g"), ("j.c", "loads")];
        let mut expected = ["a.k:f", "b.k:f", "j:f", "g", "j:loads"];
        assert_eq!(names(&kernels), expected);
        kernels.reverse();
        expected.reverse();
        assert_eq!(names(&kernels), expected);
        assert_eq!(names(&[("k.c", "f"), ("k.c", "f")]), ["f", "f"]);
    }

    #[test]
    fn names_that_differ_only_past_the_limit_still_differ() {
        let [one, other] = [1, 2].map(|end| format!("{}{end}", "f".repeat(MAX_NAME)));
        let names = names(&[("k.c", &one), ("k.c", &other), ("k.S", &one)]);
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), 3);
        assert!(names.iter().all(|name| name.len() == MAX_NAME));
    }
}
