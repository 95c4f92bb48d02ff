//! AWS's usual credentials: the environment's keys or web identity, a profile, the container's role, the instance's role.

mod profile;

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
pub use object_store::aws::{AwsCredential, AwsCredentialProvider};

use self::profile::{Profile, ProfileCredentials};
use crate::{Error, Result};

/// A client of S3, as the environment describes it.
///
/// A profile counts only where the environment points to one and has no credentials itself. Otherwise a file that happens
/// to be there would move a running job to another identity or endpoint.
pub(crate) fn s3() -> Result<AmazonS3Builder> {
    let wants_files = is_set("AWS_CONFIG_FILE") || is_set("AWS_SHARED_CREDENTIALS_FILE") || !may_ask_instance();
    s3_with_profile(is_set("AWS_PROFILE") || (wants_files && !is_in_container()))
}

/// The credentials for any other service. They are fetched, and renewed, as they are asked for.
pub fn credentials(region: &str) -> Result<AwsCredentialProvider> {
    // `object_store` offers its chain only as a part of a bucket's client.
    let client = s3_with_profile(true)?.with_region(region).with_bucket_name("none").build();
    Ok(client.map_err(Error::bad_job)?.credentials().clone())
}

pub fn region() -> Result<Option<String>> {
    match variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")) {
        None => Ok(Profile::load()?.get("region").map(str::to_owned)),
        found => Ok(found),
    }
}

fn s3_with_profile(heeds_profile: bool) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env();
    let is_unsigned = builder.get_config_value(&AmazonS3ConfigKey::SkipSignature).is_some_and(|value| value == "true");
    if !heeds_profile || is_unsigned || is_set("AWS_ACCESS_KEY_ID") || is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
        return Ok(builder);
    }
    let profile = Profile::load()?;
    if let Some(region) = region()? {
        builder = builder.with_region(region);
    }
    let has_endpoint = ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"].into_iter().any(is_set);
    if let Some(endpoint) = profile.s3_endpoint().filter(|_| !has_endpoint) {
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
    }
    if profile.has_credentials() {
        Ok(builder.with_credentials(Arc::new(ProfileCredentials::default())))
    } else if is_in_container() || may_ask_instance() {
        Ok(builder)
    } else {
        Err(Error::bad_job("no AWS credentials were found")
            .remedy("set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))
    }
}

fn is_in_container() -> bool {
    is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") || is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI")
}

fn may_ask_instance() -> bool {
    !variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name).is_some()
}
