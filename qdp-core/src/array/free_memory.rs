//! How much host memory this process can still fill without being killed.
//!
//! The sysinfo crate reads only the root cgroup, and so misses the limit of a Slurm job or a systemd service.

use std::fs::read_to_string;
use std::path::Path;

/// For each version of cgroups: its controller, its mount, its limit's file and its count of resident bytes.
const CGROUPS: [(&str, &str, &str, &str); 2] = [
    ("", "sys/fs/cgroup", "memory.max", "anon"),
    ("memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
];

/// The least that the machine or any enclosing cgroup leaves. The page cache counts as free, and swap does not.
pub(super) fn free_bytes() -> u64 {
    // SAFETY: `sysconf` only reads a setting.
    let [pages, page_bytes] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) } as u64);
    linux_limits(Path::new("/")).into_iter().fold(pages.saturating_mul(page_bytes), u64::min)
}

fn linux_limits(root: &Path) -> Vec<u64> {
    let available = field(&root.join("proc/meminfo"), "MemAvailable:");
    let mut limits = Vec::from_iter(available.map(|kibibytes| kibibytes.saturating_mul(1024)));
    for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let [_, controller, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let Some((_, mount, limit, resident)) = CGROUPS.iter().find(|known| known.0 == controller) else { continue };
        limits.extend(Path::new(group.trim_start_matches('/')).ancestors().filter_map(|group| {
            let folder = root.join(mount).join(group);
            let limit: u64 = read_to_string(folder.join(limit)).ok()?.trim().parse().ok()?;
            Some(limit.saturating_sub(field(&folder.join("memory.stat"), resident).unwrap_or(0)))
        }));
    }
    limits
}

/// The number that follows the word `key` in a file.
fn field(path: &Path, key: &str) -> Option<u64> {
    read_to_string(path).ok()?.split_whitespace().skip_while(|word| *word != key).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_enclosing_cgroup_counts() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/meminfo", "MemTotal: 90 kB\nMemAvailable:   50 kB\n"),
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/outside/the/container\n0::/job/step\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 2000\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "4000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 2500\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(linux_limits(root.path()), [50 * 1024, 5000, 3000]);
    }
}
