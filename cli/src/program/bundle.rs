//! Puts a program together with all that it may read, as the firmware takes it.

use super::{ProgramOptions, elf::Elf, libraries::Libraries};
use crate::files;
use baremeter_kernels::layout::{CHUNK, PAGE};
use baremeter_protocol::{
    bad,
    input::{BadInput, Size},
    process::{
        File, FilePlace, LOWEST_ADDRESS, MAX_ARGUMENTS, MAX_FILES, MAX_PATH, MMAP_END, Manifest, PIE_ADDRESS,
        STACK, Segment, StartUp, WORKING_FOLDER, absolute_path,
    },
    wire::CRC32,
};
use std::{collections::BTreeMap, ops::Range, os::unix::ffi::OsStrExt, path::Path};

/// The most bytes of a program, its libraries and its files together.
const MAX_CONTENTS: u64 = 240 << 20;
/// Of its arguments and its environment together.
const MAX_STRINGS: usize = 1 << 20;
/// A loader that is built for any of these looks there by itself.
const LIBRARY_FOLDERS: [&str; 3] = ["/lib/aarch64-linux-gnu", "/lib64", "/lib"];

/// The files of a bundle.
#[derive(Default)]
pub struct Contents {
    bytes: Vec<u8>,
    ranges: Vec<Range<u32>>,
    /// By absolute path, the index of a content.
    paths: BTreeMap<Vec<u8>, u16>,
    standard_input: Option<u16>,
    /// So many of the bytes are those of the program and its libraries.
    code_length: usize,
}

impl Contents {
    fn add(&mut self, bytes: &[u8], name: &Path) -> Result<u16, BadInput> {
        let start = self.bytes.len();
        if (start + bytes.len()) as u64 > MAX_CONTENTS {
            return Err(bad!(
                "{}: a program and its files may have {} together",
                name.display(),
                Size(MAX_CONTENTS)
            ));
        }
        self.bytes.extend(bytes);
        self.ranges.push(start as u32..self.bytes.len() as u32);
        Ok(self.ranges.len() as u16 - 1)
    }

    fn name(&mut self, path: &[u8], content: u16) -> Result<(), BadInput> {
        let whole = absolute_path(WORKING_FOLDER, path);
        if whole.len() >= MAX_PATH || self.paths.len() == MAX_FILES {
            let path = String::from_utf8_lossy(path);
            return Err(bad!(
                "{path}: a program may have {MAX_FILES} files, whose paths have fewer than {MAX_PATH} bytes"
            ));
        }
        self.paths.insert(whole, content);
        Ok(())
    }

    /// Adds the ELF files first, so that each one's index among them is its content's. Returns them.
    pub fn add_code(
        &mut self,
        program: Elf,
        own_path: &[u8],
        libraries: Option<Libraries>,
    ) -> Result<Vec<Elf>, BadInput> {
        let content = self.add(program.loaded_bytes(), &program.path)?;
        self.name(own_path, content)?;
        let loader_path = program.loader.clone().unwrap_or_default();
        let mut all = vec![program];
        if let Some(Libraries { loader, all: libraries }) = libraries {
            let content = self.add(loader.loaded_bytes(), &loader.path)?;
            self.name(loader_path.as_bytes(), content)?;
            all.push(loader);
            for library in libraries {
                let content = self.add(library.elf.loaded_bytes(), &library.elf.path)?;
                for folder in LIBRARY_FOLDERS {
                    let path = if library.name.contains('/') {
                        library.name.clone()
                    } else {
                        format!("{folder}/{}", library.name)
                    };
                    self.name(path.as_bytes(), content)?;
                }
                all.push(library.elf);
            }
        }
        self.code_length = self.bytes.len();
        Ok(all)
    }

