//! Links the monitor with its own script.

fn main() {
    println!("cargo::rerun-if-changed=monitor.ld");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none") {
        println!("cargo::rustc-link-arg-bins=-T{}/monitor.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
