//! The licences of the crates that we ship: checked by `lint`, and gathered by `dist`.

use anyhow::Result;
use baremeter_setup::{
    output,
    rust::{SOFT_FLOAT, cargo},
};
use cargo_metadata::{MetadataCommand, Package};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Licences that leave ours as it is. MPL-2.0 binds only the crate's own files.
const ALLOWED: [&str; 9] =
    ["MIT", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "ISC", "MPL-2.0", "Unicode-3.0", "Zlib"];
/// The only crates under the GPL: the plugin, and the bindings that only it uses.
const GPL: [&str; 2] = ["baremeter-plugin", "qemu-plugin-sys"];

/// Those that the host program or the firmware is built from, in order of name.
fn packages(checkout: &Path) -> Result<Vec<Package>> {
    let mut command = cargo();
    command.args(["metadata", "--format-version=1", "--locked"]).current_dir(checkout);
    command.args(["--filter-platform", baremeter::HOST, "--filter-platform", SOFT_FLOAT]);
    let mut packages = MetadataCommand::parse(output(&mut command)?)?.packages;
    packages.sort_by_key(|package| (package.name.clone(), package.version.clone()));
    Ok(packages)
}

fn is_allowed(licence: &str) -> bool {
    let allowed = |term: &spdx::LicenseReq| term.license.id().is_some_and(|id| ALLOWED.contains(&id.name));
    spdx::Expression::parse_mode(licence, spdx::ParseMode::LAX)
        .is_ok_and(|expression| expression.evaluate(allowed))
}

pub fn problems(checkout: &Path) -> Result<Vec<String>> {
    let problem = |package: Package| match package.license.as_deref().unwrap_or("no licence") {
        _ if GPL.contains(&package.name.as_str()) => None,
        _ if package.dependencies.iter().any(|used| GPL.contains(&used.name.as_str())) => {
            Some(format!("{} uses GPL code, which only the plugin may", package.name))
        }
        licence => (!is_allowed(licence)).then(|| {
            format!("{} {} is under {licence}, which we cannot ship", package.name, package.version)
        }),
    };
    Ok(packages(checkout)?.into_iter().filter_map(problem).collect())
}

/// Each outside crate's licence, with the texts that it comes with.
pub fn notices(checkout: &Path) -> Result<String> {
    let mut text = String::from(
        "The crates that baremeter is built with. Each one's source is published under its name.\n",
    );
    for package in packages(checkout)?.iter().filter(|package| !package.manifest_path.starts_with(checkout)) {
        text += &format!(
            "\n==== {} {}: {}\n",
            package.name,
            package.version,
            package.license.as_deref().unwrap_or_default()
        );
        let files: BTreeSet<PathBuf> = fs::read_dir(package.manifest_path.with_file_name(""))?
            .flatten()
            .map(|entry| entry.path())
            .collect();
        let is_notice =
            |name: String| ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start));
        let notices = files.iter().filter(|path| {
            path.file_name().is_some_and(|name| is_notice(name.to_string_lossy().to_uppercase()))
        });
        text.extend(notices.flat_map(fs::read_to_string));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_needs_one_allowed_licence_and_a_combination_all() {
        let licences =
            ["MIT/Apache-2.0", "GPL-3.0-only OR MIT", "MIT AND GPL-3.0-only", "AGPL-3.0-only", "no licence"];
        assert_eq!(licences.map(is_allowed), [true, true, false, false, false]);
    }
}