    /// Each under the path by which the user has named it.
    pub fn add_inputs(&mut self, options: &ProgramOptions) -> Result<(), BadInput> {
        for named in options.files.iter().cloned().chain(options.files_among_arguments()) {
            for entry in walkdir::WalkDir::new(&named).follow_links(true).sort_by_file_name() {
                let entry = entry.map_err(|error| bad!("--file: {error}"))?;
                let path = entry.path().as_os_str().as_bytes();
                // Inside a folder, a pipe or a device would never end.
                let is_wanted =
                    entry.file_type().is_file() || (entry.depth() == 0 && !entry.file_type().is_dir());
                if is_wanted && !self.paths.contains_key(&absolute_path(WORKING_FOLDER, path)) {
                    let content = self.add(&files::read(entry.path(), MAX_CONTENTS)?, entry.path())?;
                    self.name(path, content)?;
                }
            }
        }
        if let Some(path) = &options.stdin {
            let real = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
            self.standard_input = Some(self.add(&files::read(real, MAX_CONTENTS)?, path)?);
        }
        Ok(())
    }

    /// Stands in a log for all that the program is given, which may be private. `None` if it is given nothing.
    pub fn checksum_of_input(&self, manifest: &Manifest) -> Option<u32> {
        let strings = [&manifest.arguments[1..], &manifest.environment].concat();
        let input = &self.bytes[self.code_length..];
        let mut digest = CRC32.digest();
        digest.update(&strings.join(&0));
        digest.update(input);
        (!strings.is_empty() || !input.is_empty()).then(|| digest.finalize())
    }

    /// `manifest` has all but the files.
    pub fn bundle(&self, manifest: Manifest) -> Result<Vec<u8>, BadInput> {
        let strings = || manifest.arguments.iter().chain(&manifest.environment);
        if strings().count() > MAX_ARGUMENTS
            || strings().map(|string| string.len()).sum::<usize>() > MAX_STRINGS
        {
            let size = Size(MAX_STRINGS as u64);
            return Err(bad!(
                "a program may have {MAX_ARGUMENTS} arguments and variables, of {size} together"
            ));
        }
        let manifest = Manifest {
            contents: self.ranges.clone(),
            files: self.paths.iter().map(|(path, &content)| File { path, content }).collect(),
            standard_input: self.standard_input,
            ..manifest
        };
        Ok([&manifest.encode()[..], &self.bytes].concat())
    }
}

/// Where the program and its loader go, as Linux would put them. `files` are as [`Contents::add_code`] returns
/// them, and `memory` is the most that the program may use.
pub fn lay_out(files: &[Elf], memory: u64) -> Result<(Vec<Segment>, StartUp), BadInput> {
    let program = &files[0];
    let name = program.path.display();
    if program.loader.is_none()
        && program.is_position_independent
        && (program.own_name.is_some() || !program.needed.is_empty())
    {
        return Err(bad!(
            "{name} is a shared library; name a function of it in a program that uses it, as PROGRAM:function"
        ));
    }
    let moved_by = if program.is_position_independent { PIE_ADDRESS } else { 0 };
    let mut segments = Vec::new();
    let mut place = |content: u16, moved_by: u64| {
        let file = &files[usize::from(content)];
        let moved = |segment: &Segment| Segment {
            address: segment.address + moved_by,
            from: FilePlace { content, ..segment.from },
            ..*segment
        };
        segments.extend(file.segments.iter().map(moved));
        let is_valid =
            file.offset_of(file.entry).is_some() && segments.iter().all(|own| own.address >= LOWEST_ADDRESS);
        if is_valid {
            Ok(file.entry + moved_by)
        } else {
            Err(bad!("{} is a damaged ELF file: it starts where nothing can be loaded", file.path.display()))
        }
    };
    let entry = place(0, moved_by)?;
    let mut start_up = StartUp {
        first_instruction: entry,
        entry,
        loader: 0,
        program_headers: program.address_of(program.program_headers).map_or(0, |address| address + moved_by),
        program_header_count: program.program_header_count,
        program_break: (program.end() + moved_by).next_multiple_of(PAGE),
    };
    if program.loader.is_some() {
        start_up.loader = MMAP_END - files[1].end().next_multiple_of(64 << 10);
        start_up.first_instruction = place(1, start_up.loader)?;
    }
    let needed = segments.iter().map(|segment| segment.memory_size).sum::<u64>() + (STACK.end - STACK.start);
    if needed > memory {
        let needed = Size(needed.next_multiple_of(CHUNK));
        return Err(bad!(
            "{name} needs {needed} for its code, its variables and its stack, and may use {}; see --heap",
            Size(memory)
        ));
    }
    Ok((segments, start_up))
}
