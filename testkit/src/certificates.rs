//! A certificate authority, with a server's and a client's certificate.

use std::fs;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use crate::{Scratch, unique_name};

/// Paths of PEM files. Both certificates are good for either end of a connection, on `localhost` and `127.0.0.1`.
/// Each set has an authority of its own, so a second set is a stranger to the first.
pub struct Certificates {
    pub ca: PathBuf,
    pub server_cert: PathBuf,
    pub server_key: PathBuf,
    pub client_cert: PathBuf,
    pub client_key: PathBuf,
    _folder: Scratch,
}

impl Certificates {
    pub fn generate() -> Self {
        let folder = Scratch::new("tls");
        let write = |name: String, pem: String| {
            let path = folder.join(name);
            fs::write(&path, pem).expect("a PEM file");
            path
        };

        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, unique_name("authority"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let authority_key = KeyPair::generate().expect("a key");
        let ca = write("ca.pem".into(), authority.self_signed(&authority_key).expect("a certificate").pem());
        let issuer = Issuer::new(authority, authority_key);

        let [(server_cert, server_key), (client_cert, client_key)] = ["server", "client"].map(|holder| {
            let mut leaf = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).expect("names");
            leaf.distinguished_name.push(DnType::CommonName, holder);
            leaf.use_authority_key_identifier_extension = true;
            leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            let key = KeyPair::generate().expect("a key");
            let certificate = leaf.signed_by(&key, &issuer).expect("a certificate");
            (write(format!("{holder}.pem"), certificate.pem()), write(format!("{holder}.key"), key.serialize_pem()))
        });
        Self { ca, server_cert, server_key, client_cert, client_key, _folder: folder }
    }
}
