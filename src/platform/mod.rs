//! What a board is: its device tree, its RAM and its page tables.

pub mod board;
pub mod page_set;
pub mod paging;
pub mod ram;
