//! A client of QEMU's machine protocol.

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};
use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    pub fn open(socket: UnixStream) -> Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut qmp = Self(BufReader::new(socket));
        qmp.execute("qmp_capabilities", json!({})).map(|_| qmp)
    }

    pub fn execute(&mut self, command: &str, arguments: Json) -> Result<Json> {
        self.0
            .get_mut()
            .write_all(format!("{}\n", json!({"execute": command, "arguments": arguments})).as_bytes())?;
        loop {
            let mut message: Json =
                serde_json::from_str(&(&mut self.0).lines().next().context("QEMU has ended")??)?;
            ensure!(message.get("error").is_none(), "QEMU refused {command}: {message}");
            // The rest are its greeting and its events.
            if let Some(reply) = message.get_mut("return") {
                return Ok(reply.take());
            }
        }
    }

    /// The path of the interrupt controller among QEMU's objects.
    pub fn find_gic(&mut self) -> Result<String> {
        for parent in ["/machine/unattached", "/machine"] {
            let children = self.execute("qom-list", json!({"path": parent}))?;
            let is_gic =
                |child: &&Json| child["type"] == "child<arm_gic>" || child["type"] == "child<arm-gicv3>";
            if let Some(name) =
                children.as_array().into_iter().flatten().find(is_gic).and_then(|gic| gic["name"].as_str())
            {
                return Ok(format!("{parent}/{name}"));
            }
        }
        anyhow::bail!("the machine has no GIC")
    }
}
