//! Container images: their names, their digests and their layers.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Error, Result, ensure};
use oci_client::manifest::{IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE, OciDescriptor};
use oci_spec::image::{Arch, ImageConfiguration, Os};

use crate::repository::Repository;
use crate::{Credentials, Reference, is_outage};

const FORM: &str = "an image is [HOST/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case";
const MAX_CONFIG_BYTES: i64 = 16 << 20;
/// The pauses before each further attempt, after a failure that may pass.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// An image's name, as `docker pull` takes it. With no host, it is on Docker Hub.
#[derive(Debug, Clone)]
pub struct Image(Reference);

/// What an image says about how to run it.
#[derive(Debug, Default)]
pub struct ImageConfig {
    pub env: BTreeMap<String, String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub working_dir: Option<String>,
}

/// Takes an image's layers, the lowest first.
pub trait LayerSink: Send {
    /// A layer's bytes follow. Any that came since the last [`apply`](Self::apply) are void.
    fn begin(&mut self) -> io::Result<()>;

    fn write(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// The bytes are complete, and match their digest. They are a tar archive, which may be compressed.
    fn apply(&mut self) -> io::Result<()>;
}

impl Image {
    /// Its algorithm, a colon and hexadecimal digits.
    pub fn digest(&self) -> Option<&str> {
        self.0.0.digest()
    }

    /// `HOST/NAME`, with what Docker adds to a short name.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.0.0.registry(), self.0.0.repository())
    }

    /// The image of this one's repository that has `digest`.
    pub fn at(&self, digest: &str) -> Result<Self> {
        let pinned = self.0.0.clone_with_digest(digest.into()).whole().parse();
        Ok(Self(Reference(pinned.with_context(|| format!("{digest:.80?} is no digest"))?)))
    }
}

impl FromStr for Image {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Other tools ask for these.
        let name = ["docker://", "oci://"].iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
        // The parser takes `Team/app`, since a host may have capitals, and then makes `Team` part of a name on Docker Hub.
        // Parsing that whole name refuses it.
        let named: oci_client::Reference = name.parse().ok().context(FORM)?;
        Ok(Self(Reference(named.whole().parse().ok().context(FORM)?)))
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

/// The digest that the name stands for. The registry is asked only if the name has none.
pub fn resolve_image(image: &Image, credentials: &Credentials) -> Result<String> {
    image.digest().map_or_else(|| ask_for_digest(image, credentials), |digest| Ok(digest.into()))
}

/// Succeeds if the registry would hand out the image for these credentials. Nothing is downloaded.
pub fn check_access(image: &Image, credentials: &Credentials) -> Result<()> {
    ask_for_digest(image, credentials).map(drop)
}

fn ask_for_digest(image: &Image, credentials: &Credentials) -> Result<String> {
    Repository::with(&image.0, credentials, async |repository| {
        retrying(async || repository.manifest_digest().await).await
    })
}

/// Hands the image's layers to `sink`. Of an image for several platforms, it takes this machine's.
pub fn pull_image(image: &Image, credentials: &Credentials, sink: &mut impl LayerSink) -> Result<ImageConfig> {
    Repository::with(&image.0, credentials, async |repository| {
        let manifest = retrying(async || repository.pull_image_manifest().await).await?;
        let config = pull_config(repository, &manifest.config).await?;
        for layer in &manifest.layers {
            let download = async || {
                sink.begin()?;
                repository.stream_blob(layer, |chunk| sink.write(chunk)).await
            };
            retrying(download).await?;
            sink.apply().with_context(|| format!("cannot unpack the layer {:.19}", layer.digest))?;
        }
        Ok(config)
    })
}

async fn pull_config(repository: &Repository, blob: &OciDescriptor) -> Result<ImageConfig> {
    let is_image = [IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE].contains(&blob.media_type.as_str());
    ensure!(is_image, "it is no container image, but has the type {}", blob.media_type);
    ensure!(blob.size <= MAX_CONFIG_BYTES, "its configuration is larger than {} MiB", MAX_CONFIG_BYTES >> 20);
    let json = retrying(async || repository.pull_blob(blob).await).await?;
    let whole: ImageConfiguration = serde_json::from_slice(&json).context("its configuration cannot be read")?;
    let (os, architecture, here) = (whole.os(), whole.architecture(), Arch::default());
    ensure!((os, architecture) == (&Os::Linux, &here), "it is for {os}/{architecture}, and this is linux/{here}");

    let config = whole.config().clone().unwrap_or_default();
    let variables = config.env().iter().flatten().filter_map(|variable| variable.split_once('='));
    Ok(ImageConfig {
        env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        entrypoint: config.entrypoint().clone().unwrap_or_default(),
        cmd: config.cmd().clone().unwrap_or_default(),
        working_dir: config.working_dir().clone().filter(|directory| !directory.is_empty()),
    })
}

async fn retrying<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    for pause in PAUSES {
        match attempt().await {
            Err(error) if is_outage(&error) => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
    }
    attempt().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_docker_reads_them() {
        let whole = |name: &str| name.parse::<Image>().map_or_else(|error| error.to_string(), |it| it.to_string());
        assert_eq!(whole("python"), "docker.io/library/python:latest");
        assert_eq!(whole("docker://a.example:5000/team/b:1"), "a.example:5000/team/b:1");
        assert_eq!([whole("Python"), whole("a b"), whole("a@sha256:12"), whole(""), whole("Team/app")], [FORM; 5]);
    }

    #[test]
    fn a_digest_cannot_be_a_path() {
        assert!("a".parse::<Image>().unwrap().at("sha256:../../x").is_err());
    }
}
