//! The region, the endpoints and the credentials of AWS services, from variables or from a profile.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use ashore_core::{Error, Result};
use async_trait::async_trait;
use aws_config::Region;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use tokio::sync::Mutex;

use crate::{Task, variable};

/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(300);

/// The profile that `AWS_PROFILE` names, or else the default one.
#[derive(Debug)]
struct Profile {
    region: Option<String>,
    endpoint: Option<String>,
    provider: ProfileFileCredentialsProvider,
    known: Mutex<Option<Credentials>>,
}

fn profile() -> Result<&'static Profile> {
    static PROFILE: OnceLock<Result<Profile>> = OnceLock::new();
    let read = async {
        // Without a region, the SDK would ask the machine's metadata service for one.
        let settings = aws_config::from_env().no_credentials().region(ProfileFileRegionProvider::new()).load().await;
        let region = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION"));
        let region = region.or(settings.region().map(ToString::to_string));
        let for_roles = Region::new(region.clone().unwrap_or_else(|| "us-east-1".to_owned()));
        let config = ProviderConfig::without_region().with_region(Some(for_roles));
        let provider = ProfileFileCredentialsProvider::builder().configure(&config).build();
        Profile { region, endpoint: settings.endpoint_url().map(str::to_owned), provider, known: Mutex::default() }
    };
    PROFILE.get_or_init(|| Task::start(read)?.join()).as_ref().map_err(Error::clone)
}

/// The profile's credentials, or those of the container or the machine if there is no profile.
#[derive(Debug)]
struct ProfileFirst {
    profile: &'static Profile,
    otherwise: AwsCredentialProvider,
}

#[async_trait]
impl CredentialProvider for ProfileFirst {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut known = self.profile.known.lock().await;
        let is_fresh = |keys: &Credentials| keys.expiry().is_none_or(|end| end > SystemTime::now() + MARGIN);
        let keys = match known.take().filter(is_fresh) {
            Some(keys) => keys,
            None => match self.profile.provider.provide_credentials().await {
                Ok(keys) => keys,
                Err(CredentialsError::CredentialsNotLoaded(_)) if variable("AWS_PROFILE").is_none() => {
                    return self.otherwise.get_credential().await;
                }
                // The SDK's reason may quote a line of the credentials file.
                Err(_) => {
                    let name = variable("AWS_PROFILE").unwrap_or_else(|| "default".to_owned());
                    let why =
                        format!("the AWS profile {name} gives no credentials; `aws sts get-caller-identity` says why");
                    return Err(object_store::Error::Generic { store: "S3", source: why.into() });
                }
            },
        };
        let keys = known.insert(keys);
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}

/// The settings of S3. As in AWS's own tools, a variable wins over the profile.
pub(crate) fn settings() -> Result<AmazonS3Builder> {
    let profile = profile()?;
    let mut builder = AmazonS3Builder::from_env();
    if let Some(region) = &profile.region {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = &profile.endpoint
        && builder.get_config_value(&AmazonS3ConfigKey::Endpoint).is_none()
    {
        builder = builder.with_endpoint(endpoint);
    }
    let has_web_identity = variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() && variable("AWS_PROFILE").is_none();
    if variable("AWS_ACCESS_KEY_ID").is_some() || has_web_identity {
        return Ok(builder);
    }
    let otherwise = credentials(builder.clone())?;
    Ok(builder.with_credentials(Arc::new(ProfileFirst { profile, otherwise })))
}

fn credentials(builder: AmazonS3Builder) -> Result<AwsCredentialProvider> {
    let store = builder.with_bucket_name("unused").build().map_err(|_| {
        Error::usage("AWS's variables are not valid").with_hint("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    })?;
    Ok(store.credentials().clone())
}

/// Signs the requests to one service with Signature Version 4.
pub struct Signer {
    credentials: AwsCredentialProvider,
    region: String,
    service: String,
}

impl Signer {
    /// The default region is that of the variables or of the profile.
    pub fn new(service: &str, region: Option<&str>) -> Result<Self> {
        let region = region.or(profile()?.region.as_deref()).unwrap_or("us-east-1").to_owned();
        Ok(Self { credentials: credentials(settings()?)?, region, service: service.to_owned() })
    }

    /// The service's URL, without a `/` at its end.
    pub fn endpoint(&self) -> Result<String> {
        let id = self.service.replace("secretsmanager", "secrets_manager").to_uppercase();
        let own = variable(&format!("AWS_ENDPOINT_URL_{id}"));
        let url = own.or(variable("AWS_ENDPOINT_URL")).or(profile()?.endpoint.clone());
        let url = url.unwrap_or_else(|| format!("https://{}.{}.amazonaws.com", self.service, self.region));
        Ok(url.trim_end_matches('/').to_owned())
    }

    pub async fn authorize(&self, request: &mut HttpRequest) -> Result<()> {
        let keys = self.credentials.get_credential().await.map_err(|_| {
            Error::transient("there are no AWS credentials")
                .with_hint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
        })?;
        AwsAuthorizer::new(&keys, &self.service, &self.region).authorize(request, None);
        Ok(())
    }

    pub async fn sign(&self, request: &mut reqwest::Request) -> Result<()> {
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        let body = String::from_utf8_lossy(body).into_owned();
        let mut signed = crate::http::request(request.method().as_str(), request.url().as_str(), &[], body)?;
        signed.headers_mut().clone_from(request.headers());
        self.authorize(&mut signed).await?;
        request.headers_mut().clone_from(signed.headers());
        Ok(())
    }
}
