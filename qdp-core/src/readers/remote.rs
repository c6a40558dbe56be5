//! Objects in S3 and Google Cloud Storage, read by range.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::fault::{Decoded, Fault, refuse};
use super::storage::{Blob, Found, is_hidden};
use crate::base::interrupt::{Interrupt, POLL_INTERVAL};
use crate::base::threads::PerProcess;

/// The most that one request asks for, so that a slow link stays within the client's time limit.
pub(super) const REQUEST_BYTES: usize = 8 << 20;

type Client = Arc<dyn ObjectStore>;
type Connect = fn(&str) -> object_store::Result<Client>;

fn retries() -> RetryConfig {
    RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(120), ..RetryConfig::default() }
}

// Plain HTTP is used only where the user has set an `http://` endpoint.
fn connect_s3(bucket: &str) -> object_store::Result<Client> {
    let builder = AmazonS3Builder::from_env().with_allow_http(true);
    Ok(Arc::new(builder.with_bucket_name(bucket).with_retry(retries()).build()?))
}

fn connect_gcs(bucket: &str) -> object_store::Result<Client> {
    let allow_http = object_store::gcp::GoogleConfigKey::Client(ClientConfigKey::AllowHttp);
    let builder = GoogleCloudStorageBuilder::from_env().with_config(allow_http, "true");
    Ok(Arc::new(builder.with_bucket_name(bucket).with_retry(retries()).build()?))
}

struct Bucket {
    name: String,
    connect: Connect,
    interrupt: Interrupt,
    /// With the process that made it: a forked child must not use its parent's connections.
    client: Mutex<(u32, Client)>,
}

impl Bucket {
    /// Runs a request on this process's runtime and waits for it.
    fn request<T, F>(&self, request: impl FnOnce(Client) -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        static RUNTIME: PerProcess<Runtime> = PerProcess::new();
        let runtime = RUNTIME.get_or_try_init(|| {
            Builder::new_multi_thread().worker_threads(4).thread_name("qdp-remote").enable_all().build()
        })?;
        let mut client = self.client.lock();
        if client.0 != std::process::id() {
            std::mem::forget(std::mem::replace(&mut *client, (std::process::id(), (self.connect)(&self.name)?)));
        }
        let response = request(client.1.clone());
        drop(client);
        let (sender, receiver) = mpsc::channel();
        let task = runtime.spawn(async move { sender.send(response.await).ok() });
        loop {
            self.interrupt.check().inspect_err(|_| task.abort())?;
            match receiver.recv_timeout(POLL_INTERVAL) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answer => return Ok(answer.map_err(|_| failure("the request was abandoned"))??),
            }
        }
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        let (owner, client) = self.client.get_mut();
        if *owner != std::process::id() {
            // Closing the connections would wake a runtime whose threads the fork left behind.
            std::mem::forget(client.clone());
        }
    }
}

fn failure(message: &str) -> object_store::Error {
    object_store::Error::Generic { store: "remote", source: message.into() }
}

pub(super) struct Object {
    bucket: Arc<Bucket>,
    meta: ObjectMeta,
}

impl Object {
    pub fn len(&self) -> usize {
        self.meta.size as usize
    }

    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> io::Result<()> {
        for (start, piece) in (offset as u64..).step_by(REQUEST_BYTES).zip(out.chunks_mut(REQUEST_BYTES)) {
            // The tag makes a replaced object an error, not a mixture of two versions.
            let (range, if_match) = (Some((start..start + piece.len() as u64).into()), self.meta.e_tag.clone());
            let (options, key) = (GetOptions { range, if_match, ..GetOptions::default() }, self.meta.location.clone());
            let bytes =
                self.bucket.request(|client| async move { client.get_opts(&key, options).await?.bytes().await })?;
            if bytes.len() != piece.len() {
                return Err(failure("the response was cut short").into());
            }
            piece.copy_from_slice(&bytes);
        }
        Ok(())
    }
}

/// Finds the object at `bucket/key`, or else the wanted objects under it.
pub(super) fn find(
    scheme: &str,
    location: &str,
    wanted: fn(&std::path::Path) -> bool,
    interrupt: &Interrupt,
) -> Decoded<Found> {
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
    // This fails, harmlessly, if the program has already chosen a provider of TLS.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to compile")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Mutex::new((std::process::id(), connect(name).map_err(io::Error::from)?));
    let bucket = Arc::new(Bucket { name: name.to_owned(), connect, interrupt: interrupt.clone(), client });
    let blob = |meta| Blob::remote(Object { bucket: bucket.clone(), meta });

    let mut missing = None;
    if !key.is_empty() && !key.ends_with('/') {
        let key = root.clone();
        match bucket.request(|client| async move { client.head(&key).await }) {
            Ok(meta) => return Ok(Found::File(blob(meta))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => missing = Some(error),
            Err(error) => return Err(error.into()),
        }
    }
    let prefix = root.clone();
    let objects: Vec<_> = match bucket.request(|client| client.list(Some(&prefix)).try_collect()) {
        Ok(objects) => objects,
        Err(error) => return Err(missing.unwrap_or(error).into()),
    };
    let missing = missing.filter(|_| objects.is_empty());
    let parts = objects.into_iter().filter_map(|meta| {
        let name = meta.location.as_ref().get(root.as_ref().len()..)?.trim_start_matches('/').to_owned();
        (wanted(name.as_ref()) && !name.split('/').any(is_hidden)).then(|| (name, blob(meta)))
    });
    missing.map_or(Ok(Found::Folder(parts.collect())), |error| Err(error.into()))
}
