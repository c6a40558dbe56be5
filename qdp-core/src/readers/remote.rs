//! Objects in S3 and Google Cloud Storage, read by range.

use std::error::Error;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use rayon::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use super::fault::{Decoded, Fault, refuse};
use super::limits::{READERS_BYTES, zeroed};
use crate::base::error::MahoutError;
use crate::base::interrupt::{Interrupt, POLL_INTERVAL};
use crate::base::threads::{PerProcess, pool};

/// The most that one request asks for, so that a slow link stays within the client's time limit.
pub(super) const REQUEST_BYTES: usize = 8 << 20;
/// Unwanted bytes between two ranges that cost less than a second request.
const GAP_BYTES: usize = 32 << 10;
const RETRY_SECONDS: u64 = 120;
/// Retries until the store has answered once: about 3 s. More would only delay the news of a wrong address.
const FIRST_RETRIES: usize = 6;

type Client = Arc<dyn ObjectStore>;
type Connect = fn(&str, RetryConfig) -> object_store::Result<Client>;

// Plain HTTP is used only where the user has set an `http://` endpoint.
fn connect_s3(bucket: &str, retries: RetryConfig) -> object_store::Result<Client> {
    let builder = AmazonS3Builder::from_env().with_allow_http(true);
    Ok(Arc::new(builder.with_bucket_name(bucket).with_retry(retries).build()?))
}

fn connect_gcs(bucket: &str, retries: RetryConfig) -> object_store::Result<Client> {
    let allow_http = GoogleConfigKey::Client(ClientConfigKey::AllowHttp);
    let builder = GoogleCloudStorageBuilder::from_env().with_config(allow_http, "true");
    Ok(Arc::new(builder.with_bucket_name(bucket).with_retry(retries).build()?))
}

/// An error with its first cause, which the client's own message leaves out.
fn explain(error: object_store::Error) -> Fault {
    let mut message = error.to_string();
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string);
    if let Some(cause) = cause.filter(|cause| !message.contains(cause)) {
        message = format!("{message}: {cause}");
    }
    if let Some((kind, _)) = message.split_once("unknown variant `").and_then(|(_, rest)| rest.split_once('`')) {
        message = format!(
            "Google credentials of the type {kind} are not supported: set GOOGLE_SERVICE_ACCOUNT_KEY to a service \
             account's key, or GOOGLE_APPLICATION_CREDENTIALS to its file"
        );
    }
    let is_missing = matches!(error, object_store::Error::NotFound { .. }) || message.contains("NoSuchBucket");
    Fault::io(io::Error::new(if is_missing { io::ErrorKind::NotFound } else { io::ErrorKind::Other }, message))
}

struct Bucket {
    name: String,
    connect: Connect,
    retries: RetryConfig,
    interrupt: Interrupt,
    /// With the process that made it. A forked child must neither use its parent's connections, nor close them,
    /// which would wake a runtime whose threads the fork left behind.
    client: Mutex<Option<(u32, Client)>>,
}

impl Bucket {
    fn client(&self) -> Decoded<Client> {
        let mut held = self.client.lock();
        std::mem::forget(held.take_if(|(owner, _)| *owner != std::process::id()));
        let connect = || (self.connect)(&self.name, self.retries.clone()).map(|client| (std::process::id(), client));
        let client = held.take().map_or_else(connect, Ok).map_err(explain)?;
        Ok(held.insert(client).1.clone())
    }

