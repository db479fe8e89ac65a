//! The firmware, monitor, plugin and runtime: carried by an installed program, built by one in a checkout.

use anyhow::Result;
use std::borrow::Cow;

pub struct Parts {
    pub image: Cow<'static, [u8]>,
    pub monitor: Cow<'static, [u8]>,
    pub plugin: Cow<'static, [u8]>,
    pub runtime: Cow<'static, [u8]>,
}

impl Parts {
    #[cfg(embedded)]
    pub fn get() -> Result<Self> {
        macro_rules! carried {
            ($name:literal) => {
                Cow::Borrowed(include_bytes!(concat!(env!("OUT_DIR"), "/", $name)))
            };
        }
        Ok(Self {
            image: carried!("Image"),
            monitor: carried!("monitor.bin"),
            plugin: carried!("plugin.so"),
            runtime: carried!("runtime.o"),
        })
    }

    #[cfg(not(embedded))]
    pub fn get() -> Result<Self> {
        use baremeter_setup::parts::{IMAGE, MONITOR, PLUGIN, RUNTIME, build};
        let checkout =
            std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("cli lies in the checkout");
        anyhow::ensure!(
            checkout.exists(),
            "this build needs its checkout, {}, which is gone",
            checkout.display()
        );
        let out = checkout.join("target/parts");
        build(checkout, &out)?;
        let read = |name| fs_err::read(out.join(name)).map(Cow::Owned);
        Ok(Self {
            image: read(IMAGE)?,
            monitor: read(MONITOR)?,
            plugin: read(PLUGIN)?,
            runtime: read(RUNTIME)?,
        })
    }
}
