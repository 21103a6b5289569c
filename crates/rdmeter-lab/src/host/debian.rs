//! Downloading one of Debian's kernels through apt, without root.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Context, Error, Result, output_of};

/// The release that has both series.
const RELEASE: &str = "bookworm";

/// Puts the package in `scratch`, and returns its path.
pub fn download(series: &str, scratch: &Path) -> Result<PathBuf> {
    // This machine's own index may be missing, stale, or for a release without that series.
    download_with(&[], series, scratch)
        .or_else(|_| download_with(&private_index(scratch)?, series, scratch))
        .map_err(|cause| Error(format!("cannot get Debian's {series} kernel: {cause}; name a kernel of your own with --kernel")))
}

fn download_with(options: &[String], series: &str, scratch: &Path) -> Result<PathBuf> {
    let metapackages = [format!("linux-image-{series}-amd64"), "linux-image-amd64".into()];
    let depends =
        output_of(Command::new("apt-cache").args(options).arg("depends").args(metapackages))?;
    let depends = String::from_utf8_lossy(&depends);
    let mut names = depends.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    let package = names.find(|name| name.starts_with(&format!("linux-image-{series}.")));
    let package = package.ok_or_else(|| Error("apt knows of none".into()))?;
    output_of(
        Command::new("apt-get").args(options).args(["download", package]).current_dir(scratch),
    )?;
    let mut files = std::fs::read_dir(scratch)
        .context("cannot find the download")?
        .flatten()
        .map(|file| file.path());
    files
        .find(|path| path.extension().is_some_and(|extension| extension == "deb"))
        .ok_or_else(|| Error("apt downloaded nothing".into()))
}

/// Fetches an index of [`RELEASE`] from this machine's Debian mirrors. Returns the options that use it.
fn private_index(scratch: &Path) -> Result<Vec<String>> {
    let listing = output_of(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ]))?;
    let source = |mirror: &str| {
        let suite = match mirror.trim_end_matches('/').rsplit('/').next()? {
            "debian" | "debian.list" => RELEASE.into(),
            "debian-security" | "debian-security.list" => format!("{RELEASE}-security"),
            _ => return None,
        };
        Some(format!(
            "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} {suite} main\n"
        ))
    };
    let sources: std::collections::BTreeSet<String> =
        String::from_utf8_lossy(&listing).lines().filter_map(source).collect();
    if sources.is_empty() {
        return Err(Error("apt has no Debian mirror".into()));
    }
    let step = "cannot set up a package index";
    std::fs::create_dir_all(scratch.join("lists/partial")).context(step)?;
    std::fs::write(scratch.join("sources.list"), String::from_iter(sources)).context(step)?;
    let scratch = scratch.display();
    let options = vec![
        format!("-oDir::Etc::SourceList={scratch}/sources.list"),
        format!("-oDir::Etc::SourceParts={scratch}/none"),
        format!("-oDir::State::Lists={scratch}/lists"),
        format!("-oDir::Cache={scratch}"),
    ];
    output_of(Command::new("apt-get").args(&options).arg("update"))?;
    Ok(options)
}
