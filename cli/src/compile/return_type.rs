//! Whether a kernel returns an integer, by its object's debug information. After any other function, `x0` holds
//! only what was left there.

use crate::{
    arguments::Argument,
    places::{Entry, Types},
};
use addr2line::gimli::{self, AttributeValue};
use object::read::archive::ArchiveFile;
use std::collections::{HashMap, HashSet};

/// So many names and qualifiers may stand before a type. A damaged file may have a circle of them.
const MAX_ALIASES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IntegerType {
    pub bits: u32,
    pub is_signed: bool,
}

impl IntegerType {
    /// For a function whose type is not known.
    pub const WHOLE_REGISTER: Self = Self { bits: 64, is_signed: false };

    /// A function may leave anything in the bits of `x0` that its type does not have.
    pub fn value(self, x0: u64) -> i128 {
        let unused = 64 - self.bits;
        if self.is_signed {
            ((x0 << unused) as i64 >> unused).into()
        } else {
            (x0 << unused >> unused).into()
        }
    }

    /// The value as `--returns` would take it. Without a sign, it may be an address in a buffer.
    pub fn show(self, x0: u64) -> String {
        if self == Self::WHOLE_REGISTER {
            Argument::integer(x0).to_string()
        } else {
            self.value(x0).to_string()
        }
    }

    fn of_base_type(entry: &Entry) -> Option<Self> {
        let AttributeValue::Encoding(encoding) = entry.attr_value(gimli::DW_AT_encoding)? else {
            return None;
        };
        let is_signed = match encoding {
            gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => true,
            gimli::DW_ATE_unsigned
            | gimli::DW_ATE_unsigned_char
            | gimli::DW_ATE_boolean
            | gimli::DW_ATE_UTF => false,
            _ => return None,
        };
        let bytes = entry.attr_value(gimli::DW_AT_byte_size)?.udata_value()?;
        (1..=8).contains(&bytes).then(|| Self { bits: 8 * bytes as u32, is_signed })
    }

    fn returned_by<'a>(types: &Types<'a>, unit: usize, function: &Entry<'a>) -> Option<Self> {
        let mut reference = types.follow(unit, function, gimli::DW_AT_type)?;
        for _ in 0..MAX_ALIASES {
            let entry = types.entry(reference)?;
            match entry.tag() {
                gimli::DW_TAG_base_type => return Self::of_base_type(&entry),
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_enumeration_type => {
                    reference = types.follow(reference.0, &entry, gimli::DW_AT_type)?;
                }
                _ => return None,
            }
        }
        None
    }
}

/// By the symbols of the functions that are known to return an integer.
pub type ReturnTypes = HashMap<String, IntegerType>;

fn add_object(all: &mut ReturnTypes, bytes: &[u8]) {
    let Ok(file) = object::File::parse(bytes) else { return };
    Types::visit(&file, gimli::DW_TAG_subprogram, |types, unit, function| {
        let symbol =
            types.text(unit, function, gimli::DW_AT_linkage_name).or_else(|| types.name(unit, function));
        if function.attr_value(gimli::DW_AT_external).is_some() {
            all.extend(symbol.zip(IntegerType::returned_by(types, unit, function)));
        }
    });
}

/// Those of an object, or of these `members` of an archive.
pub fn read(bytes: &[u8], members: &HashSet<&str>) -> ReturnTypes {
    let mut all = ReturnTypes::new();
    let Ok(archive) = ArchiveFile::parse(bytes) else {
        add_object(&mut all, bytes);
        return all;
    };
    for member in archive.members().map_while(Result::ok) {
        if members.contains(&*String::from_utf8_lossy(member.name())) {
            add_object(&mut all, member.data(bytes).unwrap_or_default());
        }
    }
    all
}
