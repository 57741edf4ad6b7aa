//! The webhooks' TLS certificate and token. All replicas share one CA and one token in a Secret, and each signs its own
//! certificate in memory.
//!
//! A new CA joins the old one in the trusted bundle first, and is served only on a later pass, so no call fails.

use std::{collections::BTreeMap, sync::Arc};

use axum_server::tls_rustls::RustlsConfig;
use disruption_guard_engine::storage::{
    Key,
    names::{MANAGED_BY, PRODUCT, WEBHOOK_SECRET},
};
use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use subtle::ConstantTimeEq;

use crate::api::{self, Client, Error, admission::Redirect, endpoint::Endpoint};

const VALID_DAYS: i32 = 730;
const RENEW_AFTER_DAYS: i32 = 365;
const TOKEN_KEY: &str = "token";
/// In hexadecimal digits.
const TOKEN_LENGTH: usize = 32;

/// The last segment of the eviction webhook's path.
#[derive(Clone, Default)]
pub struct Token(Arc<Mutex<Option<String>>>);

impl Token {
    pub fn matches(&self, candidate: &str) -> bool {
        self.0.lock().as_ref().is_some_and(|token| token.as_bytes().ct_eq(candidate.as_bytes()).into())
    }

    fn get_or_generate(&self) -> api::Result<String> {
        let generate = || Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?));
        self.0
            .lock()
            .clone()
            .map_or_else(generate, Ok)
            .map_err(|error: getrandom::Error| Error::other("generate a token", error.to_string()))
    }
}

pub struct Credentials {
    namespace: String,
    hosts: Vec<String>,
    pub token: Token,
    /// The server's configuration, and the certificate of the CA that signed it.
    served: Option<(RustlsConfig, String)>,
}

struct Authority {
    certificate: String,
    key: String,
    /// The previous CA's certificate, which is still trusted for replicas that have yet to change over.
    previous: String,
    renew_on: Date,
}

impl Credentials {
    pub fn new(namespace: &str, external_host: Option<&str>) -> Self {
        let external_host = external_host.map(|host| host.trim_matches(['[', ']']).to_owned());
        let hosts = external_host.into_iter().chain([format!("{PRODUCT}.{namespace}.svc")]).collect();
        Self { namespace: namespace.into(), hosts, token: Token::default(), served: None }
    }

    pub fn tls_config(&self) -> Option<RustlsConfig> {
        self.served.as_ref().map(|(config, _)| config.clone())
    }

    pub async fn refresh(&mut self, client: &Client, redirect: Option<Redirect<'_>>) -> api::Result<()> {
        let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
        let (authority, token) = self.ensure_secret(client, today).await?;
        *self.token.0.lock() = Some(token.clone());
        let bundle = format!("{}{}", authority.certificate, authority.previous);
        let is_bundle_new = api::admission::publish_credentials(client, &bundle, &token, redirect).await?;
        if self.served.as_ref().is_some_and(|(_, signer)| is_bundle_new || *signer == authority.certificate) {
            return Ok(());
        }
        let (certificate, key) = authority
            .sign_certificate(&self.hosts, today)
            .map_err(|error| Error::other("sign a certificate", error))?;
        let new = RustlsConfig::from_pem(certificate.into(), key.into())
            .await
            .map_err(|error| Error::other("load a certificate", error))?;
        let config = self.tls_config().inspect(|config| config.reload_from_config(new.get_inner())).unwrap_or(new);
        self.served = Some((config, authority.certificate));
        tracing::info!("the webhooks serve a new certificate");
        Ok(())
    }

    /// Returns the stored CA and token, after replacing whichever is missing, invalid or due. A replica that loses the
    /// race gets a conflict, and reads the winner's on its next pass.
    async fn ensure_secret(&self, client: &Client, today: Date) -> api::Result<(Authority, String)> {
        let endpoint = Endpoint::from_type::<Secret>(client, Key::new(&self.namespace, WEBHOOK_SECRET));
        let stored: Option<Secret> = api::allow_not_found(endpoint.get().await)?;
        let mut secret = stored.clone().unwrap_or_default();
        let is_valid =
            |token: &String| token.len() == TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_hexdigit());
        let token = get_text(&secret, TOKEN_KEY).filter(is_valid).map_or_else(|| self.token.get_or_generate(), Ok)?;
        let authority = match Authority::from_secret(&secret) {
            Some(authority) if today < authority.renew_on => authority,
            due => {
                let previous =
                    due.map(|due| due.certificate).or(self.served.as_ref().map(|(_, signer)| signer.clone()));
                Authority::generate(previous.unwrap_or_default(), today)
                    .map_err(|error| Error::other("generate a CA", error))?
            }
        };
        let data = build_secret_data(&authority, &token);
        if ["ca.crt", TOKEN_KEY]
            .into_iter()
            .any(|key| secret.data.as_ref().and_then(|stored| stored.get(key)) != data.get(key))
        {
            secret.metadata.name = Some(WEBHOOK_SECRET.into());
            secret.metadata.labels.get_or_insert_default().insert(MANAGED_BY.into(), PRODUCT.into());
            secret.data = Some(data);
            let _: Secret =
                if stored.is_some() { endpoint.replace(&secret).await } else { endpoint.create(&secret).await }?;
        }
        Ok((authority, token))
    }
}

fn get_text(secret: &Secret, key: &str) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok()
}

fn build_secret_data(authority: &Authority, token: &str) -> BTreeMap<String, ByteString> {
    let Authority { certificate, key, previous, renew_on } = authority;
    let fields = [
        ("ca.crt", certificate.as_str()),
        ("ca.key", key),
        ("previous.crt", previous),
        ("renew-on", &renew_on.to_string()),
        (TOKEN_KEY, token),
    ];
    fields.map(|(key, text)| (key.into(), ByteString(text.into()))).into()
}

impl Authority {
    fn generate(previous: String, today: Date) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        // Two CAs in one bundle must differ in name.
        let mut params = build_params(&[], &format!("{PRODUCT} CA {}", Timestamp::now()), today)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), previous, renew_on: today + RENEW_AFTER_DAYS.days() })
    }

    fn from_secret(secret: &Secret) -> Option<Self> {
        let authority = Self {
            certificate: get_text(secret, "ca.crt")?,
            key: get_text(secret, "ca.key")?,
            previous: get_text(secret, "previous.crt").unwrap_or_default(),
            renew_on: get_text(secret, "renew-on")?.trim().parse().ok()?,
        };
        authority.build_issuer().is_ok().then_some(authority)
    }

    fn build_issuer(&self) -> Result<Issuer<'static, KeyPair>, rcgen::Error> {
        Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)
    }

    /// A server certificate for `hosts`, and its key.
    fn sign_certificate(&self, hosts: &[String], today: Date) -> Result<(String, String), rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut params = build_params(hosts, PRODUCT, today)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok((params.signed_by(&key, &self.build_issuer()?)?.pem(), key.serialize_pem()))
    }
}

fn build_params(hosts: &[String], name: &str, today: Date) -> Result<CertificateParams, rcgen::Error> {
    let convert_date =
        |date: Date| rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs());
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (convert_date(today - 1.day()), convert_date(today + VALID_DAYS.days()));
    Ok(params)
}
