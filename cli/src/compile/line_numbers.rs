//! Gives assembly the line numbers that the assembler inside `rustc` would leave out.

use std::path::Path;

/// A compilation unit of DWARF 4 that has nothing but its line table. Without one, no reader looks for the table.
const UNIT: &str = "
.section .debug_abbrev
.Lbaremeter_abbreviations: .byte 1, 0x11, 0, 0x10, 0x17, 0, 0, 0
.section .debug_info
.long 12
.short 4
.long .Lbaremeter_abbreviations
.byte 8, 1
.long .Lbaremeter_lines
.section .debug_line
.Lbaremeter_lines:
";

/// The preprocessor's marker, `# 12 "file"`, which gives the number and the file of the line below it.
pub fn marker(line: &str) -> Option<(usize, &str)> {
    let (number, rest) = line.strip_prefix("# ")?.split_once(" \"")?;
    Some((number.parse().ok()?, rest.rsplit_once('"')?.0))
}

/// Whether a line may hold an instruction or use a macro. Other directives stay at the start of their lines.
fn may_be_code(line: &str) -> bool {
    let is_label = |word: &&str| word.ends_with(':');
    let first = line.split_whitespace().find(|word| !is_label(word)).unwrap_or_default();
    first.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == '\\')
        || matches!(first, ".inst" | ".include")
}

/// A path as it stands inside a string of the assembler's, or of the preprocessor's.
fn escaped(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'/' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(escape).collect()
}

/// The `text` of the file at `path`, with a `.loc` on each line of code. `None` if it has those already.
pub fn add(text: &str, path: &Path) -> Option<String> {
    if text.lines().any(|line| line.split_whitespace().next() == Some(".loc")) {
        return None;
    }
    let own = escaped(path);
    let here = escaped(&std::env::current_dir().ok()?);
    let mut files = vec![own.as_str()];
    let mut file = own.as_str();
    let mut number = 1;
    let mut numbered = String::new();
    for line in text.lines() {
        if may_be_code(line) {
            files.extend((!files.contains(&file)).then_some(file));
            let index = files.iter().position(|&known| known == file)?;
            numbered += &format!(".loc {} {number}; ", index + 1);
        }
        numbered.extend([line, "\n"]);
        (number, file) = marker(line).unwrap_or((number + 1, file));
    }
    let declared: String = (1..)
        .zip(files)
        .map(|(index, file)| format!(".file {index} \"{}\"\n", Path::new(&here).join(file).display()))
        .collect();
    Some(format!("{UNIT}.text\n{declared}{numbered}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_gets_its_file_and_line_and_other_lines_stay_as_they_are() {
        let text = "f:\n1: nop\n# comment\n.endm\n# 7 \"/b\"\n  ret\n";
        let expected = ".file 1 \"/\\042\"\n.file 2 \"/b\"\nf:\n.loc 1 2; 1: nop\n# comment\n.endm\n# 7 \"/b\"\n.loc 2 7;   ret\n";
        assert_eq!(add(text, "/\"".as_ref()).unwrap().split_once(".text\n").unwrap().1, expected);
        assert_eq!(add(".loc 1 5\nnop", "/a".as_ref()), None);
    }
}
