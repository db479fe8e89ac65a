//! The firmware, monitor, plugin, runtime and UEFI loader: carried by an installed program, built by one in a
//! checkout.

use anyhow::Result;
use std::borrow::Cow;

pub struct Parts {
    pub image: Cow<'static, [u8]>,
    pub monitor: Cow<'static, [u8]>,
    pub plugin: Cow<'static, [u8]>,
    pub runtime: Cow<'static, [u8]>,
}

#[cfg(embedded)]
macro_rules! carried {
    ($name:literal) => {
        Cow::Borrowed(include_bytes!(concat!(env!("OUT_DIR"), "/", $name)))
    };
}

#[cfg(embedded)]
impl Parts {
    pub fn get() -> Result<Self> {
        Ok(Self {
            image: carried!("Image"),
            monitor: carried!("monitor.bin"),
            plugin: carried!("plugin.so"),
            runtime: carried!("runtime.o"),
        })
    }

    /// An ELF file.
    pub fn uefi_loader() -> Result<Cow<'static, [u8]>> {
        Ok(carried!("uefi-loader.elf"))
    }
}

#[cfg(not(embedded))]
impl Parts {
    /// Has `build` bring its files up to date, and returns their folder.
    fn built_by(build: fn(&std::path::Path, &std::path::Path) -> Result<()>) -> Result<std::path::PathBuf> {
        let checkout =
            std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("cli lies in the checkout");
        anyhow::ensure!(
            checkout.exists(),
            "this build needs its checkout, {}, which is gone",
            checkout.display()
        );
        let out = checkout.join("target/parts");
        build(checkout, &out)?;
        Ok(out)
    }

    pub fn get() -> Result<Self> {
        use baremeter_setup::parts::{IMAGE, MONITOR, PLUGIN, RUNTIME, build};
        let out = Self::built_by(build)?;
        let read = |name| fs_err::read(out.join(name)).map(Cow::Owned);
        Ok(Self {
            image: read(IMAGE)?,
            monitor: read(MONITOR)?,
            plugin: read(PLUGIN)?,
            runtime: read(RUNTIME)?,
        })
    }

    /// An ELF file, which is built only when it is asked for.
    pub fn uefi_loader() -> Result<Cow<'static, [u8]>> {
        use baremeter_setup::parts::{UEFI_LOADER, build_uefi_loader};
        Ok(fs_err::read(Self::built_by(build_uefi_loader)?.join(UEFI_LOADER))?.into())
    }
}
