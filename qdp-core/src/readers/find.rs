//! What a path or a URL names: a file, or the files of a folder.

use std::fs;
use std::path::{Path, PathBuf};

use super::fault::Decoded;
use super::limits::{MAX_NESTING, at_most};
use super::logs::{self, refuse_log};
use super::remote::{self, Listed};
use super::storage::Blob;
use crate::base::interrupt::Interrupt;

pub(super) enum Found {
    File(Blob),
    /// The wanted files at any depth, each with its path in the folder.
    Folder(Vec<(String, Blob)>),
}

/// Finds a file, or the files of a folder that are `wanted` and not hidden. A folder must not hold a table that has
/// a log, nor lie in one.
pub(super) fn find(path: &Path, wanted: fn(&Path) -> bool, interrupt: &Interrupt) -> Decoded<Found> {
    if let Some((scheme, rest)) = path.to_str().and_then(|url| url.split_once("://"))
        && !scheme.contains('/')
    {
        return in_store(remote::find(scheme, rest, interrupt)?, wanted);
    }
    let metadata = fs::metadata(path)?;
    let path = std::path::absolute(path)?;
    if !metadata.is_dir() {
        return Ok(Found::File(Blob::local(path, interrupt)?.opened()?));
    }
    refuse_log_above(&path)?;
    let (mut parts, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        at_most(folder.components().count(), MAX_NESTING, "nested folders")?;
        for entry in fs::read_dir(path.join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            refuse_entry(&name)?;
            if is_hidden(&entry.file_name().to_string_lossy()) {
                continue;
            } else if entry.path().is_dir() {
                if entry.file_type()?.is_symlink() {
                    refuse_log_above(&entry.path())?;
                }
                folders.push(name);
            } else if wanted(&name) && (name.extension().is_some() || entry.path().is_file()) {
                let (name, blob) = (name.display().to_string(), Blob::local(entry.path(), interrupt));
                parts.push((name.clone(), blob.map_err(|fault| fault.in_part(&name))?));
            }
        }
    }
    Ok(Found::Folder(parts))
}

fn refuse_entry(entry: &Path) -> Decoded<()> {
    refuse_log(entry, "")?;
    refuse_log(entry.parent().unwrap_or(entry), &entry.file_name().unwrap_or_default().to_string_lossy())
}

/// A folder above this one may be closed to the user, and then tells nothing.
fn refuse_log_above(folder: &Path) -> Decoded<()> {
    let real = fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
    for log in real.ancestors().skip(1).flat_map(|above| logs::FOLDERS.map(|name| above.join(name))) {
        let Ok(entries) = fs::read_dir(&log) else { continue };
        let mut names = entries.flatten().take(logs::FIRST_ENTRIES).map(|entry| entry.file_name());
        names.try_for_each(|name| refuse_log(&log, &name.to_string_lossy()))?;
    }
    Ok(())
}

fn in_store(listed: Listed, wanted: fn(&Path) -> bool) -> Decoded<Found> {
    let (prefix, objects) = match listed {
        Listed::Object(object) => return Ok(Found::File(Blob::remote(object))),
        Listed::Folder(prefix, objects) => (prefix, objects),
    };
    // A store lists no folders, so each of a key's is an entry too.
    let is_shown = |name: &Path| !name.iter().any(|part| is_hidden(&part.to_string_lossy()));
    let entries = objects.iter().flat_map(|(name, _)| Path::new(name).ancestors());
    entries.filter(|entry| entry.parent().is_some_and(is_shown)).try_for_each(refuse_entry)?;
    let beside = prefix.entries_beside(&logs::FOLDERS, logs::FIRST_ENTRIES)?;
    beside.iter().try_for_each(|(folder, entry)| refuse_log(folder.as_ref(), entry))?;
    let parts = objects.into_iter().filter(|(name, _)| wanted(name.as_ref()) && is_shown(name.as_ref()));
    Ok(Found::Folder(parts.map(|(name, object)| (name, Blob::remote(object))).collect()))
}

/// Whether this is one of the names, like `_SUCCESS`, that writers of folders keep for themselves.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_']) && !name.contains('=')
}

/// Whether the path has one of these extensions, in any letter case.
pub(super) fn ends_in(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
}
