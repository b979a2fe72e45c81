//! Making, recognising and comparing secrets.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;
use std::{array, fmt};

use apportion_client::Token;
use aws_lc_rs::{digest, hmac, rand};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use subtle::ConstantTimeEq;

use crate::Error;

const SHA256_BYTES: usize = 32;

/// The SHA-256 of a token or a certificate. Comparing two takes the same time wherever they differ.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Digest([u8; SHA256_BYTES]);

impl Digest {
    pub(crate) fn of(data: impl AsRef<[u8]>) -> Self {
        let digest = digest::digest(&digest::SHA256, data.as_ref());
        Self(array::from_fn(|index| digest.as_ref()[index]))
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "expected 64 hexadecimal digits")
    }
}

/// 256 random bits.
pub(crate) fn new_token() -> Token {
    let mut bytes = [0; 32];
    rand::fill(&mut bytes).expect("the system has random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes).parse().expect("Base64 is one word of ASCII")
}

/// The token in a file, which is first made, for its owner's eyes only, if there is none.
pub(crate) fn read_or_make_token(path: &Path) -> Result<Token, Error> {
    let make = || -> io::Result<()> {
        // A crash must not leave an empty file in its place.
        let draft = path.with_added_extension("new");
        let _ = fs::remove_file(&draft);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", new_token().reveal())?;
        file.sync_all()?;
        fs::rename(draft, path)
    };
    if !path.exists() {
        make().map_err(|error| Error::file("token file", path, error))?;
    }
    Ok(Token::from_file(path)?)
}

/// What a request says about who makes it.
pub(crate) struct Credentials {
    /// HTTP Basic gives a name, which must be the name of the token's principal.
    pub(crate) name: Option<String>,
    pub(crate) digest: Digest,
}

impl Credentials {
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        if let Some(token) = bearer_token(headers) {
            return Some(Self { name: None, digest: Digest::of(token) });
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(authorization(headers, "basic")?).ok()?).ok()?;
        let (name, token) = pair.split_once(':')?;
        Some(Self { name: Some(name.to_owned()), digest: Digest::of(token) })
    }
}

/// What follows `Authorization: Bearer`.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    authorization(headers, "bearer")
}

fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| value.trim())
}

/// Issues tokens that name their holder. It needs no record of them, so they outlast a restart.
#[derive(Clone)]
pub struct Signer(hmac::Key);

impl Signer {
    /// Uses the key in this file, which it makes if there is none.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, read_or_make_token(path)?.reveal().as_bytes())))
    }

    /// The token of `holder`.
    pub fn issue(&self, holder: &str) -> String {
        format!("{holder}.{}", BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, holder.as_bytes())))
    }

    /// Whose token this is, if it was issued with this key.
    pub fn holder<'a>(&self, token: &'a str) -> Option<&'a str> {
        let (holder, signature) = token.rsplit_once('.')?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
        hmac::verify(&self.0, holder.as_bytes(), &signature).ok().map(|()| holder)
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Signer(..)")
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_digest_is_written_as_sha256sum_writes_it() {
        let text = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!((Digest::of("abc").to_string(), text.parse()), (text.to_owned(), Ok(Digest::of("abc"))));
        assert!([&text[1..], &text.replace('b', "é"), ""].iter().all(|text| text.parse::<Digest>().is_err()));
    }

    #[test]
    fn a_signed_token_outlasts_its_signer_and_fits_no_other_holder() {
        let dir = tempfile::tempdir().unwrap();
        let open = |name| Signer::open(&dir.path().join(name)).unwrap();
        let token = open("key").issue("a.1");
        assert_eq!(open("key").holder(&token), Some("a.1"));
        assert_eq!(open("key").holder(&token.replacen('a', "b", 1)), None);
        assert_eq!(open("other").holder(&token), None);
        assert_eq!(dir.path().join("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn either_scheme_carries_any_token(name in "[a-z.@]{1,8}", token in "[!-~]{1,40}", gap in " {1,3}") {
            let read = |value: String| {
                let value = axum::http::HeaderValue::from_bytes(value.as_bytes()).unwrap();
                Credentials::of(&HeaderMap::from_iter([(AUTHORIZATION, value)])).map(|it| (it.name, it.digest))
            };
            let pair = BASE64_STANDARD.encode(format!("{name}:{token}"));
            prop_assert_eq!(read(format!("bEaReR{gap}{token}")), Some((None, Digest::of(&token))));
            prop_assert_eq!(read(format!("BASIC{gap}{pair}")), Some((Some(name), Digest::of(&token))));
            prop_assert_eq!(read(format!("Basic{gap}é{pair}")), None);
            prop_assert_eq!(read(format!("Digest{gap}{token}")), None);
        }
    }
}
