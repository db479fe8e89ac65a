//! `dist`: an archive that runs with QEMU alone.

use crate::licences;
use anyhow::Result;
use baremeter_setup::{run as run_command, rust::cargo};
use flate2::{Compression, write::GzEncoder};
use std::fs;

const TEXTS: [&str; 5] =
    ["README.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE", "model/plugin/LICENSE-GPL"];
const EXPECTATIONS: [&str; 2] = ["tests/arm-l1d.toml", "tests/silicon-l1d.toml"];

pub fn run() -> Result<()> {
    let checkout = crate::checkout();
    let target = checkout.join("target");
    run_command(
        cargo()
            .current_dir(checkout)
            .args(["build", "--release", "--locked", "-p", "baremeter", "--target-dir"])
            .arg(&target),
    )?;
    let mut contents = vec![
        ("baremeter", 0o755, fs::read(target.join("release/baremeter"))?),
        ("Image", 0o644, baremeter::Parts::get()?.image.into_owned()),
        ("LICENSE-THIRD-PARTY", 0o644, licences::notices(checkout)?.into_bytes()),
    ];
    for path in TEXTS {
        contents.push((path.rsplit('/').next().unwrap_or(path), 0o644, fs::read(checkout.join(path))?));
    }
    for path in EXPECTATIONS {
        contents.push((path, 0o644, fs::read(checkout.join(path))?));
    }
    let name = format!("baremeter-{}-{}", env!("CARGO_PKG_VERSION"), baremeter::HOST);
    fs::create_dir_all(target.join("dist"))?;
    let path = target.join(format!("dist/{name}.tar.gz"));
    let mut archive = tar::Builder::new(GzEncoder::new(fs::File::create(&path)?, Compression::default()));
    for (file, mode, bytes) in contents {
        let mut header = tar::Header::new_gnu();
        header.set_metadata_in_mode(
            &fs::metadata(checkout.join("Cargo.toml"))?,
            tar::HeaderMode::Deterministic,
        );
        header.set_mode(mode);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, format!("{name}/{file}"), &*bytes)?;
    }
    archive.mode(tar::HeaderMode::Deterministic);
    for folder in ["docs", "examples"] {
        archive.append_dir_all(format!("{name}/{folder}"), checkout.join(folder))?;
    }
    archive.into_inner()?.finish()?;
    println!("{}", path.display());
    Ok(())
}