    /// Runs a request on this process's runtime and waits for it.
    fn request<T, F>(&self, request: impl FnOnce(Client) -> F) -> Decoded<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        static RUNTIME: PerProcess<Runtime> = PerProcess::new();
        let runtime = RUNTIME.get_or_try_init(|| {
            Builder::new_multi_thread().worker_threads(4).thread_name("qdp-remote").enable_all().build()
        })?;
        let (response, (sender, receiver)) = (request(self.client()?), mpsc::channel());
        let task = runtime.spawn(async move { sender.send(response.await).ok() });
        loop {
            self.interrupt.check().inspect_err(|_| task.abort())?;
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(answer) => return answer.map_err(explain),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(_) => return Err(Fault::io(io::Error::other("the request was abandoned"))),
            }
        }
    }

    /// The object at `key`, or else those under it.
    fn look_up(&self, key: &Path, may_be_object: bool) -> Decoded<Vec<ObjectMeta>> {
        let list = || self.request(|client| client.list(Some(key)).try_collect::<Vec<_>>());
        if !may_be_object {
            return list();
        }
        let object = key.clone();
        match self.request(|client| async move { client.head(&object).await }) {
            Err(Fault::System(MahoutError::Io(missing))) if missing.kind() == io::ErrorKind::NotFound => {
                let objects =
                    list().map_err(|fault| fault.in_part("no object has this name, and listing it failed"))?;
                if objects.is_empty() { Err(Fault::io(missing)) } else { Ok(objects) }
            }
            found => Ok(vec![found?]),
        }
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        std::mem::forget(self.client.get_mut().take_if(|(owner, _)| *owner != std::process::id()));
    }
}

/// Bytes that were fetched together. Reads of them need no request while this is kept.
pub(super) type Joined = Arc<Vec<u8>>;

pub(super) struct Object {
    bucket: Arc<Bucket>,
    meta: ObjectMeta,
    /// Each with its offset.
    joined: Mutex<Vec<(usize, Weak<Vec<u8>>)>>,
}

impl Object {
    pub fn len(&self) -> usize {
        self.meta.size as usize
    }

    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Decoded<()> {
        let holding = |(start, bytes): &(usize, Weak<Vec<u8>>)| {
            let (at, bytes) = (offset.checked_sub(*start)?, bytes.upgrade()?);
            (at + out.len() <= bytes.len()).then_some((at, bytes))
        };
        let held = self.joined.lock().iter().find_map(holding);
        if let Some((at, bytes)) = held {
            out.copy_from_slice(&bytes[at..at + out.len()]);
            return Ok(());
        }
        for (start, piece) in (offset as u64..).step_by(REQUEST_BYTES).zip(out.chunks_mut(REQUEST_BYTES)) {
            // The tag makes a replaced object an error, not a mixture of two versions.
            let (range, if_match) = (Some((start..start + piece.len() as u64).into()), self.meta.e_tag.clone());
            let (options, key) = (GetOptions { range, if_match, ..GetOptions::default() }, self.meta.location.clone());
            let bytes =
                self.bucket.request(|client| async move { client.get_opts(&key, options).await?.bytes().await })?;
            if bytes.len() != piece.len() {
                return Err(Fault::io(io::Error::other("the response was cut short")));
            }
            piece.copy_from_slice(&bytes);
        }
        Ok(())
    }

    fn hold(&self, range: Range<usize>) -> Decoded<Joined> {
        let mut bytes = zeroed(range.len())?;
        self.read_at(range.start, &mut bytes)?;
        let (bytes, mut joined) = (Arc::new(bytes), self.joined.lock());
        joined.retain(|(_, bytes)| bytes.strong_count() > 0);
        joined.push((range.start, Arc::downgrade(&bytes)));
        Ok(bytes)
    }
}

/// Fetches each run of neighbouring ranges in one request, as far as memory allows.
pub(super) fn join(ranges: impl Iterator<Item = (Arc<Object>, Range<usize>)>) -> Decoded<Vec<Joined>> {
    let mut wanted: Vec<_> = ranges.filter(|(_, range)| !range.is_empty()).collect();
    wanted.sort_by_key(|(object, range)| (Arc::as_ptr(object), range.start));
    let mut runs: Vec<(Arc<Object>, Range<usize>, bool)> = Vec::new();
    for (object, range) in wanted {
        match runs.last_mut() {
            Some((same, run, is_joined))
                if Arc::ptr_eq(same, &object)
                    && range.start <= run.end + GAP_BYTES
                    && range.end - run.start <= REQUEST_BYTES =>
            {
                (run.end, *is_joined) = (run.end.max(range.end), true);
            }
            _ => runs.push((object, range, false)),
        }
    }
    let mut total = 0;
    runs.retain(|(_, run, is_joined)| {
        total += if *is_joined { run.len() } else { 0 };
        *is_joined && total <= READERS_BYTES
    });
    let fetch = |(object, run, _): (Arc<Object>, _, _)| {
        object.hold(run).map_err(|fault| fault.in_part(object.meta.location.filename().unwrap_or_default()))
    };
    pool()?.install(|| runs.into_par_iter().map(fetch).collect())
}

