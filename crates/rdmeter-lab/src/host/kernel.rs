//! Finding a kernel and its modules.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{debian, modules};
use crate::{Context, Driver, Error, Result};

/// Which kernel to boot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelChoice {
    /// Debian's of this series, `6.1` or `6.12`. It is downloaded once, and not installed.
    Debian(String),
    /// An image, a .deb, a build tree, or the release of an installed kernel.
    Named(PathBuf),
}

impl FromStr for KernelChoice {
    type Err = Infallible;

    fn from_str(text: &str) -> std::result::Result<Self, Infallible> {
        Ok(if ["6.1", "6.12"].contains(&text) {
            Self::Debian(text.into())
        } else {
            Self::Named(text.into())
        })
    }
}

#[derive(Debug)]
pub struct Kernel {
    pub image: PathBuf,
    /// Searched all the way down. A kernel with everything built in needs none.
    pub modules: Option<PathBuf>,
}

pub fn find(
    choice: &KernelChoice,
    modules: Option<&Path>,
    driver: Driver,
    cache: &Path,
    progress: &dyn Fn(&str),
) -> Result<Kernel> {
    let kernel = match choice {
        KernelChoice::Debian(series) => cached(cache, series, &(), driver, |scratch, tree| {
            debian::install(series, driver, scratch, tree, progress)
        })?,
        KernelChoice::Named(path)
            if path.extension().is_some_and(|extension| extension == "deb") =>
        {
            let file = path.metadata().context(format!("cannot read {}", path.display()))?;
            cached(
                cache,
                "deb",
                &(path.canonicalize().ok(), file.len(), file.modified().ok()),
                driver,
                |_, tree| debian::unpack(path, tree),
            )?
        }
        KernelChoice::Named(name) => named(name)?,
    };
    match modules {
        Some(folder) if !folder.is_dir() => {
            Err(Error(format!("{} is not a folder of modules", folder.display())))
        }
        Some(folder) => Ok(Kernel { modules: Some(folder.into()), ..kernel }),
        None => Ok(kernel),
    }
}

/// Never cached, so that a module that was just rebuilt is the one that runs.
fn named(name: &Path) -> Result<Kernel> {
    let installed = PathBuf::from(format!("/boot/vmlinuz-{}", name.display()));
    let built = name.join("arch/x86/boot/bzImage");
    let Some(image) =
        [built.clone(), name.into(), installed].into_iter().find(|path| path.is_file())
    else {
        return Err(Error(format!(
            "there is no kernel {}: name 6.1, 6.12, an installed release, an image, a .deb or a build tree",
            name.display()
        )));
    };
    let bytes = std::fs::read(&image).context(format!("cannot read {}", image.display()))?;
    let release = release(&bytes).ok_or_else(|| {
        Error(format!("{} is not an x86 kernel image (a bzImage)", image.display()))
    })?;
    let image = image.canonicalize().context(format!("cannot read {}", image.display()))?;
    let tree = image
        .ancestors()
        .nth(4)
        .filter(|_| image.ends_with("arch/x86/boot/bzImage"))
        .map(PathBuf::from);
    let beside = image.ancestors().skip(1).flat_map(|folder| {
        ["lib/modules", "usr/lib/modules"].map(|below| folder.join(below).join(&release))
    });
    Ok(Kernel { modules: tree.into_iter().chain(beside).find(|folder| folder.is_dir()), image })
}

/// From the setup header; see Documentation/arch/x86/boot.rst in the kernel.
fn release(image: &[u8]) -> Option<String> {
    if image.get(0x202..0x206)? != b"HdrS" {
        return None;
    }
    let offset = usize::from(u16::from_le_bytes(image.get(0x20e..0x210)?.try_into().ok()?)) + 0x200;
    let release = image.get(offset..)?.split(|byte| b" \0".contains(byte)).next()?;
    String::from_utf8(release.into()).ok()
}

/// Keeps a package's image and the few modules that the lab needs. `unpack` is given a scratch
/// folder, and the folder to unpack into.
fn cached(
    cache: &Path,
    name: &str,
    identity: &impl Hash,
    driver: Driver,
    unpack: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<Kernel> {
    let mut hasher = DefaultHasher::new();
    (identity, modules::wanted(driver)).hash(&mut hasher);
    let folder = cache.join(format!("{name}-{:016x}", hasher.finish()));
    let kernel = Kernel { image: folder.join("vmlinuz"), modules: Some(folder.clone()) };
    if kernel.image.is_file() {
        return Ok(kernel);
    }
    let step = format!("cannot write to {}", cache.display());
    let scratch = tempfile::tempdir_in(cache).context(&step)?;
    let (tree, kept) = (scratch.path().join("tree"), scratch.path().join("kept"));
    unpack(scratch.path(), &tree)?;
    let mut boot = std::fs::read_dir(tree.join("boot")).into_iter().flatten().flatten();
    let image = boot.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"));
    let image = image.ok_or_else(|| {
        Error("the package has no kernel in /boot: name the linux-image one".into())
    })?;

    std::fs::create_dir(&kept).context(&step)?;
    std::fs::copy(image.path(), kept.join("vmlinuz")).context(&step)?;
    for (name, bytes) in modules::in_load_order(&tree, driver)? {
        std::fs::write(kept.join(format!("{name}.ko")), bytes).context(&step)?;
    }
    // It appears whole or not at all. Another lab may have been quicker, which is as good.
    match std::fs::rename(&kept, &folder) {
        Err(cause) if !kernel.image.is_file() => Err(cause).context(&step),
        _ => Ok(kernel),
    }
}
