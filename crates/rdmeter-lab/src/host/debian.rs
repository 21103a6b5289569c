//! Downloading one of Debian's kernels through apt, without root.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::siw;
use crate::{Context, Driver, Error, Result, output_of};

/// The release that has both series.
const RELEASE: &str = "bookworm";

/// A package index, and a folder for what is downloaded from it.
pub struct Apt<'a> {
    options: Vec<String>,
    scratch: &'a Path,
}

/// Unpacks the kernel of that series into `tree`, with siw if that is the driver.
pub fn install(
    series: &str,
    driver: Driver,
    scratch: &Path,
    tree: &Path,
    progress: &dyn Fn(&str),
) -> Result<()> {
    progress(&format!("Downloading Debian's {series} kernel for the lab. This is done once."));
    let download = |options| {
        let apt = Apt { options, scratch };
        let metapackages = [&format!("linux-image-{series}-amd64"), "linux-image-amd64"];
        let mut names = apt.dependencies(&metapackages)?.into_iter();
        let image = names.find(|name| name.starts_with(&format!("linux-image-{series}.")));
        let image = image.ok_or_else(|| Error("apt knows of none".into()))?;
        Ok((apt.download(&image)?, image, apt))
    };
    // This machine's own index may be missing, stale, or for a release without that series.
    let (package, image, apt) = download(Vec::new())
        .or_else(|_: Error| download(private_index(scratch)?))
        .map_err(|cause| Error(format!("cannot get Debian's {series} kernel: {cause}; name a kernel of your own with --kernel")))?;
    unpack(&package, tree)?;
    if driver == Driver::Siw {
        progress("Building siw from that kernel's source, which takes a minute or two.");
        let module = siw::build(&apt, series, &image, scratch)?;
        std::fs::rename(module, tree.join("siw.ko")).context("cannot keep siw")?;
    }
    Ok(())
}

pub fn unpack(package: &Path, tree: &Path) -> Result<()> {
    output_of(Command::new("dpkg-deb").arg("--extract").arg(package).arg(tree)).map(drop)
}

impl Apt<'_> {
    /// The packages that these depend on.
    pub fn dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let listing =
            output_of(Command::new("apt-cache").args(&self.options).arg("depends").args(packages))?;
        let name = |line: &str| line.trim().strip_prefix("Depends: ").map(String::from);
        Ok(String::from_utf8_lossy(&listing).lines().filter_map(name).collect())
    }

    /// Returns the path of the package's file.
    pub fn download(&self, package: &str) -> Result<PathBuf> {
        let mut command = Command::new("apt-get");
        command.args(&self.options).args(["download", package]).current_dir(self.scratch);
        output_of(&mut command)?;
        let files = std::fs::read_dir(self.scratch).context("cannot find the download")?;
        let start = format!("{package}_");
        let file =
            files.flatten().find(|file| file.file_name().to_string_lossy().starts_with(&start));
        file.map(|file| file.path()).ok_or_else(|| Error("apt downloaded nothing".into()))
    }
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