/// What a key names.
pub(super) enum Listed {
    Object(Object),
    /// Each object under the key, with the rest of its own key.
    Folder(Prefix, Vec<(String, Object)>),
}

/// A key that stands for a folder.
pub(super) struct Prefix {
    bucket: Arc<Bucket>,
    key: Path,
}

impl Prefix {
    /// The first `count` entries of each folder of these `names` that lies beside this one or beside one above it,
    /// each with its folder.
    pub fn entries_beside(&self, names: &[&str], count: usize) -> Decoded<Vec<(String, String)>> {
        let above = (0..self.key.parts().count()).map(|depth| Path::from_iter(self.key.parts().take(depth)));
        let folders: Vec<_> = above.flat_map(|above| names.iter().map(move |&name| above.clone().join(name))).collect();
        let pages = self.bucket.request(|client| async move {
            let page = |folder: &Path| {
                let (objects, folder) = (client.list(Some(folder)).take(count), folder.to_string());
                let entry = move |meta: ObjectMeta| {
                    let rest = meta.location.as_ref().get(folder.len() + 1..).unwrap_or_default();
                    (folder.clone(), rest.split('/').next().unwrap_or_default().to_owned())
                };
                objects.map_ok(entry).try_collect::<Vec<_>>()
            };
            Ok(folders.iter().map(page).collect::<JoinSet<_>>().join_all().await)
        })?;
        // Access is often granted to one prefix alone.
        let is_denied = |error: &object_store::Error| error.to_string().contains("code: 403");
        let pages = pages.into_iter().filter(|page| !page.as_ref().is_err_and(is_denied));
        let pages = pages.collect::<Result<Vec<_>, _>>().map_err(explain)?;
        Ok(pages.concat())
    }
}

/// Finds the object at `bucket/key`, or else the objects under it.
pub(super) fn find(scheme: &str, location: &str, interrupt: &Interrupt) -> Decoded<Listed> {
    let connect: Connect = match scheme.to_ascii_lowercase().as_str() {
        "s3" => connect_s3,
        "gs" => connect_gcs,
        _ => return refuse!("unsupported URL scheme '{scheme}': use s3://, gs:// or a local path"),
    };
    let (name, key) = location.split_once('/').unwrap_or((location, ""));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return refuse!("'{name}' is not the name of a bucket: use {scheme}://bucket/key");
    }
    let root = Path::parse(key).map_err(|error| Fault::Refused(error.to_string()))?;
    let Ok(seconds) = std::env::var("QDP_RETRY_SECONDS").map_or(Ok(RETRY_SECONDS), |text| text.parse()) else {
        return refuse!("QDP_RETRY_SECONDS must be a whole number of seconds");
    };
    // This fails, harmlessly, if the program has already chosen a provider of TLS.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to compile")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let [first, bucket] = [FIRST_RETRIES, usize::MAX].map(|max_retries| {
        let retries = RetryConfig { max_retries, retry_timeout: Duration::from_secs(seconds), ..Default::default() };
        let (name, interrupt) = (name.to_owned(), interrupt.clone());
        Arc::new(Bucket { name, connect, retries, interrupt, client: Mutex::default() })
    });

    let may_be_object = !key.is_empty() && !key.ends_with('/');
    let is_busy = |error: &MahoutError| ["code: 5", "code: 429"].iter().any(|code| error.to_string().contains(code));
    let objects = match first.look_up(&root, may_be_object) {
        Err(Fault::System(error)) if is_busy(&error) => bucket.look_up(&root, may_be_object)?,
        objects => objects?,
    };
    let object = |meta| Object { bucket: bucket.clone(), meta, joined: Mutex::default() };
    if let [meta] = &objects[..]
        && may_be_object
        && meta.location == root
    {
        return Ok(Listed::Object(object(meta.clone())));
    }
    let parts = objects.into_iter().filter_map(|meta| {
        let name = meta.location.as_ref().get(root.as_ref().len()..)?.trim_start_matches('/').to_owned();
        Some((name, object(meta)))
    });
    let parts = parts.collect();
    Ok(Listed::Folder(Prefix { bucket, key: root }, parts))
}
