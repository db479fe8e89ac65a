//! Links the loader with its own script, and keeps the relocations that let UEFI put it anywhere.

fn main() {
    println!("cargo::rerun-if-changed=loader.ld");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none") {
        println!("cargo::rustc-link-arg-bins=-T{}/loader.ld", env!("CARGO_MANIFEST_DIR"));
        // The target's `core` keeps addresses in read-only data, which `notext` allows. UEFI adds the load
        // address to what it finds in the file, so `apply-dynamic-relocs` writes each address there.
        for flag in ["-pie", "-znotext", "-znorelro", "--apply-dynamic-relocs", "--fix-cortex-a53-843419"] {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
}
