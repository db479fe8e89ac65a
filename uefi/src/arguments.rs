//! Finds the firmware's boot arguments in UEFI's load options.

use alloc::{string::String, vec::Vec};

/// The words that are ours, with spaces between them.
///
/// Load options have no fixed format. The shell passes its command line in UCS-2, `efibootmgr` stores ASCII
/// unless it is told otherwise, and a boot entry that the firmware has made itself may hold binary data.
pub fn in_load_options(options: &[u8]) -> String {
    let end = options.chunks(2).position(|unit| unit == [0, 0]).map_or(options.len(), |units| 2 * units);
    // Without its zero bytes, ASCII in UCS-2 is ASCII.
    let bytes: Vec<u8> = options[..end].iter().copied().filter(|&byte| byte != 0).collect();
    let words = bytes.split(|&byte| !byte.is_ascii_graphic() || byte == b'"').flat_map(str::from_utf8);
    // The shell's first word is the application's name, which may be `baremeter.efi`.
    let is_ours =
        |word: &&str| word.starts_with("baremeter.") && !word.to_ascii_lowercase().ends_with(".efi");
    words.filter(is_ours).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn ucs2(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn our_words_are_found_however_the_options_were_stored() {
        let wanted = "baremeter.noautorun baremeter.console=sbsa,0x1000";
        for options in [
            wanted.into(),
            ucs2(wanted),
            ucs2("baremeter.EFI  baremeter.noautorun quiet \"baremeter.console=sbsa,0x1000\"\0baremeter.kvm"),
            ucs2(&format!("\u{feff}{wanted}\r\n")),
        ] {
            assert_eq!(in_load_options(&options), wanted);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn binary_options_hold_no_argument(options in prop::collection::vec(any::<u8>(), 0..64)) {
            prop_assert_eq!(in_load_options(&options), "");
        }
    }
}
