//! Posts alerts to a webhook.

use std::fmt;
use std::time::Duration;

use ashore_core::model::Alert;
use ashore_core::names::prefix;
use ashore_core::{Error, Result, counted};
use ashore_store::web;
use serde_json::json;
use url::Url;

use crate::ModelHealth;

const PATIENCE: Duration = Duration::from_secs(10);
/// How many models the `text` names. `models` has them all.
const NAMED: usize = 10;

/// A webhook, and the events that it wants. `Debug` does not show its URL, which is a secret.
#[derive(Clone)]
pub struct Notify {
    url: Url,
    /// The default is all events.
    pub on: Vec<Alert>,
}

impl fmt::Debug for Notify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notify").field("on", &self.on).finish_non_exhaustive()
    }
}

impl Notify {
    /// Fails unless the URL is `http` or `https`.
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|_| web::is_web(url));
        let url = url.ok_or_else(|| Error::usage("expected an http or https URL"))?;
        Ok(Self { url, on: vec![Alert::Failure, Alert::Stale, Alert::Recovery] })
    }

    pub(super) async fn post(&self, alert: Alert, models: &[ModelHealth]) -> Result<()> {
        let about = |it: &ModelHealth| json!({"model": it.model, "table": it.table, "error": it.error});
        let models_json = Vec::from_iter(models.iter().map(about));
        let body = json!({"text": text(alert, models), "event": alert.to_string(), "models": models_json});
        web::post_json(&self.url, body.to_string(), PATIENCE).await
    }
}

fn text(alert: Alert, models: &[ModelHealth]) -> String {
    let line = |it: &ModelHealth| {
        let what = match (alert, &it.error) {
            (Alert::Failure, Some(error)) => format!("has failed: {}", prefix(error, 300)),
            (Alert::Stale, _) => match it.last_success.and_then(|time| jiff::Timestamp::try_from(time).ok()) {
                Some(time) => format!("is stale: its last successful run was at {} UTC", time.strftime("%F %T")),
                None => "is stale: it has had no successful run".to_owned(),
            },
            _ => "has recovered".to_owned(),
        };
        format!("ashore: {} {what}", it.model)
    };
    let more = models.len().checked_sub(NAMED).filter(|more| *more > 0);
    let lines =
        models.iter().take(NAMED).map(line).chain(more.map(|more| format!("and {}", counted(more, "more model"))));
    // Chat services take what is in angle brackets for a link or a mention.
    Vec::from_iter(lines).join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
