//! Whose credentials a registry is shown.

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential, get_credential_from_reader};
use oci_client::secrets::RegistryAuth;
use serde_json::{Value, json};

/// Docker keeps the credentials for its own hub under this name.
const DOCKER_HUB_LOGIN: &str = "https://index.docker.io/v1/";

/// Where to find the credentials that `docker login` has left.
#[derive(Clone)]
pub enum Credentials {
    /// In this process's `config.json`, or with the helpers that it names.
    Own,
    /// In this content of another user's `config.json`. Its helpers are not run, since they would have our rights.
    OfUser(Vec<u8>),
}

impl Credentials {
    /// An error says why there are none for this registry.
    pub(crate) fn find(&self, registry: &str) -> Result<RegistryAuth, String> {
        let server = if registry == "docker.io" { DOCKER_HUB_LOGIN } else { registry };
        let (file, found) = match self {
            Self::Own => ("Docker's config.json", get_credential(server)),
            Self::OfUser(config) => ("the ~/.docker/config.json of the task's user", without_helpers(config, server)),
        };
        match found {
            Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
            Ok(DockerCredential::IdentityToken(_)) => {
                Err("an identity token will not do in place of a password".into())
            }
            Err(CredentialRetrievalError::NoCredentialConfigured) => Err(format!("{file} has none for it")),
            Err(CredentialRetrievalError::ConfigNotFound | CredentialRetrievalError::ConfigReadError) => {
                Err(format!("{file} is missing or cannot be read"))
            }
            // What a helper has printed may hold a secret.
            Err(CredentialRetrievalError::HelperFailure { helper, .. }) => Err(format!("{helper} gave none")),
            Err(error) => Err(format!("Docker's cannot be used ({error})")),
        }
    }
}

fn without_helpers(config: &[u8], server: &str) -> Result<DockerCredential, CredentialRetrievalError> {
    let config: Value = serde_json::from_slice(config).map_err(|_| CredentialRetrievalError::ConfigReadError)?;
    get_credential_from_reader(json!({"auths": config["auths"]}).to_string().as_bytes(), server)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_users_helpers_are_passed_over() {
        let auths = json!({"a.example": {"username": "ada", "password": "sesame"}});
        let config = json!({"auths": auths, "credHelpers": {"a.example": "absent"}, "credsStore": "absent"});
        let credentials = Credentials::OfUser(config.to_string().into());
        assert_eq!(credentials.find("a.example"), Ok(RegistryAuth::Basic("ada".into(), "sesame".into())));
        assert!(credentials.find("b.example").unwrap_err().ends_with("has none for it"));
    }
}
