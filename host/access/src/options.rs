use std::num::NonZeroUsize;
use std::path::PathBuf;

use apportion_client::{Connector, Token};

use crate::Error;
use crate::principals_file::PrincipalsFile;
use crate::tls::Certificate;

/// The flags that protect a master's or an agent's port.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct ServerOptions {
    /// Let in only those in this file, which `apportion principal add` writes. Changes apply at once
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub principals: Option<PathBuf>,

    /// Serve TLS with this certificate, followed by any intermediate ones, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = HEADING)]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = HEADING)]
    pub tls_key: Option<PathBuf>,

    /// Without --principals, trust every user and allow listening beyond loopback. Allow sending a token without TLS
    #[arg(long, help_heading = HEADING)]
    pub insecure: bool,

    /// Another name by which a loopback port may be addressed, as from behind a proxy. May be repeated
    #[arg(long = "allow-host", value_name = "NAME", help_heading = HEADING)]
    pub allowed_hosts: Vec<String>,

    /// Refuse connections beyond this many [default: 100000, or what the limit on open files leaves room for]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub max_connections: Option<NonZeroUsize>,
}

/// The flags with which a command or an agent proves itself to the masters, and checks them.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct ClientOptions {
    /// Authenticate to the master with the token in this file
    #[arg(long, global = true, value_name = "FILE", env = "APPORTION_TOKEN_FILE", help_heading = HEADING)]
    pub token_file: Option<PathBuf>,

    /// Reach the master by TLS, trusting the authorities in this PEM file. https://ADDR trusts the system's
    #[arg(long, global = true, value_name = "FILE", env = "APPORTION_TLS_CA", help_heading = HEADING)]
    pub tls_ca: Option<PathBuf>,
}

const HEADING: &str = "Security";

impl ServerOptions {
    /// Reads the files as a listener does, and binds nothing.
    pub fn check(&self) -> Result<(), Error> {
        self.load().map(drop)
    }

    pub(crate) fn load(&self) -> Result<(Option<PrincipalsFile>, Option<Certificate>), Error> {
        let principals = self.principals.as_deref().map(PrincipalsFile::load).transpose()?;
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        Ok((principals, tls.map(|(certificate, key)| Certificate::load(certificate, key)).transpose()?))
    }
}

impl ClientOptions {
    /// Reads the files, and checks that the masters at `ADDR[,ADDR]` can be called with them.
    pub fn connector(&self, addresses: &str, insecure: bool) -> Result<Connector, apportion_client::Error> {
        let mut connector = Connector::new(addresses)?.insecure(insecure);
        if let Some(path) = &self.tls_ca {
            connector = connector.tls_ca_file(path)?;
        }
        if let Some(path) = &self.token_file {
            connector = connector.token(Token::from_file(path)?);
        }
        connector.check().map(|()| connector)
    }
}
