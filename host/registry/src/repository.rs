//! Manifests and blobs in one repository, whatever they hold.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use apportion_types::printable;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use sha2::{Digest, Sha256};
use tokio_stream::StreamExt;

use crate::Reference;

/// For logging in and reading a manifest. A master waits this long at start for a registry that hangs.
const MANIFEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a transfer may stand still.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// An error can quote the registry, which may say anything.
const MAX_CAUSE_CHARS: usize = 500;
/// Docker keeps the credentials for its own hub under this name.
const DOCKER_HUB_LOGIN: &str = "https://index.docker.io/v1/";

pub(crate) struct Repository {
    client: Client,
    reference: oci_client::Reference,
    /// Or why there are none, which matters only if the registry asks for them.
    credentials: Result<RegistryAuth, String>,
}

impl Repository {
    /// Blocks until `work` is done. That runs on a thread of its own, so the caller may be within a runtime or not.
    pub(crate) fn with<T: Send>(reference: &Reference, work: impl AsyncFnOnce(&Self) -> Result<T> + Send) -> Result<T> {
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let repository = Self::new(reference)?;
            let outcome = runtime.block_on(work(&repository));
            // A lookup of the host's name may still hang.
            runtime.shutdown_background();
            outcome.map_err(|error| repository.explain(&error))
        };
        std::thread::scope(|scope| scope.spawn(run).join()).map_err(|_| anyhow!("the registry client has failed"))?
    }

    fn new(reference: &Reference) -> Result<Self> {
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
        let credentials = credentials(reference.0.registry());
        Ok(Self { client: config.try_into()?, reference: reference.0.clone(), credentials })
    }

    fn auth(&self) -> &RegistryAuth {
        self.credentials.as_ref().unwrap_or(&RegistryAuth::Anonymous)
    }

    pub(crate) async fn pull_manifest(&self) -> Result<OciManifest> {
        Ok(in_time(self.client.pull_manifest(&self.reference, self.auth())).await?.0)
    }

    /// Of an index, this takes the manifest for this machine's platform.
    pub(crate) async fn pull_image_manifest(&self) -> Result<OciImageManifest> {
        Ok(in_time(self.client.pull_image_manifest(&self.reference, self.auth())).await?.0)
    }

    pub(crate) async fn manifest_digest(&self) -> Result<String> {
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
        // By its digest alone, since a descriptor can also list other hosts to try.
        let mut chunks = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await?.stream;
        let mut received = 0;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.context(Mishap("the download is damaged".into()))?;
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

        let registry = self.reference.registry();
        let cause = match error.downcast_ref() {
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
        Error::msg(printable(&cause, MAX_CAUSE_CHARS))
    }
}

/// A failure that another attempt may not meet.
#[derive(Debug)]
struct Mishap(String);

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether the registry or the way to it is to blame, and may do better in a moment.
pub(crate) fn is_transient(error: &Error) -> bool {
    use OciDistributionError::{RequestError, ServerError};

    error.is::<Mishap>()
        || matches!(error.downcast_ref(), Some(RequestError(_) | ServerError { code: 429 | 500.., .. }))
}

async fn in_time<T>(call: impl Future<Output = Result<T, OciDistributionError>>) -> Result<T> {
    let answer = tokio::time::timeout(MANIFEST_TIMEOUT, call).await.ok();
    Ok(answer.with_context(|| Mishap(format!("the registry did not answer in {MANIFEST_TIMEOUT:?}")))??)
}

fn credentials(registry: &str) -> Result<RegistryAuth, String> {
    match docker_credential::get_credential(if registry == "docker.io" { DOCKER_HUB_LOGIN } else { registry }) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
        Ok(DockerCredential::IdentityToken(_)) => Err("an identity token will not do in place of a password".into()),
        Err(CredentialRetrievalError::NoCredentialConfigured) => Err("Docker's config.json has none for it".into()),
        Err(CredentialRetrievalError::ConfigNotFound | CredentialRetrievalError::ConfigReadError) => {
            Err("Docker's config.json is missing or cannot be read".into())
        }
        // What a helper has printed may hold a secret.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => Err(format!("{helper} gave none")),
        Err(error) => Err(format!("Docker's cannot be used ({error})")),
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
