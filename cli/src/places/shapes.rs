//! The fields of a type, by DWARF.

use super::source::{Reader, dwarf_sections};
use addr2line::gimli::{
    self, AttributeValue, DebuggingInformationEntry, Dwarf, LittleEndian, Unit, UnitOffset,
};
use std::{collections::HashMap, sync::Arc};

/// A type that is nested more deeply than this is not taken apart.
const MAX_NESTING: usize = 32;
const POINTER_SIZE: u64 = 8;

pub struct Field {
    pub offset: u64,
    /// `None` for a base class, and for the inside of a wrapper.
    pub name: Option<String>,
    pub shape: Arc<Shape>,
}

pub enum Parts {
    None,
    Fields(Vec<Field>),
    Elements(Arc<Shape>),
}

pub struct Shape {
    pub size: u64,
    pub parts: Parts,
}

impl Shape {
    pub fn plain(size: u64) -> Arc<Self> {
        Arc::new(Self { size, parts: Parts::None })
    }

    /// The way to the byte at `offset`, such as `.slots[3].key`. Without indices it is `.slots[].key`.
    pub fn path(&self, offset: u64, has_indices: bool) -> String {
        match &self.parts {
            Parts::None => String::new(),
            Parts::Fields(fields) => {
                let holds =
                    |field: &&Field| offset.checked_sub(field.offset).is_some_and(|at| at < field.shape.size);
                let Some(field) = fields.iter().find(holds) else { return String::new() };
                let step = field.name.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
                step + &field.shape.path(offset - field.offset, has_indices)
            }
            Parts::Elements(element) => {
                let rest = element.path(offset % element.size, has_indices);
                match (has_indices, rest.is_empty()) {
                    (true, _) => format!("[{}]{rest}", offset / element.size),
                    (false, true) => rest,
                    (false, false) => format!("[]{rest}"),
                }
            }
        }
    }

    /// Adds where each of its stretches starts, and the distance at which the same field recurs in it.
    pub fn add_stretches(&self, start: u64, stretches: &mut Vec<(u64, u64)>) {
        match &self.parts {
            Parts::None => stretches.push((start, 1)),
            Parts::Fields(fields) => {
                stretches.push((start, 1));
                for field in fields {
                    let start = start.wrapping_add(field.offset);
                    field.shape.add_stretches(start, stretches);
                    stretches.push((start.wrapping_add(field.shape.size), 1));
                }
            }
            Parts::Elements(element) => match element.parts {
                Parts::Fields(_) => stretches.push((start, element.size)),
                Parts::None | Parts::Elements(_) => element.add_stretches(start, stretches),
            },
        }
    }
}

pub type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;
/// A unit's index, and an entry in it.
pub type Reference = (usize, UnitOffset);

pub struct Types<'a> {
    pub dwarf: &'a Dwarf<Reader<'a>>,
    pub units: &'a [Unit<Reader<'a>>],
    known: HashMap<Reference, Option<Arc<Shape>>>,
}

fn number(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    entry.attr_value(name)?.udata_value()
}

impl Types<'_> {
    /// Calls `each` with every entry of this kind, and with the index of its unit. What is damaged is left out.
    pub fn visit(
        file: &object::File,
        tag: gimli::DwTag,
        mut each: impl for<'a> FnMut(&mut Types<'a>, usize, &Entry<'a>),
    ) {
        let Ok(sections) = dwarf_sections(file) else { return };
        let dwarf = sections.borrow(|bytes| Reader::new(bytes, LittleEndian));
        let mut headers = dwarf.units();
        let units: Vec<_> = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok()).collect();
        let mut types = Types { dwarf: &dwarf, units: &units, known: HashMap::new() };
        for (index, unit) in units.iter().enumerate() {
            let mut entries = unit.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                if entry.tag() == tag {
                    each(&mut types, index, entry);
                }
            }
        }
    }
}

