//! Table formats that keep replaced and deleted rows in their Parquet files, and tell in a log which rows count.

use std::path::Path;

use super::fault::{Decoded, refuse};

/// The folders that a log may have at the root of its table.
pub(super) const FOLDERS: [&str; 5] = ["_delta_log", ".hoodie", "_spark_metadata", "metadata", "snapshot"];
/// How many entries of such a folder tell whether it is a log. A store lists as many in one response.
pub(super) const FIRST_ENTRIES: usize = 1000;

/// Refuses a folder whose name, or the name of an `entry` in it, shows that it belongs to such a table.
pub(super) fn refuse_log(folder: &Path, entry: &str) -> Decoded<()> {
    let is_numbered = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let is_iceberg = |name: &str| {
        is_numbered(name.trim_start_matches('v')) && name.contains(".metadata.json") || name.ends_with("-m0.avro")
    };
    let format = match (&*folder.file_name().unwrap_or_default().to_string_lossy(), entry) {
        ("_delta_log", _) => "a Delta Lake",
        (".hoodie", _) => "a Hudi",
        ("_spark_metadata", _) => "a Spark streaming",
        ("metadata", name) if is_iceberg(name) => "an Iceberg",
        ("snapshot", name) if name.strip_prefix("snapshot-").is_some_and(|id| id.parse::<u64>().is_ok()) => "a Paimon",
        (_, name) if name.starts_with("ducklake-") && name.ends_with(".parquet") => "a DuckLake",
        _ => return Ok(()),
    };
    refuse!(
        "'{}' belongs to {format} table, whose files may hold replaced or deleted rows that only its log tells apart: \
         load the table with its own library, and save it as plain Parquet",
        folder.join(entry).display()
    )
}
