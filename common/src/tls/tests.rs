use std::path::Path;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use tranche_testkit::Certificates;

use super::*;

fn accepts(presented: &Path, trusted: &Path, host: &str, checks_name: bool) -> bool {
    let [presented, trusted] = [presented, trusted].map(|path| CertificateDer::from_pem_file(path).unwrap());
    let verifier = CertificateCheck::new(Some(vec![trusted]), checks_name, &aws_lc_rs::default_provider());
    verifier.verify_server_cert(&presented, &[], &host.try_into().unwrap(), &[], UnixTime::now()).is_ok()
}

#[test]
fn turning_the_name_check_off_leaves_the_chain_check_on() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    assert!(accepts(&ours.server_cert, &ours.ca, "localhost", true));
    assert!(!accepts(&ours.server_cert, &ours.ca, "other.example", true));
    assert!(accepts(&ours.server_cert, &ours.ca, "other.example", false));
    assert!(!accepts(&theirs.server_cert, &ours.ca, "localhost", false));
}

#[test]
fn a_self_signed_authority_serves_only_if_it_is_the_trusted_one() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    assert!(accepts(&ours.ca, &ours.ca, "localhost", false));
    assert!(!accepts(&ours.ca, &ours.ca, "other.example", true));
    assert!(!accepts(&theirs.ca, &ours.ca, "localhost", false));
}
