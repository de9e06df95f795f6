//! Credentials that a catalog has vended for one folder. In that folder they take the place of the process's own.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ashore_core::Result;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureCredential, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ObjectStore, StaticCredentialProvider};

use crate::{Folder, aws, bucket};

#[derive(Clone, PartialEq, Eq)]
pub enum Grant {
    S3 {
        key_id: String,
        secret_key: String,
        token: Option<String>,
        region: Option<String>,
        endpoint: Option<String>,
    },
    /// A shared access signature.
    Azure(String),
    /// An OAuth token.
    Google(String),
}

/// Asks the catalog again, and calls `grant` with its answer.
pub type Renew = Arc<dyn Fn() + Send + Sync>;

/// Credentials are asked for again at this age. The shortest that AWS gives last three times as long.
const RENEWAL: Duration = Duration::from_secs(300);

struct Granted {
    folder: Folder,
    grant: Grant,
    renew: Renew,
    due: Instant,
    /// The store is opened when it is first used.
    store: Option<Arc<dyn ObjectStore>>,
}

static GRANTS: Mutex<Vec<Granted>> = Mutex::new(Vec::new());

fn grants() -> std::sync::MutexGuard<'static, Vec<Granted>> {
    GRANTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on, the files below `folder` are reached with these credentials.
pub fn grant(folder: Folder, grant: Grant, renew: Renew) {
    let mut all = grants();
    let old = all.extract_if(.., |known| known.folder == folder).next();
    let store = old.filter(|old| old.grant == grant).and_then(|old| old.store);
    all.push(Granted { folder, grant, renew, due: Instant::now() + RENEWAL, store });
}

fn innermost<'a>(all: &'a mut [Granted], place: &Folder) -> Option<&'a mut Granted> {
    let covering = all.iter_mut().filter_map(|it| Some((it.folder.name_of(&place.join("x"))?.len(), it)));
    covering.min_by_key(|(rest, _)| *rest).map(|(_, granted)| granted)
}

/// The store of the innermost grant that covers `place`, if there is one.
pub(crate) fn store(place: &Folder) -> Result<Option<Arc<dyn ObjectStore>>> {
    let renew = innermost(&mut grants(), place).filter(|it| it.due <= Instant::now()).map(|granted| {
        // If the catalog does not answer, the old credentials may still serve.
        granted.due = Instant::now() + RENEWAL / 10;
        granted.renew.clone()
    });
    if let Some(renew) = renew {
        renew();
    }
    let mut all = grants();
    let Some(granted) = innermost(&mut all, place) else { return Ok(None) };
    if granted.store.is_none() {
        granted.store = Some(open(granted.folder.root(), granted.grant.clone())?);
    }
    Ok(granted.store.clone())
}

fn open(root: &str, grant: Grant) -> Result<Arc<dyn ObjectStore>> {
    let store = match grant {
        Grant::S3 { key_id, secret_key, token, region, endpoint } => {
            let mut builder: AmazonS3Builder = aws::settings()?;
            for (key, value) in [(AmazonS3ConfigKey::Region, region), (AmazonS3ConfigKey::S3Endpoint, endpoint)] {
                if let Some(value) = value {
                    builder = builder.with_config(key, value);
                }
            }
            let keys = StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token });
            bucket::amazon(builder.with_credentials(Arc::new(keys)), root)
        }
        Grant::Azure(signature) => {
            let pairs = url::form_urlencoded::parse(signature.trim_start_matches('?').as_bytes()).into_owned();
            let keys = StaticCredentialProvider::new(AzureCredential::SASToken(pairs.collect()));
            bucket::azure(MicrosoftAzureBuilder::from_env().with_credentials(Arc::new(keys)), root)
        }
        Grant::Google(bearer) => {
            let keys = StaticCredentialProvider::new(GcpCredential { bearer });
            bucket::google(GoogleCloudStorageBuilder::from_env().with_credentials(Arc::new(keys)), root)
        }
    };
    store.map_err(|error| bucket::unopened(root, &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_just_its_folder_and_is_renewed_when_it_is_due() {
        let folder =
            |path: &str| Folder::new(&format!("abfss://container@account.dfs.core.windows.net/{path}"), None).unwrap();
        let renew = move || grant(folder("t"), Grant::Azure("sig=second".to_owned()), Arc::new(|| {}));
        grant(folder("t"), Grant::Azure("sig=first".to_owned()), Arc::new(renew));
        assert!(store(&folder("t2")).unwrap().is_none());
        let opened = || store(&folder("t/data")).unwrap().unwrap();
        let first = opened();
        assert!(Arc::ptr_eq(&first, &opened()));
        grants()[0].due = Instant::now();
        assert!(!Arc::ptr_eq(&first, &opened()) && grants()[0].grant == Grant::Azure("sig=second".to_owned()));
    }
}
