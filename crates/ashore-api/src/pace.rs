//! Spaces out the requests to one origin, over all models of the process.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use url::Url;

use crate::locked;

/// By origin, when the next request may be sent.
static NEXT: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Waits until a request may be sent, and keeps the next one back for `gap`.
pub async fn take_turn(url: &Url, gap: Duration) {
    loop {
        let now = Instant::now();
        let wait = {
            let mut all = locked(&NEXT);
            let next = all.entry(url.origin().ascii_serialization()).or_insert(now);
            if *next <= now {
                *next = now + gap;
                return;
            }
            *next - now
        };
        tokio::time::sleep(wait).await;
    }
}

/// Keeps all requests back, as the server has asked.
pub fn hold(url: &Url, pause: Duration) {
    let until = Instant::now() + pause;
    locked(&NEXT)
        .entry(url.origin().ascii_serialization())
        .and_modify(|next| *next = until.max(*next))
        .or_insert(until);
}
