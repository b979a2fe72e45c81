//! Adding a principal to the file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use apportion_types::{Role, read_text};
use toml::Value;

use crate::principals::{Principals, VERSION};
use crate::secret::{Digest, new_token, read_or_make_token};
use crate::{Error, Kind};

/// Only digests are kept, and they protect no token that can be guessed.
const MIN_TOKEN_CHARS: usize = 16;

/// A principal to be added.
#[derive(Debug, clap::Args)]
pub struct Enrolment {
    /// What logs call it, and its user name in HTTP Basic
    pub name: String,

    /// The file to add it to, which is made if there is none
    #[arg(long, value_name = "FILE")]
    pub principals: PathBuf,

    /// What it may do
    #[arg(long)]
    pub kind: Kind,

    /// A role that a user may use, with its sub-roles. '*' is only the default role. May be repeated
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<Role>,

    /// Let a user use every role
    #[arg(long, conflicts_with = "roles")]
    any_role: bool,

    /// A Unix user that a user may run as. The first is its default. May be repeated
    #[arg(long = "user", value_name = "USER")]
    users: Vec<String>,

    /// Let a user run as every Unix user, root included
    #[arg(long, conflicts_with = "users")]
    any_user: bool,

    /// Where its token is. If there is no such file, it is made with a new token [default: a new NAME.token]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Enrolment {
    /// Where the token is.
    pub fn token_file(&self) -> PathBuf {
        self.token_file.clone().unwrap_or_else(|| format!("{}.token", self.name).into())
    }

    /// Appends the principal, and leaves the rest of the file as it is. A refusal changes nothing.
    pub fn carry_out(&self) -> Result<(), Error> {
        let unusable = |cause: &dyn ToString| Error::file("principals file", &self.principals, cause.to_string());
        let (header, stand_in) = (format!("version = {VERSION}\n"), self.entry(Digest::of(new_token().reveal())));
        Principals::parse(&format!("{header}{stand_in}")).map_err(|cause| unusable(&cause))?;

        let opened = File::options().read(true).append(true).create(true).open(&self.principals);
        let read = opened.and_then(|file| file.lock().and_then(|()| Ok((read_text(&file)?, file))));
        let (existing, mut file) = read.map_err(|error| unusable(&error))?;
        let header = if existing.is_empty() { header.as_str() } else { "" };
        let check = |entry: &str| Principals::parse(&format!("{existing}{header}{entry}"));
        check("").map_err(|cause| unusable(&cause))?;
        check(&stand_in).map_err(|_| unusable(&format!("it has {} already; edit it to change that", self.name)))?;

        // A file that was left by a principal of this name may hold a token that has been revoked.
        if self.token_file.is_none() && self.token_file().exists() {
            let cause =
                "it exists already; delete it to get a new token, or name it with --token-file to keep its token";
            return Err(Error::file("token file", &self.token_file(), cause));
        }
        let token = read_or_make_token(&self.token_file())?;
        if token.reveal().len() < MIN_TOKEN_CHARS {
            let cause = format!("the token is shorter than {MIN_TOKEN_CHARS} characters");
            return Err(Error::file("token file", &self.token_file(), cause));
        }
        let entry = self.entry(Digest::of(token.reveal()));
        check(&entry).map_err(|cause| unusable(&cause))?;
        file.write_all(format!("{header}{entry}").as_bytes()).and_then(|()| file.sync_all()).map_err(|it| unusable(&it))
    }

    fn entry(&self, digest: Digest) -> String {
        let is_bare = self.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let key =
            if is_bare && !self.name.is_empty() { self.name.clone() } else { Value::from(&*self.name).to_string() };
        let mut entry = format!("\n[principals.{key}]\nkind = \"{}\"\n", self.kind);
        let roles = self.roles.iter().map(Role::to_string).collect();
        for (what, listed, any) in [("role", roles, self.any_role), ("user", self.users.clone(), self.any_user)] {
            if any {
                entry += &format!("any_{what} = true\n");
            } else if !listed.is_empty() {
                entry += &format!("{what}s = {}\n", Value::from(listed));
            }
        }
        entry + &format!("token_sha256 = [\"{digest}\"]\n")
    }
}
