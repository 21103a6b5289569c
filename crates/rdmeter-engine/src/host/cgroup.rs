//! This process's place among the cgroups, in either version.

use std::path::{Component, Path, PathBuf};

use super::read_line;

/// The folder of its cgroup, and then those of the cgroups that contain it, as far as it can see.
/// Version 1 has a hierarchy for each `controller`, and version 2 has one that names none.
pub fn folders(root: &Path, controller: Option<&str>) -> Vec<PathBuf> {
    let Some((mount, own)) = find(root, controller) else { return Vec::new() };
    own.ancestors().map(|group| mount.join(group)).collect()
}

/// The number on the line that starts with `key`.
pub fn value(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&word| word == key).and(words.next())?.parse().ok()
    })
}

/// Where the hierarchy is mounted, and this process's cgroup below that.
fn find(root: &Path, controller: Option<&str>) -> Option<(PathBuf, PathBuf)> {
    let has_controller = |list: &str, wanted| list.split(',').any(|name| name == wanted);
    let groups = read_line(root.join("proc/self/cgroup"))?;
    let own = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        has_controller(controllers, controller.unwrap_or("")).then_some(Path::new(path))
    })?;
    // See proc_pid_mountinfo(5). A container's mount may show only a part of the hierarchy.
    read_line(root.join("proc/self/mountinfo"))?.lines().find_map(|line| {
        let (mount, kind) = line.split_once(" - ")?;
        let [file_system, _, options] = kind.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let mut paths =
            mount.split(' ').skip(3).map(|path| path.replace(r"\040", " ").replace(r"\134", r"\"));
        let (below, point) = (own.strip_prefix(paths.next()?).ok()?, paths.next()?);
        let is_ours = file_system == if controller.is_some() { "cgroup" } else { "cgroup2" }
            && controller.is_none_or(|wanted| has_controller(options, wanted))
            && !below.components().any(|part| part == Component::ParentDir);
        is_ours.then(|| (root.join(point.trim_start_matches('/')), below.into()))
    })
}
