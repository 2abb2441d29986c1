//! What `docker login` has stored for the server's user.

use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::secrets::RegistryAuth;

/// The name under which Docker keeps the login for its own registry.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// Azure's registry, which is the one that issues identity tokens, takes them as this user's password.
const IDENTITY_TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(crate) struct Login {
    pub auth: RegistryAuth,
    /// What to tell the user if the registry refuses.
    pub remedy: String,
}

impl Login {
    pub fn none() -> Login {
        let remedy = "check the name; if the image is private, ask the server's owner to import it".into();
        Login { auth: RegistryAuth::Anonymous, remedy }
    }

    /// It may run a credential helper, and blocks. One that fails does not stand in the way of a public image.
    pub fn stored(registry: &str) -> Login {
        let log_in = format!("run `docker login {registry}` as the server's user");
        let basic = |user, password| (RegistryAuth::Basic(user, password), "the stored login may have expired");
        let (auth, reason) =
            match docker_credential::get_credential(if registry == "docker.io" { DOCKER_HUB } else { registry }) {
                Ok(DockerCredential::UsernamePassword(user, password)) => basic(user, password),
                Ok(DockerCredential::IdentityToken(token)) => basic(IDENTITY_TOKEN_USER.into(), token),
                Err(CredentialRetrievalError::HelperCommunicationError) => {
                    (RegistryAuth::Anonymous, "Docker's credential helper is not on the server's PATH")
                }
                Err(_) => (RegistryAuth::Anonymous, "no stored login could be read"),
            };
        Login { auth, remedy: format!("check the name; {reason}, so {log_in}") }
    }
}
