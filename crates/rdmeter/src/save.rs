//! Saving a record: checked before measuring, and written whole or not at all.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Failure, console};

/// A file that could be written a moment ago.
#[derive(Clone)]
pub struct Destination(PathBuf);

impl Destination {
    pub fn check(path: &Path) -> Result<Self, Failure> {
        // Through a link, so that the link stays one.
        let destination = Self(path.canonicalize().unwrap_or_else(|_| path.into()));
        let checked = match destination.0.metadata() {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            // Opening a pipe would wait for its reader, and closing it end the reading.
            Ok(found) if found.file_type().is_fifo() || is_standard_output(&found) => Ok(()),
            Ok(found) => File::options()
                .write(true)
                .open(&destination.0)
                .and_then(|_| if found.is_file() { destination.try_scratch() } else { Ok(()) }),
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Err(io::ErrorKind::IsADirectory.into())
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => destination.try_scratch(),
            Err(cause) => Err(cause),
        };
        checked.map_err(|cause| destination.failure(cause.kind()))?;
        Ok(destination)
    }

    /// Whether `path` is this same ordinary file.
    pub fn is(&self, path: &Path) -> bool {
        self.0 == path.canonicalize().unwrap_or_else(|_| path.into()) && !path.starts_with("/dev")
    }

    pub fn write(self, text: &str) -> Result<(), Failure> {
        let write = || -> io::Result<()> {
            let mut scratch = match self.0.metadata() {
                Ok(found) if is_standard_output(&found) => return console::print(text),
                // A device or a pipe cannot be replaced.
                Ok(found) if !found.is_file() => return std::fs::write(&self.0, text),
                Ok(found) => self.scratch().and_then(|new| {
                    new.as_file().set_permissions(found.permissions()).map(|()| new)
                })?,
                Err(_) => self.scratch()?,
            };
            scratch.write_all(text.as_bytes())?;
            scratch.as_file().sync_all()?;
            scratch.persist(&self.0).map(drop).map_err(|failed| failed.error)
        };
        write().map_err(|cause| self.rescue(text, &cause))
    }

    /// Tries the folder for temporary files instead, so that nothing measured is lost.
    fn rescue(&self, text: &str, cause: &io::Error) -> Failure {
        let kept = tempfile::Builder::new().prefix("rdmeter-").tempfile().and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            Ok(file.keep()?.1)
        });
        kept.map_or(self.failure(cause.kind()), |path| {
            Failure::Run(format!(
                "cannot write {}: {}; it is saved as {} instead",
                self.0.display(),
                cause.kind(),
                path.display()
            ))
        })
    }

    /// For the record of a failure, which must not cost an older file: that is moved aside, or is
    /// left in its place if the new one has no runs.
    pub fn write_beside(self, text: &str, has_runs: bool) -> Result<(), Failure> {
        if self
            .0
            .metadata()
            .is_ok_and(|found| found.is_file() && found.len() > 0 && !is_standard_output(&found))
        {
            if !has_runs {
                console::remark(&format!(
                    "rdmeter: nothing was measured, so {} is left as it was",
                    self.0.display()
                ));
                return Ok(());
            }
            let numbered = |number| PathBuf::from(format!("{}.~{number}~", self.0.display()));
            let aside = (1..).map(numbered).find(|path| !path.exists()).unwrap_or_default();
            if let Err(cause) = std::fs::copy(&self.0, &aside) {
                return Err(self.rescue(text, &cause));
            }
            console::remark(&format!(
                "rdmeter: not every run finished, so the older file is kept as {}",
                aside.display()
            ));
        }
        self.write(text)
    }

    /// A full disk lets an empty file be made.
    fn try_scratch(&self) -> io::Result<()> {
        self.scratch()?.write_all(&[0; 8192])
    }

    fn scratch(&self) -> io::Result<NamedTempFile> {
        let folder =
            self.0.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
        tempfile::Builder::new()
            .prefix(".rdmeter")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
    }

    fn failure(&self, cause: io::ErrorKind) -> Failure {
        Failure::Run(format!(
            "cannot write {}: {}; name a file in a folder that can be written",
            self.0.display(),
            crate::read::plainly(cause)
        ))
    }
}

/// Replacing the file that the output goes to would lose both what it held and that output.
fn is_standard_output(file: &Metadata) -> bool {
    std::fs::metadata("/proc/self/fd/1")
        .is_ok_and(|own| (own.dev(), own.ino()) == (file.dev(), file.ino()))
}
