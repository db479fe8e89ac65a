//! Our marked block in a configuration file, as bytes: adds it, and takes it out again.
//!
//! Its second line is a receipt, so that undoing needs nothing but the card. The receipt says which
//! file the block was put in, how many folders were made for it, and, by their checksums, which
//! lines are ours. Every other line in the block is the user's, and is kept.

use super::IMAGE;
use baremeter_protocol::{bad, input::BadInput, wire::CRC32};
use memchr::memmem;
use std::path::Path;

const BEGIN: &str = "# baremeter begin";
/// Follows `BEGIN` when there was no configuration file before.
const MADE_THE_FILE: &str = " (it made this file)";
const RECEIPT: &str = "# receipt:";
const END: &str = "# baremeter end; `baremeter flash --undo` removes this block";
/// What the built-in boards of version 0.1.0 wrote, without a receipt, besides the firmware's name.
const FIRST_LINES: &str = "[all]\narm_64bit=1\nenable_uart=1\nos_check=0\nlabel baremeter\ndefault baremeter";

fn checksum(text: &[u8]) -> String {
    format!("{:06x}", CRC32.checksum(text.trim_ascii()) >> 8)
}

/// The file's name tells it from a copy that the user keeps beside it.
fn checksum_of_name(path: &Path) -> String {
    checksum(path.file_name().unwrap_or_default().to_ascii_lowercase().as_encoded_bytes())
}

/// What would not exist but for us.
#[derive(Clone, Copy)]
pub struct Made {
    pub file: bool,
    pub folders: usize,
}

/// A configuration file, cut around our block.
pub struct Parts<'a> {
    pub above: &'a [u8],
    /// The user's lines inside the block, each with its line end.
    pub added: Vec<&'a [u8]>,
    below: &'a [u8],
    /// The line end that we put before the block.
    separator: &'a [u8],
    pub made: Made,
    /// Whether the block was put in a file of this name. `None` if it does not say.
    pub is_original: Option<bool>,
}

impl<'a> Parts<'a> {
    /// Cuts around the first block. `board_lines` are ours too, if the block has no receipt.
    pub fn of(config: &'a [u8], path: &Path, board_lines: &str) -> Result<Option<Self>, BadInput> {
        let Some(begin) = memmem::find(config, BEGIN.as_bytes()) else { return Ok(None) };
        let lines: Vec<&[u8]> = config[begin..].split_inclusive(|&byte| byte == b'\n').collect();
        let end =
            lines.iter().position(|line| line.trim_ascii().starts_with(END.as_bytes())).ok_or_else(|| {
                bad!(
                    "{} has `{BEGIN}` but not the line that ends the block; remove the block by hand",
                    path.display()
                )
            })?;
        let receipt = lines[..end].iter().find_map(|line| str::from_utf8(line).ok()?.strip_prefix(RECEIPT));
        let field = |name: &str| receipt?.split_whitespace().find_map(|field| field.strip_prefix(name));
        let mut ours: Vec<String> = match field("lines=") {
            Some(checksums) => checksums.split(',').map(String::from).collect(),
            None => {
                FIRST_LINES.lines().chain(board_lines.lines()).map(|line| checksum(line.as_bytes())).collect()
            }
        };
        let is_users = |line: &&[u8]| {
            // Each checksum stands for one line: the user may have repeated it.
            let is_ours =
                ours.iter().position(|own| *own == checksum(line)).map(|at| ours.remove(at)).is_some();
            let boots_us =
                memmem::find(line, IMAGE.as_bytes()).is_some() && !line.trim_ascii().starts_with(b"#");
            !is_ours && !boots_us && !line.starts_with(RECEIPT.as_bytes())
        };
        let separator: &[u8] = if lines[0].ends_with(b"\r\n") { b"\r\n" } else { b"\n" };
        let (above, separator) = config[..begin]
            .strip_suffix(separator)
            .map_or((&config[..begin], &b""[..]), |above| (above, separator));
        let file = memmem::find(lines[0], MADE_THE_FILE.as_bytes()).is_some();
        let folders = field("folders=").and_then(|count| count.parse().ok()).unwrap_or(file.into());
        Ok(Some(Self {
            above,
            added: lines[1..end].iter().copied().filter(is_users).collect(),
            below: &config[begin + lines[..=end].concat().len()..],
            separator,
            made: Made { file, folders },
            is_original: field("file=").map(|name| name == checksum_of_name(path)),
        }))
    }

    /// The file with `kept` where the block was.
    pub fn joined(&self, kept: &[u8]) -> Vec<u8> {
        // The user's own last line above still needs its end, if anything follows it.
        let is_open = !self.above.is_empty() && !self.above.ends_with(b"\n");
        let separator = if is_open && kept.len() + self.below.len() > 0 { self.separator } else { b"" };
        [self.above, separator, kept, self.below].concat()
    }
}

/// The lines of a new block.
pub struct Block {
    pub ours: String,
    /// The user's lines from the block before. They go after our first line.
    pub carried: Vec<u8>,
    pub line_end: &'static str,
}

impl Block {
    /// The configuration at `path`, with this block at its end.
    pub fn after(&self, config: &[u8], path: &Path, made: Made) -> Vec<u8> {
        let checksums: Vec<String> = self.ours.lines().map(|line| checksum(line.as_bytes())).collect();
        let (first, rest) = self.ours.split_once('\n').unwrap_or_default();
        let start = format!(
            "\n{BEGIN}{}\n{RECEIPT} file={} folders={} lines={}\n{first}\n",
            if made.file { MADE_THE_FILE } else { "" },
            checksum_of_name(path),
            made.folders,
            checksums.join(",")
        );
        let [start, end] = [start, format!("{rest}{END}\n")].map(|text| text.replace('\n', self.line_end));
        [config, start.as_bytes(), &self.carried, end.as_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::TestRunner};

    #[test]
    fn any_file_comes_back_byte_for_byte() {
        let files = prop::collection::vec(prop::sample::select(&b"a=\r\n\n #\xff"[..]), 0..12);
        let check = |(config, line_end): (Vec<u8>, &'static str)| {
            let path = Path::new("a.txt");
            let block = Block { ours: "x\n\ny\n".into(), carried: vec![], line_end };
            let flashed = block.after(&config, path, Made { file: false, folders: 0 });
            let parts = Parts::of(&flashed, path, "").unwrap().unwrap();
            prop_assert_eq!(parts.joined(&parts.added.concat()), config);
            Ok(())
        };
        TestRunner::deterministic().run(&(files, prop::sample::select(&["\n", "\r\n"][..])), check).unwrap();
    }
}
