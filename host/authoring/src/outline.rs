//! What a component says of itself without being run.

use anyhow::Result;
use wasmparser::{Parser, Payload};

use crate::provenance::Provenance;

#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub(crate) imports: Vec<String>,
    pub(crate) exports: Vec<String>,
    pub(crate) provenance: Provenance,
}

impl Outline {
    /// The modules and components within it are passed over, since they may be other people's work.
    pub(crate) fn of(component: &[u8]) -> Result<Self> {
        let (mut outline, mut depth) = (Self::default(), 0);
        for payload in Parser::new(0).parse_all(component) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                _ if depth > 1 => {}
                Payload::CustomSection(section) => outline.provenance.note(section.name(), section.data()),
                Payload::ComponentImportSection(imports) => {
                    for import in imports {
                        outline.imports.push(import?.name.name.to_owned());
                    }
                }
                Payload::ComponentExportSection(exports) => {
                    for export in exports {
                        outline.exports.push(export?.name.name.to_owned());
                    }
                }
                _ => {}
            }
        }
        Ok(outline)
    }
}
