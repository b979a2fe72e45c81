//! Manifests and blobs in one repository, whatever they hold.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use apportion_types::printable;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use sha2::{Digest, Sha256};
use tokio_stream::StreamExt;

use crate::outage::Outage;
use crate::{Credentials, Reference, is_outage};

/// For logging in and reading a manifest. A master waits this long at start for a registry that hangs.
const MANIFEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a transfer may stand still.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// An error can quote the registry, which may say anything.
const MAX_CAUSE_CHARS: usize = 500;

pub(crate) struct Repository {
    client: Client,
    reference: oci_client::Reference,
    /// Or why there are none, which matters only if the registry asks for them.
    credentials: Result<RegistryAuth, String>,
}

impl Repository {
    /// Blocks until `work` is done. That runs on a thread of its own, so the caller may be within a runtime or not.
    pub(crate) fn with<T: Send>(
        reference: &Reference,
        credentials: &Credentials,
        work: impl AsyncFnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let repository = Self::new(reference, credentials)?;
            let outcome = runtime.block_on(work(&repository));
            // A lookup of the host's name may still hang.
            runtime.shutdown_background();
            outcome.map_err(|error| repository.explain(&error))
        };
        std::thread::scope(|scope| scope.spawn(run).join()).map_err(|_| anyhow!("the registry client has failed"))?
    }

    fn new(reference: &Reference, credentials: &Credentials) -> Result<Self> {
        let mut config = ClientConfig {
            read_timeout: Some(STALL_TIMEOUT),
            user_agent: concat!("apportion/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        if reference.is_on_loopback() {
            config.protocol = ClientProtocol::Http;
            // A password in plain HTTP must not leave by the environment's proxy. The client ignores that one only
            // if it is given another, so it gets one that it is told not to use.
            config.http_proxy = Some(format!("http://{}", reference.0.registry()));
            config.no_proxy = Some(reference.host().to_owned());
        }
        let credentials = credentials.find(reference.0.registry());
        Ok(Self { client: config.try_into()?, reference: reference.0.clone(), credentials })
    }

    fn auth(&self) -> &RegistryAuth {
        self.credentials.as_ref().unwrap_or(&RegistryAuth::Anonymous)
    }

    /// Left to itself, the client goes on without a token if it can get none, and an outage then looks like a refusal.
    async fn log_in(&self) -> Result<()> {
        in_time(self.client.auth(&self.reference, self.auth(), RegistryOperation::Pull)).await.map(drop)
    }

    pub(crate) async fn pull_manifest(&self) -> Result<OciManifest> {
        self.log_in().await?;
        Ok(in_time(self.client.pull_manifest(&self.reference, self.auth())).await?.0)
    }

    /// Of an index, this takes the manifest for this machine's platform.
    pub(crate) async fn pull_image_manifest(&self) -> Result<OciImageManifest> {
        self.log_in().await?;
        Ok(in_time(self.client.pull_image_manifest(&self.reference, self.auth())).await?.0)
    }

    pub(crate) async fn manifest_digest(&self) -> Result<String> {
        self.log_in().await?;
        in_time(self.client.fetch_manifest_digest(&self.reference, self.auth())).await
    }

    /// Reads no more than the size that `blob` states, which the caller should have checked.
    pub(crate) async fn pull_blob(&self, blob: &OciDescriptor) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream_blob(blob, |chunk| bytes.write_all(chunk)).await.map(|()| bytes)
    }

    /// The chunks have been checked against the digest only once this has returned.
    pub(crate) async fn stream_blob(
        &self,
        blob: &OciDescriptor,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        self.log_in().await?;
        // By its digest alone, since a descriptor can also list other hosts to try.
        let mut chunks = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await?.stream;
        let mut received = 0;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(download_failure)?;
            received += chunk.len() as i64;
            ensure!(received <= blob.size, "the registry sent more than the {} bytes it stated", blob.size);
            take(&chunk)?;
        }
        Ok(())
    }

    pub(crate) async fn push_blob(&self, media_type: &str, bytes: &[u8]) -> Result<OciDescriptor> {
        let (digest, size) = (digest(bytes), bytes.len() as i64);
        self.client.auth(&self.reference, self.auth(), RegistryOperation::Push).await?;
        self.client.push_blob(&self.reference, bytes.to_vec(), &digest).await?;
        Ok(OciDescriptor { media_type: media_type.to_owned(), digest, size, ..OciDescriptor::default() })
    }

    /// Tags the manifest, and returns a reference to it by digest.
    pub(crate) async fn push_manifest(&self, manifest: OciImageManifest) -> Result<Reference> {
        let bytes =
            serde_json::to_vec(&OciImageManifest { media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()), ..manifest })?;
        let pinned = Reference(self.reference.clone_with_digest(digest(&bytes)));
        self.client.push_manifest_raw(&self.reference, bytes, OCI_IMAGE_MEDIA_TYPE.parse()?).await?;
        Ok(pinned)
    }

    fn explain(&self, error: &Error) -> Error {
        use OciDistributionError::{
            AuthenticationFailure, DigestError, RegistryError, RequestError, ServerError, UnauthorizedError,
        };

        let (registry, is_outage) = (self.reference.registry(), is_outage(error));
        let cause = match error.downcast_ref() {
            Some(AuthenticationFailure(body)) if is_outage => format!("the registry's token service says: {body}"),
            Some(UnauthorizedError { .. } | AuthenticationFailure(_) | ServerError { code: 401 | 403, .. }) => {
                match &self.credentials {
                    Ok(_) => format!("the registry refused the credentials from `docker login {registry}`"),
                    Err(lack) => format!("the registry wants credentials, and {lack}; run `docker login {registry}`"),
                }
            }
            Some(DigestError(cause)) => format!("the manifest is damaged: {cause}"),
            Some(RequestError(_)) => format!("cannot reach {registry}: {}", error.root_cause()),
            Some(RegistryError { envelope, .. }) => {
                let messages: Vec<_> = envelope.errors.iter().map(|error| error.message.as_str()).collect();
                format!("the registry says: {}", messages.join("; "))
            }
            _ => format!("{error:#}"),
        };
        let cause = printable(&cause, MAX_CAUSE_CHARS);
        if is_outage { Error::msg(Outage(cause)) } else { Error::msg(cause) }
    }
}

fn download_failure(error: io::Error) -> Error {
    if error.get_ref().is_some_and(|cause| cause.is::<DigestError>()) {
        Error::new(error).context("the download is damaged")
    } else {
        Error::new(error).context(Outage("the download was cut short".into()))
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, OciDistributionError>>) -> Result<T> {
    let answer = tokio::time::timeout(MANIFEST_TIMEOUT, call).await.ok();
    Ok(answer.with_context(|| Outage(format!("the registry did not answer in {MANIFEST_TIMEOUT:?}")))??)
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
