//! Links the firmware with `linker.ld`. Flags in `.cargo` would not survive a user's `RUSTFLAGS`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=linker.ld");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none") {
        println!("cargo::rustc-link-arg-bins=-T{}/linker.ld", env!("CARGO_MANIFEST_DIR"));
        println!("cargo::rustc-link-arg-bins=--fix-cortex-a53-843419");
    }
}
