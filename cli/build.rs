//! For `cargo install` and `dist`, builds the parts that the program then carries.
//! `cargo xtask` and plain `cargo build` skip this, so they compile before the bare-metal target exists.

use std::env;

#[cfg(feature = "embed")]
fn embed_parts() -> anyhow::Result<()> {
    use baremeter_setup::parts;
    use std::path::Path;

    for source in parts::SOURCES.iter() {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let other_host = env::var("TARGET").ok().filter(|target| env::var("HOST").as_ref() != Ok(target));
    let out = env::var("OUT_DIR")?;
    parts::build_for(other_host.as_deref(), Path::new(".."), Path::new(&out))?;
    parts::build_uefi_loader(Path::new(".."), Path::new(&out))?;
    println!("cargo::rustc-cfg=embedded");
    Ok(())
}

fn main() -> anyhow::Result<()> {
    println!("cargo::rustc-check-cfg=cfg(embedded)");
    println!("cargo::rustc-env=HOST={}", env::var("TARGET")?);
    println!("cargo::rerun-if-changed=boards");
    println!("cargo::rerun-if-changed=src/compile/support/include");
    #[cfg(feature = "embed")]
    if env::var("PROFILE")? == "release" {
        embed_parts()?;
    }
    Ok(())
}
