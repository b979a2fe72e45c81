//! Who wrote a component, under which licence, and where its source is.
//!
//! A component carries these in the custom sections that `wasm-tools metadata` reads and writes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use apportion_types::printable;
use serde::Serialize;
use serde_json::Value;
use wasm_encoder::{ComponentSection, CustomSection};

const MAX_CHARS: usize = 1000;
/// The labels under `[project.urls]` that Python's packaging standards take to mean the source.
const SOURCE_LABELS: [&str; 4] = ["source", "repository", "sourcecode", "github"];

#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Provenance {
    pub(crate) authors: Option<String>,
    pub(crate) licenses: Option<String>,
    pub(crate) source: Option<String>,
}

impl Provenance {
    /// What the manifest of the project in `dir` says.
    pub(crate) fn of_project(dir: &Path) -> Result<Self> {
        if let Some(manifest) = read_toml(&dir.join("Cargo.toml"))? {
            let mut manifests = Vec::new();
            for dir in dir.canonicalize()?.ancestors() {
                manifests.extend(read_toml(&dir.join("Cargo.toml"))?);
                if manifests.last().is_some_and(|it| it["workspace"].is_object()) {
                    break;
                }
            }
            return Ok(Self::of_crate(&manifest["package"], manifests.last().unwrap_or(&manifest)));
        }
        if let Some(manifest) = read_toml(&dir.join("pyproject.toml"))? {
            return Ok(Self::of_python(&manifest["project"]));
        }
        Ok(read_json(&dir.join("package.json"))?.map(|it| Self::of_javascript(&it)).unwrap_or_default())
    }

    /// `root` is the manifest of the package's workspace.
    fn of_crate(package: &Value, root: &Value) -> Self {
        let field =
            |key| if package[key]["workspace"] == true { &root["workspace"]["package"][key] } else { &package[key] };
        Self { authors: people(field("authors")), licenses: text(field("license")), source: text(field("repository")) }
    }

    fn of_python(project: &Value) -> Self {
        let is_source = |label: &str| {
            SOURCE_LABELS.contains(&label.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "").as_str())
        };
        let mut urls = project["urls"].as_object().into_iter().flatten();
        Self {
            authors: people(&project["authors"]),
            licenses: text(&project["license"]).or_else(|| text(&project["license"]["text"])),
            source: urls.find(|(label, _)| is_source(label)).and_then(|(_, url)| text(url)),
        }
    }

    fn of_javascript(package: &Value) -> Self {
        let contributors = package["contributors"].as_array().into_iter().flatten();
        Self {
            authors: people(&[&package["author"]].into_iter().chain(contributors).cloned().collect()),
            licenses: text(&package["license"]),
            source: text(&package["repository"]).or_else(|| text(&package["repository"]["url"])),
        }
    }

    fn sections(&mut self) -> [(&'static str, &mut Option<String>); 3] {
        [("authors", &mut self.authors), ("licenses", &mut self.licenses), ("source", &mut self.source)]
    }

    pub(crate) fn append_to(mut self, component: &mut Vec<u8>) {
        for (name, text) in self.sections() {
            if let Some(text) = text {
                CustomSection { name: name.into(), data: text.as_bytes().into() }.append_to_component(component);
            }
        }
    }

    /// Takes in a custom section of a component, if it is one of these.
    pub(crate) fn note(&mut self, name: &str, data: &[u8]) {
        if let Some((_, text)) = self.sections().into_iter().find(|section| section.0 == name) {
            *text = Some(printable(&String::from_utf8_lossy(data), MAX_CHARS));
        }
    }
}

/// `None` if there is no such file.
pub(crate) fn read_toml(path: &Path) -> Result<Option<Value>> {
    let read = || anyhow::Ok(toml::from_str(&fs::read_to_string(path)?)?);
    path.is_file().then(read).transpose().with_context(|| format!("cannot read {path:?}"))
}

/// `None` if there is no such file.
pub(crate) fn read_json(path: &Path) -> Result<Option<Value>> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    path.is_file().then(read).transpose().with_context(|| format!("cannot read {path:?}"))
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// Each person is either text, or a table with a name, an email address or both.
fn people(list: &Value) -> Option<String> {
    let person = |person: &Value| match (text(&person["name"]), text(&person["email"])) {
        (Some(name), Some(email)) => Some(format!("{name} <{email}>")),
        (name, email) => name.or(email).or_else(|| text(person)),
    };
    Some(list.as_array()?.iter().filter_map(person).collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outline::Outline;

    /// What a component says once it is built from the directory `policy` among these files.
    fn built_from(files: &[(&str, &str)]) -> [Option<String>; 3] {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("policy")).unwrap();
        files.iter().for_each(|(path, text)| fs::write(root.path().join(path), text).unwrap());
        let mut component = wasm_encoder::Component::new().finish();
        Provenance::of_project(&root.path().join("policy")).unwrap().append_to(&mut component);
        let Provenance { authors, licenses, source } = Outline::of(&component).unwrap().provenance;
        [authors, licenses, source]
    }

    fn expected() -> [Option<String>; 3] {
        ["Ada <ada@a.example>, Bob", "MIT", "https://a.example/policy"].map(|text| Some(text.to_owned()))
    }

    #[test]
    fn a_crate_may_inherit_from_its_workspace() {
        let package = "[package]\nauthors = ['Ada <ada@a.example>', 'Bob']\nlicense.workspace = true\n\
                       repository = 'https://a.example/policy'";
        let workspace = "[workspace.package]\nlicense = 'MIT'\nrepository = 'https://a.example/all'";
        assert_eq!(built_from(&[("policy/Cargo.toml", package), ("Cargo.toml", workspace)]), expected());
    }

    #[test]
    fn a_python_project_may_give_its_licence_in_either_form() {
        for license in ["'MIT'", "{text = 'MIT'}"] {
            let project = format!(
                "[project]\nauthors = [{{name = 'Ada', email = 'ada@a.example'}}, {{name = 'Bob'}}]\n\
                 license = {license}\nurls = {{Docs = 'https://a.example', 'Source Code' = 'https://a.example/policy'}}"
            );
            assert_eq!(built_from(&[("policy/pyproject.toml", &project)]), expected());
        }
    }

    #[test]
    fn a_javascript_package_has_an_author_and_contributors() {
        let package = r#"{"author": {"name": "Ada", "email": "ada@a.example"}, "contributors": ["Bob"],
            "license": "MIT", "repository": {"url": "https://a.example/policy"}}"#;
        assert_eq!(built_from(&[("policy/package.json", package)]), expected());
    }

    #[test]
    fn what_a_manifest_leaves_out_is_left_out() {
        assert_eq!(built_from(&[("policy/Cargo.toml", "[package]\nauthors = []\n[workspace]")]), [None, None, None]);
    }
}
