//! Reading a user's file as text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rdmeter_record::units;

use crate::Failure;

/// Refuses a file of more than `most` bytes, without reading all of it.
pub fn text(path: &Path, most: u64) -> Result<String, Failure> {
    let refuse =
        |reason: String| Failure::Usage(format!("cannot read {}: {reason}", path.display()));
    let (mut bytes, too_big) =
        (Vec::new(), || refuse(format!("it is larger than {}", units::bytes(most))));
    let file = File::open(path).map_err(|cause| refuse(cause.kind().to_string()))?;
    if file.metadata().is_ok_and(|found| found.len() > most) {
        return Err(too_big());
    }
    file.take(most + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| refuse(cause.kind().to_string()))?;
    if bytes.len() as u64 > most {
        return Err(too_big());
    }
    rdmeter_record::text::decode(&bytes).map_err(refuse)
}
