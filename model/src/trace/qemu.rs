//! What the host and the plugin need to know of QEMU, besides its callbacks.

use crate::profile::{InstructionSet, Profile};

/// The newest version of the plugin API that the plugin knows: that of QEMU 11.1.
pub const NEWEST_API: i32 = 7;
/// The variable in QEMU's environment that has the path by which it was started.
pub const PROGRAM: &str = "BAREMETER_PLUGIN_QEMU";

/// Whether the QEMU with a banner like `QEMU emulator version 11.1.4 (…)` loads only plugins of version 7 or later.
pub fn takes_only_api_7(banner: &str) -> bool {
    let (_, rest) = banner.split_once("version ").unwrap_or_default();
    let numbers = rest.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
    // Builds on the way from 11.0 to 11.1 are numbered from 11.0.50.
    numbers.ge([11, 0, 50])
}

/// The `-cpu` that executes a core's instructions: one that every supported QEMU has.
pub fn executor(profile: &Profile) -> String {
    let with_sve = |bits: u32| format!("max,sve-max-vq={},sme=off,lpa2=off,pauth-impdef=on", bits / 128);
    match profile.instructions {
        InstructionSet::Sve128 => with_sve(128),
        InstructionSet::Sve256 => with_sve(256),
        of_one_core => of_one_core.to_string(),
    }
}
