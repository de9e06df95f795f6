//! The access token of OAuth 2, which is kept only in memory.

use std::time::{Duration, Instant};

use ashore_core::model::Auth;
use ashore_core::{Error, Result};
use serde_json::Value;

use crate::client::Client;
use crate::locked;

const ROTATES: &str = "the server has given a new refresh token, which ashore does not store; if the old one stops working, turn rotation off for this client";

#[derive(Default)]
pub struct Token {
    access: Option<String>,
    renew_at: Option<Instant>,
    /// The refresh token that the server has last given, in place of the user's.
    refresh: Option<String>,
}

impl Client {
    /// A token that is thought to be good. `refused` is one that the server has not taken.
    pub(crate) async fn access_token(&self, refused: Option<&str>) -> Result<Option<String>> {
        let Auth::OAuth2 { token_url, client_id, client_secret, scope, refresh_token } = &self.connection.auth else {
            return Ok(None);
        };
        let mut token = self.token.lock().await;
        let is_old = token.renew_at.is_some_and(|at| at <= Instant::now());
        if token.access.is_some() && token.access.as_deref() != refused && !is_old {
            return Ok(token.access.clone());
        }

        let url = ashore_store::web::parse(token_url)?;
        let refresh = token.refresh.clone().or(refresh_token.clone());
        let mut form = vec![("grant_type", if refresh.is_some() { "refresh_token" } else { "client_credentials" })];
        form.extend(
            [("refresh_token", &refresh), ("scope", scope)]
                .into_iter()
                .filter_map(|(name, it)| Some((name, it.as_deref()?))),
        );
        let mut with_client = form.clone();
        with_client.push(("client_id", client_id));
        with_client.extend(client_secret.as_deref().map(|secret| ("client_secret", secret)));

        // A server takes the client's secret in the form, in a header, or either way.
        let asked = Instant::now();
        let post = || self.http().map(|http| http.post(url.clone()).header("accept", "application/json"));
        let mut reply = self.patiently(&url, || async { self.build(post()?.form(&with_client)) }).await?;
        if [400, 401].contains(&reply.status.as_u16()) && client_secret.is_some() {
            let in_header = || async { self.build(post()?.basic_auth(client_id, client_secret.as_ref()).form(&form)) };
            reply = self.patiently(&url, in_header).await?;
        }
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let Some(access) = body["access_token"].as_str().filter(|_| reply.status.is_success()) else {
            let why = body["error"].as_str().unwrap_or("it gave no access token");
            return Err(Error::input(format!(
                "cannot sign in at {}, which answered {}: {why}",
                ashore_store::web::shown(&url),
                reply.status
            ))
            .with_hint("check `token_url`, the client's id and secret, and any refresh token"));
        };
        self.hide(access);
        if let Some(new) =
            body["refresh_token"].as_str().filter(|new| refresh.as_deref().is_some_and(|old| old != *new))
        {
            self.hide(new);
            token.refresh = Some(new.to_owned());
            locked(&self.notices).insert(ROTATES.to_owned());
        }
        let seconds = body["expires_in"].as_f64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        token.renew_at =
            seconds.and_then(|seconds| asked.checked_add(Duration::try_from_secs_f64(seconds * 0.9).ok()?));
        token.access = Some(access.to_owned());
        Ok(token.access.clone())
    }
}
