//! Reads a linked kernel into what the firmware takes. Any file gives a unit or a reason.

use super::{
    IntegerType, Snippet, script,
    start_up::{self, RET, Threads},
    symbols,
};
use crate::{places::Variables, program::Executable};
use baremeter_kernels::layout::{CODE, DATA};
use baremeter_protocol::{
    bad,
    caveat::reads_clock,
    input::{BadInput, Size},
    transfer::{HIGH_DATA, LOW_END, MAX_STATIC, UploadHeader},
    wire::CRC32,
};
use baremeter_setup::{Section, flatten, sections};
use object::{Object, ObjectSymbol};
use std::sync::{Arc, OnceLock};

/// The sections that `support/kernel.ld` places.
const PLACED: [&str; 7] = [".text", ".rodata", ".data", ".init_array", ".tdata", ".tbss", ".bss"];

pub struct Unit {
    /// The code, then the data.
    pub bytes: Vec<u8>,
    pub header: UploadHeader,
    /// The file that it was read from, if its debug information is wanted. It is not uploaded.
    pub elf: Vec<u8>,
    /// The compilers and their flags.
    pub recipe: String,
    /// The offset of the function that runs its constructors, if it needs one.
    pub constructors: Option<u32>,
    /// Its code has an instruction that reads the timer or a random number.
    pub has_clock: bool,
    /// The names of those of its kernels that are known to return an integer, each with its type.
    pub return_types: Vec<(String, IntegerType)>,
    /// Every named place in the code, in order, and whether the name is global.
    symbols: Vec<(String, u32, bool)>,
    /// Read from its debug information when they are first needed.
    variables: OnceLock<Arc<Variables>>,
    pub(super) snippet: Option<Snippet>,
    /// For a Linux program, whose `bytes` are its bundle.
    pub executable: Option<Executable>,
}

/// What the linker has to be told, and only a first link shows.
#[derive(Clone, PartialEq)]
pub struct Layout {
    /// Sections with names of the user's own, by their flags.
    pub read_only: Vec<String>,
    pub writable: Vec<String>,
    pub least_data_address: u64,
    /// Several cores will run it at once, and need this much for their thread-local variables.
    pub is_threaded: bool,
    pub thread_room: u64,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            read_only: Vec::new(),
            writable: Vec::new(),
            least_data_address: DATA,
            is_threaded: false,
            thread_room: 0,
        }
    }
}

pub enum Loaded {
    Unit(Box<Unit>),
    LinkAgain(Layout),
}

impl Layout {
    fn with_places_for(mut self, sections: &[Section]) -> Result<Self, BadInput> {
        if sections.iter().any(|section| section.writable && section.executable) {
            return Err(bad!(
                "has a section that is both writable and executable, which a kernel's memory never is"
            ));
        }
        for Section { name, writable, .. } in
            sections.iter().filter(|section| !PLACED.contains(&section.name))
        {
            if [".rela", ".iplt"].iter().any(|start| name.starts_with(start)) {
                return Err(bad!(
                    "calls a function that chooses its code at run time (an ifunc); link one of its choices instead"
                ));
            }
            if !script::is_plain(name) {
                return Err(bad!("has a section {name}, whose name a linker script cannot hold"));
            }
            let list = if *writable { &mut self.writable } else { &mut self.read_only };
            if !list.iter().any(|known| known == name) {
                list.push((*name).into());
            }
        }
        Ok(self)
    }
}

/// How far the sections reach from `base`. `None` if one starts before it or on another.
fn extent(sections: &[&Section], base: u64) -> Option<u64> {
    let end = sections.iter().try_fold(base, |end, section| {
        section.address.checked_add(section.size).filter(|_| section.address >= end)
    })?;
    Some(end - base)
}

