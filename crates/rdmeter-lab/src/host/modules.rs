//! The kernel modules that a guest needs, in an order in which they load.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Context, Driver, Result, output_of};

const COMMON: &str = "virtio_pci virtio_console virtio_net 9pnet_virtio 9p overlay rdma_ucm dummy veth \
                      macvlan sch_netem ifb sch_ingress cls_matchall act_mirred";

/// One that is not found is taken to be built in. Both drivers ask the crypto layer for their checksum
/// by name, so no dependency leads to it.
pub fn wanted(driver: Driver) -> Vec<&'static str> {
    let own = match driver {
        Driver::Rxe => ["crc32_generic", "rdma_rxe"],
        Driver::Siw => ["crc32c_generic", "siw"],
    };
    COMMON.split_whitespace().chain(own).collect()
}

/// The name and uncompressed bytes of each wanted module under `folder`, after those that it needs.
pub fn in_load_order(folder: &Path, driver: Driver) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = HashMap::new();
    index(folder, &mut files);
    let mut ordered = Vec::new();
    wanted(driver).into_iter().try_for_each(|name| add(name, &mut files, &mut ordered))?;
    Ok(ordered)
}

/// Links are not followed, because `build` and `source` lead out of the tree. As for depmod, a module
/// under `updates` wins.
fn index(folder: &Path, files: &mut HashMap<String, PathBuf>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, file_name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            index(&path, files);
        } else if let Some((name, "" | ".xz" | ".zst" | ".gz")) = file_name.split_once(".ko") {
            let name = name.replace('-', "_");
            if !files.contains_key(&name) || path.iter().any(|part| part == "updates") {
                files.insert(name, path);
            }
        }
    }
}

fn add(
    name: &str,
    files: &mut HashMap<String, PathBuf>,
    ordered: &mut Vec<(String, Vec<u8>)>,
) -> Result<()> {
    let name = name.replace('-', "_");
    let Some(path) = files.remove(&name) else { return Ok(()) };
    let bytes = match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => output_of(Command::new("busybox").args(["unxz", "-c"]).arg(&path))?,
        Some("gz") => output_of(Command::new("busybox").args(["gunzip", "-c"]).arg(&path))?,
        Some("zst") => output_of(Command::new("zstd").arg("-dc").arg(&path))?,
        _ => std::fs::read(&path).context(format!("cannot read {}", path.display()))?,
    };
    // The .modinfo section is a run of key=value strings.
    let depends = bytes.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    let depends = String::from_utf8_lossy(depends.unwrap_or_default()).into_owned();
    depends.split(',').try_for_each(|needed| add(needed, files, ordered))?;
    ordered.push((name, bytes));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_comes_after_what_it_needs_and_an_update_wins() {
        let tree = tempfile::tempdir().unwrap();
        for (path, depends) in [
            ("kernel/sw/rdma_rxe.ko", "old"),
            ("updates/rdma_rxe.ko", "ib-uverbs,ib_core"),
            ("kernel/core/ib-uverbs.ko", "ib_core"),
            ("kernel/core/ib_core.ko", ""),
            ("kernel/old.ko", ""),
            ("kernel/veth.ko.cmd", ""),
        ] {
            let path = tree.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("license=GPL\0depends={depends}\0")).unwrap();
        }
        let names: Vec<_> = in_load_order(tree.path(), Driver::Rxe)
            .unwrap()
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        assert_eq!(names, ["ib_core", "ib_uverbs", "rdma_rxe"]);
    }
}
