//! The listeners of the secured broker, and what a client needs for each.

use std::fs;
use std::path::Path;

use super::Kafka;
use super::options::{Properties, properties};
use super::tokens::{AUDIENCE, ISSUER, TokenIssuer};
use crate::{Certificates, free_address};

const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer";

/// A way into [`Kafka::secured`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Tls,
    /// TLS with a client certificate, which this listener demands.
    MutualTls,
    /// SASL PLAIN without TLS. Its listener also takes OAUTHBEARER.
    Plain,
    PlainOverTls,
    /// SASL SCRAM-SHA-256 without TLS.
    Scram256,
    Scram512OverTls,
}

impl Access {
    pub const ALL: [Self; 6] =
        [Self::Tls, Self::MutualTls, Self::Plain, Self::PlainOverTls, Self::Scram256, Self::Scram512OverTls];
}

pub(super) struct Security {
    pub certificates: Certificates,
    pub issuer: TokenIssuer,
    tls: String,
    mutual_tls: String,
    sasl: String,
    sasl_tls: String,
    /// A listener that tells its clients to come back at `nowhere`.
    pub misadvertised: String,
    pub nowhere: String,
}

impl Security {
    pub fn new() -> Self {
        let [tls, mutual_tls, sasl, sasl_tls, misadvertised, nowhere] = [(); 6].map(|()| free_address());
        let (certificates, issuer) = (Certificates::generate(), TokenIssuer::generate());
        Self { certificates, issuer, tls, mutual_tls, sasl, sasl_tls, misadvertised, nowhere }
    }

    /// `open` is the listener that every broker has, and `controller` the quorum's.
    pub fn broker_settings(&self, open: &str, controller: &str, folder: &Path) -> Properties {
        let Self { certificates, issuer, tls, mutual_tls, sasl, sasl_tls, misadvertised, nowhere } = self;
        let keystore = folder.join("keystore.pem");
        let pems = [&certificates.server_key, &certificates.server_cert].map(|path| fs::read_to_string(path).unwrap());
        fs::write(&keystore, pems.concat()).expect("a key store");

        let keys = folder.join("keys.json");
        fs::write(&keys, issuer.keys().to_string()).expect("a key set");

        let honest = format!("{open},{controller},TLS://{tls},MTLS://{mutual_tls},SASL://{sasl},SASLTLS://{sasl_tls}");
        let protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,ASTRAY:PLAINTEXT,TLS:SSL,MTLS:SSL,SASL:SASL_PLAINTEXT,SASLTLS:SASL_SSL";
        let mut settings = properties(&[
            ("listeners", &format!("{honest},ASTRAY://{misadvertised}")),
            ("advertised.listeners", &format!("{honest},ASTRAY://{nowhere}")),
            ("listener.security.protocol.map", protocols),
            ("listener.name.mtls.ssl.client.auth", "required"),
            ("ssl.keystore.type", "PEM"),
            ("ssl.keystore.location", &keystore.display().to_string()),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", &certificates.ca.display().to_string()),
            ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
            ("listener.name.sasl.sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"),
            (
                "listener.name.sasl.oauthbearer.sasl.jaas.config",
                &format!("{OAUTH}.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";"),
            ),
            (
                "listener.name.sasl.oauthbearer.sasl.server.callback.handler.class",
                &format!("{OAUTH}.OAuthBearerValidatorCallbackHandler"),
            ),
            // With any limit, a session also ends with its token.
            ("listener.name.sasl.oauthbearer.connections.max.reauth.ms", "3600000"),
            ("sasl.oauthbearer.jwks.endpoint.url", &format!("file:{}", keys.display())),
            ("sasl.oauthbearer.expected.issuer", ISSUER),
            ("sasl.oauthbearer.expected.audience", AUDIENCE),
            ("sasl.oauthbearer.clock.skew.seconds", "0"),
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", &format!("User:ANONYMOUS;User:CN=client;User:{}", Kafka::USER)),
        ]);
        let users = [Kafka::USER, Kafka::GUEST].map(|user| format!(r#"user_{user}="{}""#, Kafka::PASSWORD));
        let plain = format!("plain.PlainLoginModule required {};", users.join(" "));
        let scram = "scram.ScramLoginModule required;";
        for listener in ["sasl", "sasltls"] {
            for (mechanism, module) in [("plain", plain.as_str()), ("scram-sha-256", scram), ("scram-sha-512", scram)] {
                let key = format!("listener.name.{listener}.{mechanism}.sasl.jaas.config");
                settings.insert(key, format!("org.apache.kafka.common.security.{module}"));
            }
        }
        settings
    }

    /// SCRAM's users live in the cluster's metadata, so they are added when it is formatted.
    pub fn format_arguments() -> [String; 2] {
        [256, 512]
            .map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name={},password={}]", Kafka::USER, Kafka::PASSWORD))
    }

    pub fn client_settings(&self, access: Access) -> Properties {
        let (address, protocol, mechanism) = match access {
            Access::Tls => (&self.tls, "SSL", None),
            Access::MutualTls => (&self.mutual_tls, "SSL", None),
            Access::Plain => (&self.sasl, "SASL_PLAINTEXT", Some("PLAIN")),
            Access::PlainOverTls => (&self.sasl_tls, "SASL_SSL", Some("PLAIN")),
            Access::Scram256 => (&self.sasl, "SASL_PLAINTEXT", Some("SCRAM-SHA-256")),
            Access::Scram512OverTls => (&self.sasl_tls, "SASL_SSL", Some("SCRAM-SHA-512")),
        };
        let mut settings = properties(&[("bootstrap.servers", address), ("security.protocol", protocol)]);
        let mut set_path = |key: &str, path: &Path| settings.insert(key.to_owned(), path.display().to_string());
        if protocol.ends_with("SSL") {
            set_path("ssl.ca.location", &self.certificates.ca);
        }
        if access == Access::MutualTls {
            set_path("ssl.certificate.location", &self.certificates.client_cert);
            set_path("ssl.key.location", &self.certificates.client_key);
        }
        if let Some(mechanism) = mechanism {
            settings.extend(properties(&[
                ("sasl.mechanism", mechanism),
                ("sasl.username", Kafka::USER),
                ("sasl.password", Kafka::PASSWORD),
            ]));
        }
        settings
    }
}