impl Unit {
    /// `heap` is its size if the code uses one. An error continues a sentence that starts with the file's name.
    pub fn load(elf: &[u8], heap: u64, layout: &Layout) -> Result<Loaded, BadInput> {
        let damaged = || bad!("was linked into a file that makes no sense");
        let file = object::File::parse(elf).map_err(|_| damaged())?;
        let mut sections = sections(&file).map_err(|_| damaged())?;
        sections.retain(|section| section.size > 0);
        sections.sort_by_key(|section| section.address);
        let threads = Threads::of(&sections, layout.is_threaded);
        let thread_room = threads.as_ref().map_or(0, Threads::room);
        let better = Layout { thread_room, ..layout.clone() }.with_places_for(&sections)?;
        if better != *layout {
            return Ok(Loaded::LinkAgain(better));
        }
        let address_of = |name| file.symbol_by_name(name).map(|symbol| symbol.address());
        // The list of constructors lies behind the variables, whatever its flags say.
        let is_variable = |section: &&Section| section.writable || section.name == ".init_array";
        let (variables, constants): (Vec<_>, Vec<_>) = sections.iter().partition(is_variable);
        let data_address = address_of("__baremeter_data").ok_or_else(damaged)?;
        let (code_size, static_size) =
            extent(&constants, CODE).zip(extent(&variables, data_address)).ok_or_else(damaged)?;
        let static_size =
            static_size.max(threads.as_ref().map_or(0, |threads| threads.end().saturating_sub(data_address)));
        let heap = if address_of("__baremeter_heap").is_some() { heap } else { 0 };
        let total = code_size.saturating_add(static_size);
        if total > MAX_STATIC {
            return Err(bad!("takes {total} bytes with its data, and the limit is {}", Size(MAX_STATIC)));
        }
        if data_address < HIGH_DATA && data_address + static_size > LOW_END {
            return Ok(Loaded::LinkAgain(Layout { least_data_address: HIGH_DATA, ..better }));
        }

        let mut instructions = constants
            .iter()
            .filter(|section| section.executable)
            .flat_map(|section| section.bytes.as_chunks().0);
        let has_clock = instructions.any(|bytes| reads_clock(u32::from_le_bytes(*bytes)));
        let mut bytes = flatten(constants, CODE);
        // Only the start-up function reads the list of constructors, and it is given them here.
        let mut data =
            flatten(variables.into_iter().filter(|section| section.name != ".init_array"), data_address);
        if !bytes.starts_with(&RET.to_le_bytes()) {
            return Err(damaged());
        }
        bytes.resize((code_size as usize).next_multiple_of(4), 0);
        let constructors =
            start_up::append(&mut bytes, &sections, threads.as_ref(), address_of("__baremeter_hwcap"));
        if let Some(threads) = &threads {
            threads.fill_in(&mut data, data_address);
        }
        // The heap and the C++ library take locks unless this flag is set.
        let flag = address_of("__libc_single_threaded").filter(|_| layout.is_threaded);
        if let Some(flag) = flag.and_then(|flag| data.get_mut(flag.checked_sub(data_address)? as usize)) {
            *flag = 0;
        }
        let code = bytes.len() as u64;
        bytes.extend(&data);
        let data = data.len() as u64;
        let crc = CRC32.checksum(&bytes);
        let header = UploadHeader { code, data, zeros: static_size - data, heap, data_address, crc };
        let header = header.check().map_err(|why| bad!("cannot be loaded: {why}"))?;
        let offset =
            |symbol: &object::Symbol| symbol.address().checked_sub(CODE).filter(|&offset| offset < code);
        let mut symbols: Vec<_> = symbols::in_code(&file)
            .filter_map(|(symbol, name)| Some((name.to_owned(), offset(&symbol)? as u32, symbol.is_global())))
            .collect();
        symbols.sort_by_key(|symbol| symbol.1);
        Ok(Loaded::Unit(Box::new(Self {
            bytes,
            header,
            elf: Vec::new(),
            recipe: String::new(),
            constructors,
            has_clock,
            return_types: Vec::new(),
            symbols,
            variables: OnceLock::new(),
            snippet: None,
            executable: None,
        })))
    }

    /// The firmware keeps a bundle where it would keep a kernel's code.
    pub fn of_program(bundle: Vec<u8>, recipe: String, executable: Executable) -> Self {
        Self { recipe, executable: Some(executable), ..Self::of_code(bundle) }
    }

    /// Machine code that has no data and no names.
    pub fn of_code(bytes: Vec<u8>) -> Self {
        let crc = CRC32.checksum(&bytes);
        Self {
            header: UploadHeader {
                code: bytes.len() as u64,
                data: 0,
                zeros: 0,
                heap: 0,
                data_address: HIGH_DATA,
                crc,
            },
            bytes,
            elf: Vec::new(),
            recipe: String::new(),
            constructors: None,
            has_clock: false,
            return_types: Vec::new(),
            symbols: Vec::new(),
            variables: OnceLock::new(),
            snippet: None,
            executable: None,
        }
    }

    /// The RAM that the firmware needs for it.
    pub fn ram(&self) -> u64 {
        let of_program =
            |program: &Executable| program.memory + program.output_limits.map(u64::from).iter().sum::<u64>();
        self.header.sent()
            + self.header.variables()
            + self.header.heap
            + self.executable.as_ref().map_or(0, of_program)
    }

    /// The offset of a symbol. Another file's `static` function may have the same name as a global one.
    pub fn symbol(&self, name: &str) -> Option<u32> {
        self.symbols
            .iter()
            .filter(|symbol| symbol.0 == name)
            .max_by_key(|symbol| symbol.2)
            .map(|symbol| symbol.1)
    }

    pub fn function(&self, name: &str) -> Result<u32, BadInput> {
        let offset = self.symbol(name).filter(|offset| offset.is_multiple_of(4));
        offset.ok_or_else(|| bad!("{name} does not start with an instruction"))
    }

