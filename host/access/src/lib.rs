//! Who may talk to a master or an agent, and what they may do.
//!
//! A [`Listener`] stands before a daemon's routes. It ends TLS, keeps browsers and strangers out, and lets a
//! request through only if its [`Caller`] meets the [`Rule`] that the daemon gives for it. What depends on the
//! request's content, such as a role or a Unix user, the handler asks of the caller.

#![warn(missing_docs)]

mod browser;
mod callback;
mod connection;
mod enrol;
mod error;
mod guard;
mod listener;
mod local;
mod options;
mod parameters;
mod principal;
mod principals;
mod principals_file;
mod refusal;
mod roster;
mod secret;
mod tls;
mod unread;

pub use callback::Callback;
pub use connection::Line;
pub use enrol::Enrolment;
pub use error::Error;
pub use guard::{Rule, standard_grpc_rule};
pub use listener::Listener;
pub use local::LocalUser;
pub use options::{ClientOptions, ServerOptions};
pub use parameters::Parameters;
pub use principal::{Caller, Denied, Kind, Right};
pub use principals::Entry;
pub use principals_file::PrincipalsHealth;
pub use refusal::is_grpc;
pub use roster::{list_principals, remove_principal};
pub use secret::{Signer, bearer_token};
pub use tls::{Certificate, Renewal};
