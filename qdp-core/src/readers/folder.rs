//! Folders: of Parquet files, or of the Arrow files that Hugging Face's `save_to_disk` writes.

use std::collections::HashMap;
use std::path::Path;

use rayon::prelude::*;
use serde::Deserialize;

use super::fault::{Decoded, Fault, damaged, refuse};
use super::find::ends_in;
use super::limits::{MAX_HEADER_BYTES, at_most};
use super::parts::partitions;
use super::select::list;
use super::source::Opened;
use super::storage::Blob;
use super::{ReadOptions, ipc, parquet};
use crate::base::threads::pool;

/// Where a saved dataset lists its files.
const STATE: &str = "state.json";

#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    files: Vec<DataFile>,
}

#[derive(Deserialize)]
struct DataFile {
    filename: String,
}

/// Whether a file in a folder may be needed.
pub(super) fn wants(path: &Path) -> bool {
    parquet::is_named(path) || is_bare(path) || path.ends_with(STATE) || ends_in(path, &["arrow"])
}

/// Hive, Athena and Redshift give their parts no extension, and Spark a count like `.c000` when it writes for Hive.
fn is_bare(path: &Path) -> bool {
    let is_count = |extension: &str| extension.strip_prefix('c').is_some_and(|count| count.parse::<u32>().is_ok());
    path.extension().is_none_or(|extension| is_count(&extension.to_string_lossy()))
}

fn is_part((name, blob): &(String, Blob)) -> Decoded<bool> {
    let has_magic = || blob.array(0).map(|magic| magic == *b"PAR1").map_err(|fault| fault.in_part(name));
    Ok(parquet::is_named(name.as_ref()) || is_bare(name.as_ref()) && blob.len() >= 4 && has_magic()?)
}

pub(super) fn open(files: Vec<(String, Blob)>, options: &ReadOptions) -> Decoded<Opened> {
    let are_parts: Vec<_> = pool()?.install(|| files.par_iter().map(is_part).collect::<Decoded<_>>())?;
    let mut are_parts = are_parts.into_iter();
    let (mut parts, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|_| are_parts.next() == Some(true));
    if parts.is_empty() {
        return ipc::open_parts(&saved_dataset(others.into_iter().collect())?, options);
    }
    parts.sort_by_cached_key(|(name, _)| (with_padded_numbers(name), name.clone()));
    let keys: Vec<_> = partitions(&parts[0].0).map(|(key, _)| key).collect();
    let mut asked = options.label.iter().chain(options.columns.iter().flatten());
    // pandas and Spark show the keys as the last columns.
    let from_end = |name: &&String| name.parse::<isize>().is_ok_and(|position| position < 0);
    if let (Some(key), Some(position)) = (keys.last(), asked.clone().find(from_end)) {
        return refuse!("the folder is partitioned by '{key}', so column {position} is unclear: give its name");
    }
    parquet::open_parts(&parts, options).map_err(|fault| match (fault, asked.find(|name| keys.contains(&&***name))) {
        (Fault::Refused(cause), Some(key)) if cause.contains(&format!("no column '{key}'")) => Fault::Refused(format!(
            "{cause}; partition keys are not read, so save the table without partitioning it by '{key}'"
        )),
        (fault, _) => fault,
    })
}

/// A key that sorts `part-2` before `part-10`.
fn with_padded_numbers(name: &str) -> Vec<u8> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let padding = |run: &[u8]| if run[0].is_ascii_digit() { 20usize.saturating_sub(run.len()) } else { 0 };
    runs.flat_map(|run| std::iter::repeat_n(b'0', padding(run)).chain(run.iter().copied())).collect()
}

/// The files that the dataset lists, in order. Any other Arrow file beside them is a cache.
fn saved_dataset(files: HashMap<String, Blob>) -> Decoded<Vec<(String, Blob)>> {
    let Some(state) = files.get(STATE) else {
        let splits = files.keys().filter_map(|name| name.strip_suffix(STATE)?.strip_suffix('/'));
        let mut splits: Vec<_> = splits.map(str::to_owned).collect();
        splits.sort();
        return match splits.first() {
            Some(first) => {
                refuse!("the folder holds the splits {}: add one to the path, as in /{first}", list(splits.iter()))
            }
            None => refuse!("the folder holds no .parquet files, and no dataset from Hugging Face's save_to_disk"),
        };
    };
    let state = state.read(0, at_most(state.len(), MAX_HEADER_BYTES, "bytes of state.json")?)?;
    let state: State = serde_json::from_slice(&state).map_err(|error| damaged(error).in_part(STATE))?;
    let part = |DataFile { filename }| match files.get(&filename) {
        Some(blob) => Ok((filename, blob.clone())),
        None => refuse!("{STATE} lists {filename:?}, which is not in the folder"),
    };
    state.files.into_iter().map(part).collect()
}
