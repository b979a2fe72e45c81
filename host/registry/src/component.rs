//! WebAssembly components in the CNCF's Wasm OCI artifact layout: a config, and the component as the only layer.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use oci_client::annotations::{
    ORG_OPENCONTAINERS_IMAGE_AUTHORS, ORG_OPENCONTAINERS_IMAGE_LICENSES, ORG_OPENCONTAINERS_IMAGE_SOURCE,
    ORG_OPENCONTAINERS_IMAGE_TITLE,
};
use oci_client::manifest::{OciImageManifest, OciManifest};
use serde_json::json;

use crate::repository::Repository;
use crate::{Credentials, Reference};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";

/// A component, and what a registry shows of it.
#[derive(Debug)]
pub struct Component<'a> {
    pub bytes: &'a [u8],
    pub imports: &'a [String],
    pub exports: &'a [String],
    pub authors: Option<&'a str>,
    pub licenses: Option<&'a str>,
    pub source: Option<&'a str>,
}

/// The component that `reference` names. One of more than `most_mib` is refused before it is downloaded.
pub fn pull_component(reference: &str, most_mib: u32) -> Result<Vec<u8>> {
    Repository::with(&reference.parse()?, &Credentials::Own, async |repository| {
        let OciManifest::Image(OciImageManifest { layers, .. }) = repository.pull_manifest().await? else {
            bail!("it is an index of images, and not a WebAssembly component");
        };
        let layer = match layers.as_slice() {
            [layer] if layer.media_type == LAYER_TYPE => layer,
            _ => bail!("it is not a WebAssembly component, which has one layer of the type {LAYER_TYPE}"),
        };
        ensure!(layer.size <= i64::from(most_mib) << 20, "it is larger than {most_mib} MiB");
        repository.pull_blob(layer).await
    })
}

/// Returns a reference to the component by digest, which holds wherever the tag is moved.
pub fn push_component(reference: &Reference, component: &Component<'_>) -> Result<Reference> {
    ensure!(reference.0.digest().is_none(), "give a tag; a digest is known only after the push");
    let annotations = [
        (ORG_OPENCONTAINERS_IMAGE_AUTHORS, component.authors),
        (ORG_OPENCONTAINERS_IMAGE_LICENSES, component.licenses),
        (ORG_OPENCONTAINERS_IMAGE_SOURCE, component.source),
    ];
    let annotations = annotations.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())));
    // General tools save a layer under its title.
    let title = format!("{}.wasm", reference.0.repository().rsplit('/').next().unwrap_or_default());

    Repository::with(reference, &Credentials::Own, async |repository| {
        let mut layer = repository.push_blob(LAYER_TYPE, component.bytes).await?;
        layer.annotations = Some(BTreeMap::from([(ORG_OPENCONTAINERS_IMAGE_TITLE.to_owned(), title)]));
        let config = json!({
            "created": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            "author": component.authors,
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [layer.digest],
            "component": {"imports": component.imports, "exports": component.exports},
        });
        let config = repository.push_blob(CONFIG_TYPE, config.to_string().as_bytes()).await?;
        let (layers, annotations) = (vec![layer], Some(annotations.collect()));
        repository.push_manifest(OciImageManifest { config, layers, annotations, ..Default::default() }).await
    })
}