impl<'a> Types<'a> {
    pub fn entry(&self, (unit, offset): Reference) -> Option<Entry<'a>> {
        self.units[unit].entry(offset).ok()
    }

    pub fn text(&self, unit: usize, entry: &Entry<'a>, attribute: gimli::DwAt) -> Option<String> {
        let text = self.dwarf.attr_string(&self.units[unit], entry.attr_value(attribute)?).ok()?;
        Some(text.to_string_lossy().into())
    }

    pub fn name(&self, unit: usize, entry: &Entry<'a>) -> Option<String> {
        self.text(unit, entry, gimli::DW_AT_name)
    }

    /// The entry that an attribute refers to. After link-time optimisation it may be in another unit.
    pub fn follow(&self, unit: usize, entry: &Entry<'a>, name: gimli::DwAt) -> Option<Reference> {
        match entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => Some((unit, offset)),
            AttributeValue::DebugInfoRef(offset) => (self.units.iter().enumerate())
                .find_map(|(index, unit)| Some((index, offset.to_unit_offset(&unit.header)?))),
            _ => None,
        }
    }

    fn children(&self, (unit, offset): Reference) -> Option<Vec<Entry<'a>>> {
        let mut tree = self.units[unit].entries_tree(Some(offset)).ok()?;
        let mut children = tree.root().ok()?.children();
        let mut all = Vec::new();
        while let Some(child) = children.next().ok()? {
            all.push(child.entry().clone());
        }
        Some(all)
    }

    /// That of an entry's type.
    pub fn shape_of(&mut self, unit: usize, entry: &Entry<'a>, nesting: usize) -> Option<Arc<Shape>> {
        let reference = self.follow(unit, entry, gimli::DW_AT_type).filter(|_| nesting < MAX_NESTING)?;
        if let Some(known) = self.known.get(&reference) {
            return known.clone();
        }
        // A damaged file may have a type inside itself.
        self.known.insert(reference, None);
        let shape = self.read(reference, nesting + 1);
        self.known.insert(reference, shape.clone());
        shape
    }

    fn read(&mut self, reference: Reference, nesting: usize) -> Option<Arc<Shape>> {
        let unit = reference.0;
        let entry = self.entry(reference)?;
        let size = number(&entry, gimli::DW_AT_byte_size);
        match entry.tag() {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => {
                let name = self.name(unit, &entry).unwrap_or_default();
                let is_any_of = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
                // To their users, an atomic of Rust or C++ is a number, and a cell is what it holds.
                if is_any_of(&["Atomic", "atomic<"]) && size? <= 16 {
                    return size.map(Shape::plain);
                }
                let is_wrapper = is_any_of(&["UnsafeCell<", "Cell<", "array<"]);
                let mut fields = Vec::new();
                for member in self.children(reference)? {
                    let offset = number(&member, gimli::DW_AT_data_member_location);
                    if let Some((offset, shape)) =
                        offset.and_then(|at| Some((at, self.shape_of(unit, &member, nesting)?)))
                    {
                        fields.push(Field {
                            offset,
                            name: self.name(unit, &member).filter(|_| !is_wrapper),
                            shape,
                        });
                    }
                }
                fields.sort_by_key(|field| field.offset);
                Some(Arc::new(Shape { size: size?, parts: Parts::Fields(fields) }))
            }
            gimli::DW_TAG_array_type => {
                let mut shape = self.shape_of(unit, &entry, nesting).filter(|element| element.size > 0)?;
                for dimension in self.children(reference)?.iter().rev().take(MAX_NESTING) {
                    let by_bound = || number(dimension, gimli::DW_AT_upper_bound)?.checked_add(1);
                    let count =
                        number(dimension, gimli::DW_AT_count).or_else(by_bound).filter(|&count| count > 0)?;
                    shape = Arc::new(Shape {
                        size: shape.size.checked_mul(count)?,
                        parts: Parts::Elements(shape),
                    });
                }
                Some(shape)
            }
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type => Some(Shape::plain(POINTER_SIZE)),
            // A name or a qualifier has no size of its own.
            _ => size.map(Shape::plain).or_else(|| self.shape_of(unit, &entry, nesting)),
        }
    }
}
