//! The ways to sign in: a password, a token, or tokens that Microsoft Entra gives.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use ashore_core::Result;
use ashore_store::entra::Identity;
use tiberius::AuthMethod;

use crate::pool::locked;

const RESOURCE: &str = "https://database.windows.net/";

/// A cached token that expires within this time is not reused.
const MARGIN: Duration = Duration::from_secs(300);

enum Credentials {
    Password(String, String),
    Token(String),
    Entra(Identity),
}

pub struct SignIn {
    credentials: Credentials,
    /// The last token, and when it expires.
    token: Mutex<Option<(String, SystemTime)>>,
}

impl SignIn {
    /// `take` removes an option from the URL and returns its value. An error says what is wrong with the URL's options.
    pub fn new(user: String, password: String, take: &mut dyn FnMut(&str) -> Option<String>) -> Result<Self, String> {
        let kind = take("auth_type").map_or_else(|| "password".to_owned(), |kind| kind.to_ascii_lowercase());
        let has_user = !user.is_empty();
        let has_password = !password.is_empty();
        let mut need = |key: &str| take(key).ok_or_else(|| format!("needs `{key}` for the `auth_type` {kind}"));
        let credentials = match &*kind {
            "password" if has_user => Credentials::Password(user, password),
            "password" => return Err("needs a user, or another `auth_type`".to_owned()),
            "access_token" => Credentials::Token(need("token")?),
            "service_principal" => Credentials::Entra(Identity::Principal {
                tenant: need("tenant_id")?,
                client: need("client_id")?,
                secret: need("client_secret")?,
            }),
            "managed_identity" => Credentials::Entra(Identity::Managed(need("client_id").ok())),
            _ => {
                return Err(
                    "must have an `auth_type` of password, access_token, service_principal or managed_identity".into(),
                );
            }
        };
        let unused = ["token", "tenant_id", "client_id", "client_secret"].into_iter().find(|key| take(key).is_some());
        match unused.or((kind != "password" && (has_user || has_password)).then_some("username")) {
            Some(key) => Err(format!("has `{key}`, which the `auth_type` {kind} does not use")),
            None => Ok(Self { credentials, token: Mutex::default() }),
        }
    }

    /// The credentials for a new connection. This may block to fetch a token.
    pub fn method(&self) -> Result<AuthMethod> {
        let mut cached = locked(&self.token);
        match (&self.credentials, &*cached) {
            (Credentials::Password(user, password), _) => Ok(AuthMethod::sql_server(user, password)),
            (Credentials::Token(token), _) => Ok(AuthMethod::aad_token(token)),
            (_, Some((token, end))) if SystemTime::now() + MARGIN < *end => Ok(AuthMethod::aad_token(token)),
            (Credentials::Entra(identity), _) => {
                let (token, ends) = identity.token(RESOURCE)?;
                *cached = ends.map(|ends| (token.clone(), ends));
                Ok(AuthMethod::aad_token(token))
            }
        }
    }
}