    /// The ELF file that has its variables, and how far above its linked addresses that is loaded.
    pub fn main_file(&self) -> (&[u8], u64) {
        self.executable.as_ref().map_or((&self.elf, 0), Executable::main_file)
    }

    pub fn variables(&self) -> Arc<Variables> {
        let (elf, bias) = self.main_file();
        self.variables.get_or_init(|| Arc::new(Variables::of(elf, bias))).clone()
    }

    pub fn is_snippet(&self) -> bool {
        self.snippet.is_some()
    }

    /// The address itself, but in a snippet that of the same instruction in the first copy. `None` outside the copies.
    pub fn fold(&self, address: u64) -> Option<u64> {
        match &self.snippet {
            Some(snippet) => {
                snippet.in_first_copy(self, (address - CODE) as u32).map(|offset| CODE + u64::from(offset))
            }
            None => Some(address),
        }
    }

    /// Where in the user's code an address is, if it is there.
    pub fn place(&self, pc: u64) -> Option<String> {
        let offset = pc.checked_sub(CODE).filter(|&offset| offset < self.header.code)? as u32;
        let in_snippet = self.snippet.as_ref().and_then(|snippet| snippet.place(self, offset));
        in_snippet.or_else(|| {
            let (name, start, _) = self.symbols.iter().rfind(|symbol| symbol.1 <= offset)?;
            Some(format!("{}+{:#x}", symbols::demangle(name), offset - start))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use object::{
        build::elf::{Builder, SectionData},
        elf,
    };
    use proptest::{prelude::*, sample::Index};

    /// A file as the linker makes it: the empty kernel, a function, a variable and a constructor.
    fn linked() -> Vec<u8> {
        let mut builder = Builder::new(object::Endianness::Little, true);
        builder.header.e_type = elf::ET_EXEC;
        builder.header.e_machine = elf::EM_AARCH64;
        let mut add = |name: &'static str, kind, flags, address, data| {
            let section = builder.sections.add();
            section.name = name.into();
            section.sh_type = kind;
            section.sh_flags = flags;
            section.sh_addr = address;
            section.sh_addralign = 8;
            section.data = data;
            section.id()
        };
        let code = elf::SHF_ALLOC | elf::SHF_EXECINSTR;
        let data = elf::SHF_ALLOC | elf::SHF_WRITE;
        let none = Default::default();
        let bytes = |bytes: Vec<u8>| SectionData::Data(bytes.into());
        let text = add(".text", elf::SHT_PROGBITS, code, CODE, bytes(RET.to_le_bytes().repeat(17)));
        let variables = add(".data", elf::SHT_PROGBITS, data, DATA, bytes(vec![7; 8]));
        add(".init_array", elf::SHT_PROGBITS, data, DATA + 8, bytes((CODE + 64).to_le_bytes().into()));
        add(".bss", elf::SHT_NOBITS, data, DATA + 16, SectionData::UninitializedData(100));
        add(".symtab", elf::SHT_SYMTAB, none, 0, SectionData::Symbol);
        add(".strtab", elf::SHT_STRTAB, none, 0, SectionData::String);
        add(".shstrtab", elf::SHT_STRTAB, none, 0, SectionData::SectionString);
        for (name, section, address) in [("f", text, CODE + 64), ("__baremeter_data", variables, DATA)] {
            let symbol = builder.symbols.add();
            symbol.name = name.into();
            symbol.section = Some(section);
            symbol.st_value = address;
        }
        let mut bytes = Vec::new();
        builder.write(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_constructor_is_called_from_behind_the_code() {
        let Ok(Loaded::Unit(unit)) = Unit::load(&linked(), 0, &Layout::default()) else { panic!("it loads") };
        assert_eq!((unit.symbol("f"), unit.constructors), (Some(64), Some(68)));
        assert_eq!([unit.header.code, unit.header.data, unit.header.zeros], [68 + 24, 8, 108]);
        assert_eq!(unit.bytes[80..84], 0x97ff_fffcu32.to_le_bytes(), "bl . - 16");
    }

    proptest! {
        #![proptest_config(crate::seeded(4000))]

        #[test]
        fn a_damaged_file_gives_a_unit_that_fits_or_a_reason(edits in prop::collection::vec((any::<Index>(), prop_oneof![Just(0u8), Just(0xff), any::<u8>()]), 1..5)) {
            let mut file = linked();
            for (at, new) in edits.iter() {
                *at.get_mut(&mut file) = *new;
            }
            symbols::Exports::of(&file, |_| true).ok();
            if let Ok(Loaded::Unit(unit)) = Unit::load(&file, 4096, &Layout::default()) {
                prop_assert_eq!((unit.header.check(), unit.header.sent()), (Ok(unit.header), unit.bytes.len() as u64));
                unit.place(CODE + 64);
            }
        }
    }
}
